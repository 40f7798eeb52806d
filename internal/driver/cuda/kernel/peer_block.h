// What the blocks of all peer kernels do: copy, wait for another rank, and end.
//
// Memory ordering, in the terms of PTX's memory model. Every word that ranks signal each other with is
// accessed as volatile, which is a relaxed access with system scope. To publish data, all threads store
// it, the block passes a barrier, and one thread fences and stores the word: a release pattern. To read
// data, one thread loads the word and fences, and the block passes a barrier: an acquire pattern. The
// fences have system scope, and the barriers extend their order to the other threads. No atomic
// operation is used on another GPU's memory or on the host's, since PCIe may have none.
#ifndef WEFT_CUDA_PEER_BLOCK_H
#define WEFT_CUDA_PEER_BLOCK_H

#include "../peer.h"
#include "rows.h"

#ifdef __CUDACC__
#define PAUSE()
// The driver's double checks the addresses that a kernel reads from descriptors.
#define CHECKED_ADDRESS(address, length) (address)
#define CHECK_DESCRIPTORS(launch, descriptors, states)
enum { POLLS_PER_HOST_CHECK = 1024 }; // about half a millisecond
#endif

#define LOAD(word) (*(volatile u64 *)&(word))
#define STORE(word, value) (*(volatile u64 *)&(word) = (value))
#define EACH_THREAD(i, count) ROLLED for (u32 i = threadIdx.x; i < (count); i += blockDim.x)
// With this, short work runs in other warps than that of EACH_THREAD, and so at the same time.
#define EACH_THREAD_FROM_LAST(i, count) ROLLED for (u32 i = blockDim.x - 1 - threadIdx.x; i < (count); i += blockDim.x)

// block_state is in shared memory.
typedef struct {
	u64 words;    // the address of the weft_peer_words
	u64 part_words; // that of the rank whose part the block does, which is another one only in a leader's kernel
	u32 queue;    // of this block
	u32 launch;   // its number in the queue, as the host sees it in weft_peer_words.waiting; never 0
	u32 failed;   // any thread may set it; read it with any_failed
	u32 is_last;  // of the launch's blocks for this queue
} block_state;

FUNCTION weft_peer_control *control_of(const weft_peer_comm *c, u32 rank) { return &AT(weft_peer_control, c->scratch[rank]); }
FUNCTION volatile weft_peer_words *host_words(const block_state *b) { return &AT(weft_peer_words, b->words); }

FUNCTION bool has(u32 mask, u32 rank) { return mask >> rank & 1; }

// any_failed is a barrier. It gives all threads the same answer.
FUNCTION bool any_failed(const block_state *b) { return __syncthreads_or(*(const volatile u32 *)&b->failed); }

// begin_block is a barrier. It sets *launches to the queue's word of that name, which stays the same until all blocks of
// the launch have ended. It reports whether the block may work, which it may not after an earlier launch has failed.
FUNCTION bool begin_block(const weft_peer_comm *c, block_state *b, u32 queue, u64 *launches) {
	weft_peer_control *own = control_of(c, c->rank);
	bool failed = false;
	*launches = LOAD(own->queues[queue].launches);
	if (threadIdx.x == 0) {
		failed = LOAD(own->failed);
		b->words = b->part_words = c->words;
		b->queue = queue;
		b->launch = (u32)*launches | SIGN32;
		b->failed = failed;
	}
	return !__syncthreads_or(failed);
}

// copy is called by all threads of a block. The two ranges are equal, or do not overlap.
FUNCTION void copy(u64 to, u64 from, u64 n) {
	const u64 stride = (u64)blockDim.x * WEFT_VECTOR;
	u64 at = (u64)threadIdx.x * WEFT_VECTOR;
	if (to == from)
		return;
	if ((to | from) % WEFT_VECTOR == 0) {
		ROLLED for (; at + 3 * stride + WEFT_VECTOR <= n; at += 4 * stride) { // four loads are under way at a time
			vector v[4];
			UNROLLED for (u32 i = 0; i < 4; i++)
				v[i] = AT(vector, from + at + i * stride);
			UNROLLED for (u32 i = 0; i < 4; i++)
				AT(vector, to + at + i * stride) = v[i];
		}
	}
	ROLLED for (; at < n; at += stride) {
		u32 length = part_length(n, at, WEFT_VECTOR);
		store(to + at, length, load(from + at, length));
	}
}

enum { CHUNK_ALIGNMENT = 512 };

// copy_share is copy for the blocks of one row of the grid together.
FUNCTION void copy_share(u64 to, u64 from, u64 n) {
	u64 size = (n / gridDim.x / CHUNK_ALIGNMENT + 1) * CHUNK_ALIGNMENT, at = blockIdx.x * size;
	copy(to + at, from + at, part_length(n, at, size));
}

// fill_with_ones is called by all threads of a block.
FUNCTION void fill_with_ones(u64 address, u64 n) {
	const vector ones = {{~0u, ~0u, ~0u, ~0u}};
	u32 skew = address % WEFT_VECTOR;
	ROLLED for (u64 start = threadIdx.x * WEFT_VECTOR; start < n + skew; start += blockDim.x * WEFT_VECTOR) {
		u64 at = start ? start - skew : 0, end = start + WEFT_VECTOR - skew;
		store(address + at, (end < n ? end : n) - at, ones);
	}
}

// Waiting.

// failure_word returns an accel.PeerFailure.
FUNCTION u32 failure_word(const block_state *b, u32 cause, u32 peer) { return b->queue << 16 | peer << 8 | cause; }

// fail marks the block as failed, and tells the host at once. The host then aborts the other blocks.
// Only the first cause matters. If two threads race, either cause is true.
FUNCTION void fail(block_state *b, u32 cause, u32 peer) {
	*(volatile u32 *)&b->failed = 1;
	if (!host_words(b)->failure)
		host_words(b)->failure = failure_word(b, cause, peer);
}

// ask_host tells the host which rank this thread waits for. It returns the cause for which to stop, or 0.
FUNCTION u32 ask_host(const block_state *b, u32 peer, bool abortable) {
	volatile weft_peer_words *words = host_words(b);
	words->waiting[b->queue][peer] = b->launch;
	volatile weft_peer_words *part_words = &AT(weft_peer_words, b->part_words);
	u32 cause = words->gone >> peer & 1 ? WEFT_PEER_GONE : abortable && words->abort | part_words->abort ? WEFT_PEER_ABORTED : 0;
	__threadfence_system(); // the next poll sees what the peer has written before it left
	return cause;
}

// awaited describes count consecutive words that a peer writes, and the values from least to least + range.
typedef struct {
	u64 *words;
	u32 count, peer;
	u64 least, range;
	bool abortable; // if not, the wait ends early only if the peer is gone
} awaited;

// await waits until all words have such a value, and stores them in seen. Otherwise it fails the block. It has no fence.
FUNCTION void await(block_state *b, awaited a, u64 *seen) {
	u32 polls = 0, cause = 0;
	bool has_asked = false;
	ROLLED for (;;) {
		bool ready = true;
		UNROLLED for (u32 i = 0; i < a.count; i++) {
			seen[i] = LOAD(a.words[i]);
			ready &= seen[i] - a.least <= a.range;
		}
		if (ready)
			break;
		if (cause) {
			fail(b, cause, a.peer);
			break;
		}
		PAUSE();
		polls++;
		if (polls % POLLS_PER_HOST_CHECK == 0) {
			cause = ask_host(b, a.peer, a.abortable);
			has_asked = true;
		}
	}
	if (has_asked)
		host_words(b)->waiting[b->queue][a.peer] = 0;
}

// Requests. accel.PeerRequest describes them.

FUNCTION volatile weft_peer_words *words_of(const weft_peer_comm *c, u32 sharer) { return &AT(weft_peer_words, c->sharer_words[sharer]); }

// descriptor_of returns the address of one of a sharer's descriptors.
FUNCTION u64 descriptor_of(const weft_peer_comm *c, u32 sharer, u32 index) {
	return c->sharer_words[sharer] + WEFT_PEER_DESCRIPTORS_AT + index % WEFT_PEER_DESCRIPTORS * sizeof(weft_peer_descriptor);
}

// take_request fails the block unless it may use the buffers of a sharer's request. In both cases, the request must
// be finished or given back later.
FUNCTION void take_request(const weft_peer_comm *c, block_state *b, u32 sharer, u32 queue) {
	volatile weft_peer_words *theirs = words_of(c, sharer);
	theirs->requests[queue].taken = 1;
	__threadfence_system();
	if (theirs->abort | theirs->failure)
		fail(b, WEFT_PEER_ABORTED, sharer);
}

// give_back_request leaves the request as it is, for a later launch or for its host.
FUNCTION void give_back_request(const weft_peer_comm *c, u32 sharer, u32 queue) {
	__threadfence_system();
	words_of(c, sharer)->requests[queue].taken = 0;
}

// finish_request lets the sharer's stream continue.
FUNCTION void finish_request(const weft_peer_comm *c, u32 sharer, u32 queue, u32 ticket_index, u32 ticket) {
	volatile weft_peer_words *theirs = words_of(c, sharer);
	__threadfence_system();
	if (ticket)
		STORE(theirs->tickets[ticket_index], (u64)ticket << 32 | ticket);
	STORE(theirs->requests[queue], WEFT_PEER_DONE); // this clears taken too
}

// await_own_request is for a kernel whose stream has made a request. It waits until the rank server has finished that.
// After a failure, it waits until the server can no longer finish it, since that would end the stream's next request.
FUNCTION void await_own_request(const weft_peer_comm *c, block_state *b, u32 server) {
	if (threadIdx.x == 0) {
		u64 *request = (u64 *)&AT(weft_peer_words, c->words).requests[b->queue], seen;
		awaited finished = {request, 1, server, WEFT_PEER_DONE, WEFT_PEER_RELEASED, true}, not_taken = {request, 1, server, 0, ~0u, false};
		if (!b->failed)
			await(b, finished, &seen);
		if (b->failed) {
			fail(b, WEFT_PEER_ABORTED, server); // take_request refuses from here on
			__threadfence_system();
			await(b, not_taken, &seen);
		}
	}
	__syncthreads();
}

// check_host_fills is a barrier. It fails the block if the host may have filled the output of an earlier call, which
// the GPU has no record of. It reports whether the block may work.
FUNCTION bool check_host_fills(const weft_peer_comm *c, block_state *b) {
	if (threadIdx.x == 0 && host_words(b)->abort)
		fail(b, WEFT_PEER_ABORTED, c->rank);
	return !any_failed(b);
}

// Ending.

// arrive reports whether this is the last of the launch's blocks for its queue. In that block, failed then
// says whether any of them has failed. Fences are cumulative, so its later fence covers the stores of all blocks.
FUNCTION bool arrive(const weft_peer_comm *c, block_state *b, u32 blocks) {
	__syncthreads();
	if (blocks == 1)
		return true;
	if (threadIdx.x == 0) {
		u32 *arrivals = &control_of(c, c->rank)->queues[b->queue].arrivals;
		__threadfence();
		u32 before = atomicAdd(arrivals, 1 + (b->failed << 16));
		b->is_last = (before & 0xffff) == blocks - 1;
		if (b->is_last) {
			__threadfence();
			b->failed |= before >> 16 != 0;
			*arrivals = 0;
		}
	}
	__syncthreads();
	return b->is_last;
}

// end_launch is called by the last block, after it has filled the outputs of a failed launch. With holds, a
// failed launch keeps its stream waiting until the host lets it go on.
FUNCTION void end_launch(const weft_peer_comm *c, block_state *b, u64 launches, u32 ticket_index, u32 ticket, bool holds) {
	if (b->failed)
		__syncthreads();
	if (threadIdx.x != 0)
		return;
	volatile weft_peer_words *words = host_words(b);
	STORE(control_of(c, c->rank)->queues[b->queue].launches, launches + 1);
	if (b->failed)
		STORE(control_of(c, c->rank)->failed, 1);
	if (ticket) {
		__threadfence_system();
		if (b->failed)
			words->tickets[ticket_index].ended = ticket;
		else
			STORE(words->tickets[ticket_index], (u64)ticket << 32 | ticket);
	}
	if (c->sharers)
		STORE(words->served[b->queue], (launches + 1) << 32); // this clears reached
	if (b->failed && holds)
		ROLLED while (!words->resume)
			PAUSE();
}

#endif
