// The rows of the peer kernels. These kernels have far fewer threads than a GPU can hold. So for copies and for the
// common sums, a thread takes several vectors at a time, with few instructions for each. The bits are those of rows.h.
#ifndef WEFT_CUDA_PEER_ROW_H
#define WEFT_CUDA_PEER_ROW_H

#include "rows.h"

// A tile is what a block takes at a time. Each thread has this many vectors of it.
enum { TILE_VECTORS = 4 };

#define EACH_VECTOR(v) UNROLLED for (u32 v = 0; v < TILE_VECTORS; v++)

typedef struct {
	vector vectors[TILE_VECTORS];
} tile;

typedef struct {
	partials vectors[TILE_VECTORS];
} tile_sums;

FUNCTION u64 vector_offset(u32 v) { return (v * blockDim.x + threadIdx.x) * WEFT_VECTOR; }

// load_tile and store_tile access only the whole vectors within the n bytes at an address.
FUNCTION void load_tile(tile *t, u64 address, u64 n) {
	EACH_VECTOR(v) {
		if (vector_offset(v) < n)
			t->vectors[v] = AT(vector, address + vector_offset(v));
	}
}

FUNCTION void store_tile(u64 address, u64 n, const tile *t) {
	EACH_VECTOR(v) {
		if (vector_offset(v) < n)
			AT(vector, address + vector_offset(v)) = t->vectors[v];
	}
}

FUNCTION void start_sums(int kernel, tile_sums *sums, const tile *t) {
	EACH_VECTOR(v) EACH_ELEMENT(kernel, e) sums->vectors[v].word[e] = element(kernel, &t->vectors[v], e);
}

FUNCTION void add_to_sums(int kernel, tile_sums *sums, const tile *t) {
	EACH_VECTOR(v) EACH_ELEMENT(kernel, e) sums->vectors[v].word[e] = add(kernel, sums->vectors[v].word[e], element(kernel, &t->vectors[v], e));
}

// finish_sums multiplies by the inverse of a power of two, which gives the same bits as the division.
FUNCTION void finish_sums(int kernel, tile *t, const tile_sums *sums, u32 inverse) {
	const u32 size = element_size(kernel);
	EACH_VECTOR(v) EACH_ELEMENT(kernel, e) {
		u32 bits = narrow(kernel, multiply(kernel, sums->vectors[v].word[e], inverse));
		u32 *word = &t->vectors[v].word[e * size / 4];
		*word = e * size % 4 ? *word | bits << 16 : bits;
	}
}

// sum_tile sums the tiles at an offset of two or more inputs.
FUNCTION void sum_tile(int kernel, tile *t, const u64 *inputs, u32 count, u64 at, u64 n, u32 inverse) {
	tile other = *t;
	tile_sums sums;
	load_tile(t, inputs[0] + at, n);
	load_tile(&other, inputs[1] + at, n);
	start_sums(kernel, &sums, t);
	ROLLED for (u32 next = 2; next < count; next++) {
		load_tile(t, inputs[next] + at, n); // this is under way during the sum
		add_to_sums(kernel, &sums, &other);
		other = *t;
	}
	add_to_sums(kernel, &sums, &other);
	finish_sums(kernel, t, &sums, inverse);
}

// tile_queue lets the blocks of a row take tiles as they get free, since some multiprocessors reach the memory faster
// than others. It is in shared memory.
typedef struct {
	u32 *taken;  // in GPU memory, and 0 before the row: the tiles that blocks have taken after their first
	u32 next[2]; // this block's next tile, alternately
} tile_queue;

// run_tiles processes one block's part of the first length bytes of a row. Without a queue, all blocks take equally many tiles.
FUNCTION void run_tiles(int kernel, const weft_launch *row, u64 length, u32 block, u32 blocks, tile_queue *queue) {
	const u32 input_count = row->inputs, output_count = row->outputs;
	const u64 *inputs = &row->words[1], *outputs = inputs + input_count;
	const u32 inverse = __float_as_uint(row->divisor > 1 ? 1.f / row->divisor : 1.f);
	const u32 size = TILE_VECTORS * blockDim.x * WEFT_VECTOR;
	tile t = {{{{0}}}};
	u32 turn = 0;
	ROLLED for (u64 at = (u64)block * size; at < length; turn ^= 1) {
		if (queue && threadIdx.x == 0)
			queue->next[turn] = blocks + atomicAdd(queue->taken, 1);
		if (kernel == WEFT_move)
			load_tile(&t, inputs[0] + at, length - at);
		else
			sum_tile(kernel, &t, inputs, input_count, at, length - at, inverse);
		ROLLED for (u32 i = 0; i < output_count; i++)
			store_tile(outputs[i] + at, length - at, &t);
		if (queue)
			__syncthreads();
		at = queue ? (u64)queue->next[turn] * size : at + (u64)blocks * size;
	}
}

// fits_tiles reports whether run_tiles can take a row, and whether that is long enough to give all blocks work.
FUNCTION bool fits_tiles(u32 kernel, const weft_launch *row, u32 blocks) {
	bool is_sum = row->op == WEFT_SUM && row->scales == 0 && row->inputs > 1 && (row->divisor & (row->divisor - 1)) == 0;
	bool has_code = kernel == WEFT_move ? row->inputs == 1 : is_sum && (kernel == WEFT_float || kernel == WEFT_half || kernel == WEFT_bfloat16);
	if (!has_code || row->words[0] <= (u64)blocks * blockDim.x * WEFT_VECTOR)
		return false;
	u64 addresses = 0;
	ROLLED for (u32 i = 0; i < row->inputs + row->outputs; i++)
		addresses |= row->words[1 + i];
	return addresses % WEFT_VECTOR == 0;
}

// run_row is called by all threads of a block. It processes that block's part of a row, which has no output of address 0.
// queue may be null.
SHARED_FUNCTION void run_row(u32 kernel, const weft_launch *row, u32 block, u32 blocks, tile_queue *queue) {
	if (row->words[row->scales] == 0)
		return;
	const u64 in_tiles = fits_tiles(kernel, row, blocks) ? row->words[0] / WEFT_VECTOR * WEFT_VECTOR : 0;
#define RUN_ROW(name) \
	case WEFT_##name: \
		if (in_tiles > 0 && (WEFT_##name == WEFT_move || WEFT_##name == WEFT_float || element_size(WEFT_##name) == 2)) \
			run_tiles(WEFT_##name, row, in_tiles, block, blocks, queue); \
		process_row(WEFT_##name, row, 0, in_tiles, block * blockDim.x + threadIdx.x, blocks * blockDim.x); \
		break;
	switch (kernel) { WEFT_KERNELS(RUN_ROW) }
}

#endif
