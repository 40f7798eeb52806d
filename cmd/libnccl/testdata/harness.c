#include "harness.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { TIMEOUT_SECONDS = 60, MAX_SCENARIOS = 64 };

int rank, ranks;

static struct {
	pthread_barrier_t barrier;
	ncclUniqueId id;
	pid_t crashed;
} *shared;

static struct scenario {
	const char *name;
	int ranks;
	void (*body)(void);
} scenarios[MAX_SCENARIOS], *end = scenarios;

void add_scenario(const char *name, int n, void (*body)(void)) { *end++ = (struct scenario){name, n, body}; }

void die(const char *file, int line, const char *condition) {
	fprintf(stderr, "%s:%d: on rank %d: %s\n\tlast error: %s\n", file, line, rank, condition, ncclGetLastError(NULL));
	_exit(1);
}

void barrier(void) { pthread_barrier_wait(&shared->barrier); }

ncclUniqueId broadcast_id(ncclUniqueId id, int root) {
	if (rank == root)
		shared->id = id;
	barrier();
	id = shared->id;
	barrier();
	return id;
}

ncclUniqueId share_id(int creator) {
	ncclUniqueId id = {{0}};
	if (rank == creator)
		OK(ncclGetUniqueId(&id));
	return broadcast_id(id, creator);
}

ncclComm_t join(void) {
	ncclComm_t comm;
	OK(ncclCommInitRank(&comm, ranks, share_id(0), rank));
	return comm;
}

void crash(void) {
	shared->crashed = getpid();
	for (;;)
		raise(SIGKILL);
}

ncclResult_t wait_ready(ncclComm_t comm) {
	for (ncclResult_t state;; usleep(200)) {
		OK(ncclCommGetAsyncError(comm, &state));
		if (state != ncclInProgress)
			return state;
	}
}

bool has_rank_and_size(ncclComm_t comm, int wanted_rank, int wanted_size) {
	int its_rank, size;
	OK(ncclCommUserRank(comm, &its_rank));
	OK(ncclCommCount(comm, &size));
	return its_rank == wanted_rank && size == wanted_size;
}

ncclConfig_t config_with(int blocking) { return (ncclConfig_t){sizeof(ncclConfig_t), 0xcafebeef, NCCL_VERSION_CODE, blocking}; }

int device_or_first(int device) {
	int count;
	CU(cuInit(0));
	CU(cuDeviceGetCount(&count));
	return device < count ? device : 0;
}

stream_buffers open_buffers(int device) {
	stream_buffers b;
	CU(cuDevicePrimaryCtxRetain(&b.context, device_or_first(device)));
	CU(cuCtxPushCurrent_v2(b.context));
	CU(cuStreamCreate(&b.stream, CU_STREAM_NON_BLOCKING));
	CU(cuMemAlloc_v2((CUdeviceptr *)&b.send, BUFFER_SIZE));
	OK(ncclMemAlloc((void **)&b.recv, BUFFER_SIZE));
	CU(cuMemHostAlloc((void **)&b.input, 3 * BUFFER_SIZE, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
	b.output = b.input + BUFFER_SIZE;
	memset(b.output + BUFFER_SIZE, 0xee, BUFFER_SIZE);
	return b;
}

#define ON(b, call) \
	do { \
		CUcontext popped; \
		CU(cuCtxPushCurrent_v2((b)->context)); \
		CU(call); \
		CU(cuCtxPopCurrent_v2(&popped)); \
	} while (0)

void upload(stream_buffers *b, char *to, size_t n) {
	ON(b, cuMemcpyAsync((CUdeviceptr)b->recv, (CUdeviceptr)b->output + BUFFER_SIZE, BUFFER_SIZE, b->stream));
	ON(b, cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)b->input, n, b->stream));
}

void await_stream(stream_buffers *b) { ON(b, cuStreamSynchronize(b->stream)); }

void *download(stream_buffers *b, const char *from, size_t n) {
	ON(b, cuMemcpyAsync((CUdeviceptr)b->output, (CUdeviceptr)from, n, b->stream));
	await_stream(b);
	return b->output;
}

void put(stream_buffers *b, int value) {
	memcpy(b->input, &value, sizeof value);
	upload(b, b->send, sizeof value);
}

int get(stream_buffers *b) { return *(int *)download(b, b->recv, sizeof(int)); }

ncclResult_t all_reduce_one(stream_buffers *b, ncclComm_t comm) { return ncclAllReduce(b->send, b->recv, 1, ncclInt32, ncclSum, comm, b->stream); }

int sum_of(stream_buffers *b, ncclComm_t comm, int value) {
	put(b, value);
	OK(all_reduce_one(b, comm));
	return get(b);
}

static int run(struct scenario *s) {
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t across_processes;
	pthread_barrierattr_init(&across_processes);
	pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &across_processes, ranks = s->ranks);
	for (rank = 0; rank < ranks; rank++) {
		pid_t child = fork();
		REQUIRE(child >= 0);
		if (child == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			s->body();
			exit(0);
		}
	}
	alarm(TIMEOUT_SECONDS);
	int status;
	for (pid_t child; (child = wait(&status)) > 0;)
		if (status != 0 && child != shared->crashed) {
			fprintf(stderr, "a rank ended with status %#x\n", status);
			return 1;
		}
	return 0;
}

// With no argument, it lists the scenarios.
int main(int argc, char **argv) {
	for (struct scenario *s = scenarios; s < end; s++)
		if (argc < 2)
			puts(s->name);
		else if (strcmp(argv[1], s->name) == 0)
			return run(s);
	return argc < 2 ? 0 : 2;
}
