// The kernels that one rank launches for several. None of them waits for another kernel.
// Except for the entry points, this file is also valid C.
#include "rows.h"

// The abort check. One thread of each block calls enter before the block works, and leave after.

enum { UNCHECKED, CHECKING, ADMITTED, REFUSED };

// enter reports whether the launch may process its rows. Host memory is slow to read, so only
// the first block reads the abort flag. That block is already running, so the others wait only
// briefly.
FUNCTION bool enter(const weft_launch *l, u32 blocks) {
	u32 *admission = &AT(weft_block_sync, l->block_sync).admission;
	u32 seen = blocks > 1 ? atomicCAS(admission, UNCHECKED, CHECKING) : UNCHECKED;
	if (seen == UNCHECKED) {
		volatile weft_launch_words *counter = &AT(weft_launch_words, l->counter);
		counter->started = l->number;
		__threadfence_system();
		if ((seen = counter->aborted ? REFUSED : ADMITTED) == REFUSED)
			counter->stopped = 1;
		*(volatile u32 *)admission = seen;
	}
	ROLLED while (seen == CHECKING)
		seen = *(volatile u32 *)admission;
	return seen == ADMITTED;
}

// leave makes the last block store the launch's number. Fences are cumulative, so that block's
// fence orders the writes of all blocks before the store, for other devices too.
FUNCTION void leave(const weft_launch *l, u32 blocks) {
	weft_block_sync *block_sync = &AT(weft_block_sync, l->block_sync);
	if (blocks > 1) {
		__threadfence();
		if (atomicInc(&block_sync->arrivals, blocks - 1) != blocks - 1) // the last one wraps it to 0
			return;
	}
	*(volatile u32 *)&block_sync->admission = UNCHECKED;
	__threadfence_system();
	*(volatile u64 *)&AT(weft_launch_words, l->counter).done_and_finished = (u64)l->number << 32 | l->number;
}

// A refused launch. Only its first block works, so that it shares no state with the refused launches
// of other streams, which may run at the same time.

// fill_outputs fills one thread's part of the outputs that the launch has marked.
FUNCTION void fill_outputs(const weft_launch *l, u32 thread) {
	const vector ones = {{~0u, ~0u, ~0u, ~0u}};
	ROLLED for (u32 word = l->scales; word < WEFT_LAUNCH_WORDS; word++) {
		if (!(l->fills[word / 64] >> word % 64 & 1))
			continue;
		u64 length = l->words[word - (word - l->scales) % (1 + l->inputs + l->outputs)];
		u32 skew = l->words[word] % WEFT_VECTOR;
		ROLLED for (u64 start = thread * WEFT_VECTOR; start < length + skew; start += WEFT_THREADS * WEFT_VECTOR) {
			u64 at = start ? start - skew : 0, end = start + WEFT_VECTOR - skew;
			store(l->words[word] + at, (end < length ? end : length) - at, ones);
		}
	}
}

// report_refusal counts the launch, and copies the count to the host, since PCIe may have no atomics. If
// two launches store their counts in the wrong order, the later one sees that, and stores again.
FUNCTION void report_refusal(const weft_launch *l) {
	u32 *arrivals = &AT(weft_block_sync, l->block_sync).arrivals, count;
	if (!l->refusals)
		return;
	__threadfence_system();
	atomicInc(arrivals, ~0u);
	ROLLED do {
		count = *(volatile u32 *)arrivals;
		__threadfence_system();
		*(volatile u32 *)l->refusals = count;
		__threadfence_system();
	} while (count != *(volatile u32 *)arrivals);
}

#ifdef __CUDACC__
FUNCTION void run_refused(const weft_launch *l) {
	if (blockIdx.x != 0 || blockIdx.y != 0)
		return;
	fill_outputs(l, threadIdx.x);
	__syncthreads();
	if (threadIdx.x == 0)
		report_refusal(l);
}

#define ENTRY_POINT(name) \
	extern "C" __global__ void __launch_bounds__(WEFT_THREADS) weft_##name(const weft_launch l) { \
		if (!__syncthreads_or(threadIdx.x == 0 && enter(&l, gridDim.x * gridDim.y))) \
			return run_refused(&l); \
		process_row(WEFT_##name, &l, blockIdx.y, 0, blockIdx.x * WEFT_THREADS + threadIdx.x, gridDim.x * WEFT_THREADS); \
		__syncthreads(); \
		if (threadIdx.x == 0) \
			leave(&l, gridDim.x * gridDim.y); \
	}
WEFT_KERNELS(ENTRY_POINT)
#endif
