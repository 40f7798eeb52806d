// The peer kernels, from their own source. Each thread is a coroutine, which runs until it reaches a barrier
// or polls a word. A block has only a few threads here: the source takes their number from blockDim.
#include "double.h"

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "intrinsics.h"
#include "peer.h"

enum { THREADS = 5, STACK_BYTES = 32 << 10, POLLS_PER_HOST_CHECK = 2 };

// These describe the running thread. The double's lock guards them.
static struct {
	unsigned x, y;
} threadIdx, blockIdx, gridDim, blockDim = {THREADS, 1};

static void pause_thread(void);
static bool barrier(bool vote);
static unsigned long long checked_address(unsigned long long address, size_t length);
static void check_descriptors(const weft_peer_collective_launch *l, weft_peer_descriptor *descriptors, const unsigned long long *states);

#define PAUSE() pause_thread()
#define CHECKED_ADDRESS checked_address
#define CHECK_DESCRIPTORS check_descriptors
#define __syncthreads() barrier(false)
#define __syncthreads_or(vote) barrier(vote)
#define __ffs __builtin_ffs
#define atomicAdd __sync_fetch_and_add

#include "kernel/peer_leader.h"
#include "kernel/peer_transfers.h"

// A launch is never freed, since a graph may run it again.
struct peer_launch {
	int kernel, gpu;
	CUcontext context;
	unsigned columns, rows;
	union { // with the host's addresses
		weft_peer_collective_launch collective;
		weft_peer_transfers_launch transfers;
	};
};

struct thread {
	ucontext_t context;
	enum { RUNNABLE, AT_BARRIER, ENDED } state;
	bool vote;
	char stack[STACK_BYTES];
};

struct block {
	enum { QUEUED, RESIDENT, FINISHED } state;
	bool votes; // the result of the latest barrier
	struct {
		leader_block leader;
		small_pieces small;
	} shared;
	struct thread threads[THREADS];
};

struct peer_grid {
	unsigned finished;
	struct block blocks[];
};

static const struct peer_launch *running_launch;
static struct block *running_block;
static ucontext_t scheduler;
static unsigned resident[MAX_GPUS]; // the blocks that have a multiprocessor
static unsigned seed;

static struct thread *running_thread(void) { return &running_block->threads[threadIdx.x]; }

static void pause_thread(void) { swapcontext(&running_thread()->context, &scheduler); }

static bool barrier(bool vote) {
	running_thread()->state = AT_BARRIER;
	running_thread()->vote = vote;
	pause_thread();
	return running_block->votes;
}

static void thread_main(void) {
	leader_block *shared = &running_block->shared.leader;
	if (running_launch->kernel == WEFT_PEER_OF_TRANSFERS)
		run_transfers(&running_launch->transfers, &shared->collective.state);
	else if (running_launch->kernel == WEFT_PEER_AS_LEADER)
		run_as_leader(&running_launch->collective, shared);
	else
		run_collective(running_launch->kernel, &running_launch->collective, &shared->collective, &running_block->shared.small);
	running_thread()->state = ENDED;
}

static void start_thread(struct thread *t) {
	t->state = RUNNABLE;
	getcontext(&t->context);
	t->context.uc_stack = (stack_t){.ss_sp = t->stack, .ss_size = sizeof t->stack};
	t->context.uc_link = &scheduler;
	makecontext(&t->context, thread_main, 0);
}

// run_threads gives each runnable thread of the running block a turn.
static void run_threads(void) {
	unsigned first = rand_r(&seed), stride = 1 + rand_r(&seed) % (THREADS - 1); // THREADS is prime
	for (unsigned turn = 0; turn < THREADS; turn++) {
		threadIdx.x = (first + turn * stride) % THREADS;
		if (running_thread()->state == RUNNABLE)
			swapcontext(&scheduler, &running_thread()->context);
	}
}

// run_block returns when a thread of the block polls, or all have ended. It reports which.
static bool run_block(struct block *b) {
	for (running_block = b;;) {
		run_threads();
		unsigned in_state[ENDED + 1] = {0};
		bool votes = false;
		for (struct thread *t = b->threads; t < b->threads + THREADS; t++) {
			in_state[t->state]++;
			votes |= t->vote;
		}
		if (in_state[AT_BARRIER] > 0 && in_state[ENDED] > 0) // CUDA does not define that
			abort();
		if (in_state[AT_BARRIER] < THREADS)
			return in_state[ENDED] == THREADS;
		b->votes = votes;
		for (struct thread *t = b->threads; t < b->threads + THREADS; t++)
			t->state = RUNNABLE;
	}
}

static void admit(struct block *b, int gpu) {
	resident[gpu]++;
	b->state = RESIDENT;
	memset(&b->shared, 0x55, sizeof b->shared);
	for (struct thread *t = b->threads; t < b->threads + THREADS; t++)
		start_thread(t);
}

bool run_peer_kernel(const struct peer_launch *launch, struct peer_grid **grid) {
	unsigned blocks = launch->columns * launch->rows;
	if (!*grid && !(*grid = calloc(1, sizeof **grid + blocks * sizeof(struct block))))
		abort();
	struct peer_grid *g = *grid;
	for (unsigned i = 0; i < blocks; i++) // a GPU starts them in order
		if (g->blocks[i].state == QUEUED && resident[launch->gpu] < MULTIPROCESSORS)
			admit(&g->blocks[i], launch->gpu);
	running_launch = launch;
	set_running_context(launch->context);
	gridDim.x = launch->columns;
	gridDim.y = launch->rows;
	for (unsigned turn = 0, first = rand_r(&seed); turn < blocks; turn++) {
		unsigned i = (first + turn) % blocks;
		blockIdx.x = i % launch->columns;
		blockIdx.y = i / launch->columns;
		if (g->blocks[i].state == RESIDENT && run_block(&g->blocks[i])) {
			g->blocks[i].state = FINISHED;
			g->finished++;
			resident[launch->gpu]--;
		}
	}
	set_running_context(NULL);
	if (g->finished < blocks)
		return false;
	free(g);
	return true;
}

int peer_kernel(const char *name) {
	static const char *const names[] = WEFT_PEER_KERNEL_NAMES;
	for (int kernel = 0; kernel < WEFT_PEER_KERNEL_COUNT; kernel++)
		if (!strcmp(name, names[kernel]))
			return kernel;
	return -1;
}

static bool translate_span(weft_peer_span *s) { return s->length == 0 || translate(&s->address, s->length); }

static bool translate_comm(weft_peer_comm *c) {
	bool reached = translate(&c->words, sizeof(weft_peer_words));
	for (unsigned rank = 0; rank < c->ranks; rank++) {
		reached &= translate(&c->scratch[rank], c->size);
		if (has(c->sharers, rank))
			reached &= translate(&c->sharer_words[rank], WEFT_PEER_DESCRIPTORS_AT + WEFT_PEER_DESCRIPTORS * sizeof(weft_peer_descriptor));
	}
	return reached;
}

// translate_call takes the call of a rank, which the launch does the work of.
static bool translate_call(const weft_peer_collective_launch *l, weft_peer_call *call, unsigned rank) {
	bool reached = true, has_no_output = call->flags & WEFT_PEER_TWO_SHOT && !has(call->targets, rank);
	for (unsigned peer = 0; peer < l->comm.ranks; peer++)
		reached &= translate_span(&call->pieces[peer].send) && (has_no_output || translate_span(&call->pieces[peer].recv));
	return reached && (!(call->flags & WEFT_PEER_STORED_FACTOR) || translate(&call->factor, element_size(l->kernel)));
}

static bool translate_collective(weft_peer_collective_launch *l) {
	return translate_comm(&l->comm) && translate_span(&l->call.output) && translate_call(l, &l->call, l->comm.rank);
}

// A running kernel cannot be stopped here, so a bad address in a descriptor ends the process.
static unsigned long long checked_address(unsigned long long address, size_t length) {
	if (length > 0 && !translate(&address, length))
		abort();
	return address;
}

static void check_descriptors(const weft_peer_collective_launch *l, weft_peer_descriptor *descriptors, const unsigned long long *states) {
	EACH_THREAD(rank, l->comm.ranks) {
		if (has(l->comm.sharers, rank) && !(states[rank] & WEFT_PEER_OWN_KERNEL) && !translate_call(l, &descriptors[rank].call, rank))
			abort();
	}
	barrier(false);
}

static bool translate_transfers(weft_peer_transfers_launch *l, unsigned batches) {
	bool reached = translate_comm(&l->comm);
	for (unsigned i = 0; i < l->batches[batches - 1].first + l->batches[batches - 1].count; i++)
		reached &= translate_span(&l->transfers[i].span);
	return reached;
}

CUresult queue_peer_kernel(CUstream stream, int kernel, unsigned columns, unsigned rows, const void *parameter) {
	struct peer_launch *l = malloc(sizeof *l);
	REQUIRE(l, CUDA_ERROR_OUT_OF_MEMORY);
	*l = (struct peer_launch){.kernel = kernel, .gpu = current_context()->gpu, .context = current_context(), .columns = columns, .rows = rows};
	bool reached;
	if (kernel == WEFT_PEER_OF_TRANSFERS) {
		l->transfers = *(const weft_peer_transfers_launch *)parameter;
		reached = translate_transfers(&l->transfers, rows);
	} else {
		l->collective = *(const weft_peer_collective_launch *)parameter;
		bool as_leader = kernel == WEFT_PEER_AS_LEADER;
		bool has_shape = as_leader ? columns >= l->collective.blocks && rows == 1u + __builtin_popcount(l->collective.comm.sharers)
		                           : columns == l->collective.blocks && rows == 1;
		reached = has_shape && l->collective.blocks <= l->collective.comm.blocks && translate_collective(&l->collective);
	}
	return reached ? queue_peer_launch(stream, l) : queue_fault(stream);
}
