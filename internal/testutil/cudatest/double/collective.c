// The collectives' kernels, from their own source, run one thread after another.
#include "double.h"

#include <stdlib.h>
#include <string.h>

#include "intrinsics.h"

#define atomicCAS __sync_val_compare_and_swap

static unsigned atomicInc(unsigned *word, unsigned last) {
	unsigned old = *word;
	*word = old >= last ? 0 : old + 1;
	return old;
}

#include "kernel/collective.cu"

struct grid {
	int kernel;
	unsigned columns, rows;
	weft_launch launch; // with the host's addresses
};

int collective_kernel(const char *name) {
#define MATCH(kernel) \
	if (!strcmp(name, "weft_" #kernel)) \
		return WEFT_##kernel;
	WEFT_KERNELS(MATCH)
	return -1;
}

static void run_refused(const weft_launch *l) {
	for (unsigned thread = WEFT_THREADS; thread-- > 0;)
		fill_outputs(l, thread);
	report_refusal(l);
}

// Blocks and threads go backwards, since they may run in any order.
static void run_grid(void *argument) {
	struct grid *g = argument;
	unsigned blocks = g->columns * g->rows;
	for (unsigned block = blocks; block-- > 0;) {
		if (!enter(&g->launch, blocks)) {
			if (block == 0)
				run_refused(&g->launch);
			continue;
		}
		for (unsigned thread = WEFT_THREADS; thread-- > 0;)
			run_row(g->kernel, &g->launch, block / g->columns, block % g->columns * WEFT_THREADS + thread, g->columns * WEFT_THREADS);
		leave(&g->launch, blocks);
	}
}

static void fault(void *context) { ((CUcontext)context)->faulted = true; }

CUresult queue_fault(CUstream stream) { return queue_kernel(stream, fault, current_context(), false); }

// A kernel also reaches pinned host memory, at the device's address for it (cuMemHostGetDevicePointer).
bool translate(u64 *address, size_t n) {
	char *pinned = locate_mapped(*address, n);
	if (!pinned && !kernel_reaches(*address, n))
		return false;
	*address = (uintptr_t)(pinned ?: locate(*address, n));
	return *address != 0;
}

static u64 input_length(int kernel, const weft_launch *l, u64 output_length) {
	if (!converts(kernel, l))
		return output_length;
	return l->conversion == WEFT_WIDEN ? output_length / 4 * element_size(kernel) : output_length / element_size(kernel) * 4;
}

CUresult queue_collective(CUstream stream, int kernel, unsigned columns, unsigned rows, const void *parameter) {
	struct grid wanted = {kernel, columns, rows, *(const weft_launch *)parameter}, *g;
	weft_launch *l = &wanted.launch;
	unsigned width = 1 + l->inputs + l->outputs;
	REQUIRE(l->scales + rows * width <= WEFT_LAUNCH_WORDS, CUDA_ERROR_ILLEGAL_ADDRESS);
	REQUIRE(translate(&l->block_sync, sizeof(weft_block_sync)) && (l->counter = (uintptr_t)locate_mapped(l->counter, sizeof(weft_launch_words))), CUDA_ERROR_ILLEGAL_ADDRESS);
	REQUIRE(!l->refusals || (l->refusals = (uintptr_t)locate_mapped(l->refusals, sizeof(unsigned))), CUDA_ERROR_ILLEGAL_ADDRESS);
	for (unsigned i = 0; i < l->scales; i++)
		if (l->indirect >> i & 1 && !translate(&l->words[i], element_size(kernel)))
			return queue_fault(stream);
	for (u64 *row = l->words + l->scales; rows-- > 0; row += width)
		for (unsigned i = 1; i < width && row[0] > 0; i++)
			if ((i <= l->inputs || row[i]) && !translate(&row[i], i <= l->inputs ? input_length(kernel, l, row[0]) : row[0]))
				return queue_fault(stream);
	REQUIRE(g = malloc(sizeof *g), CUDA_ERROR_OUT_OF_MEMORY);
	*g = wanted;
	return queue_kernel(stream, run_grid, g, true);
}
