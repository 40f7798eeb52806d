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

// Conversions. A thread takes one vector of 16- or 8-bit floats at a time, and two or four vectors of float32s.

FUNCTION bool converts(int kernel, const weft_launch *l) { return !is_integer(kernel) && element_size(kernel) < 4 && l->conversion; }

// convert_vector takes the length of the narrow vector.
FUNCTION void convert_vector(int kernel, const weft_launch *l, u64 narrow_address, u64 wide_address, u32 n) {
	const u32 ratio = 4 / element_size(kernel);
	partials floats = {{0}};
	if (l->conversion == WEFT_WIDEN)
		fold(kernel, l, floats.word, load(narrow_address, n), 0);
	UNROLLED for (u32 i = 0; i < ratio; i++) {
		u32 *word = &floats.word[4 * i], at = i * WEFT_VECTOR, length = part_length(n * ratio, at, WEFT_VECTOR);
		if (l->conversion == WEFT_WIDEN) {
			const vector v = {{word[0], word[1], word[2], word[3]}};
			store(wide_address + at, length, v);
		} else {
			const vector v = load(wide_address + at, length);
			UNROLLED for (u32 e = 0; e < 4; e++)
				word[e] = v.word[e];
		}
	}
	if (l->conversion == WEFT_NARROW)
		store(narrow_address, n, finish(kernel, l, floats.word));
}

// run_row processes one thread's part of a row.
FUNCTION void run_row(int kernel, const weft_launch *l, u32 row, u32 thread, u32 threads) {
	if (!converts(kernel, l))
		return process_row(kernel, l, row, 0, thread, threads);
	const u32 ratio = 4 / element_size(kernel);
	const u64 *words = &l->words[l->scales + 3 * row];
	const bool widens = l->conversion == WEFT_WIDEN;
	const u64 length = widens ? words[0] / ratio : words[0], narrow_address = words[widens ? 1 : 2], wide_address = words[widens ? 2 : 1];
	ROLLED for (u64 at = (u64)thread * WEFT_VECTOR; at < length; at += (u64)threads * WEFT_VECTOR)
		convert_vector(kernel, l, narrow_address + at, wide_address + at * ratio, part_length(length, at, WEFT_VECTOR));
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
		run_row(WEFT_##name, &l, blockIdx.y, blockIdx.x * WEFT_THREADS + threadIdx.x, gridDim.x * WEFT_THREADS); \
		__syncthreads(); \
		if (threadIdx.x == 0) \
			leave(&l, gridDim.x * gridDim.y); \
	}
WEFT_KERNELS(ENTRY_POINT)
#endif
