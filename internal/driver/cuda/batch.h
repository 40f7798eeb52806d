// The parameters of the copying kernels, which the host and the GPU share.
#ifndef WEFT_CUDA_BATCH_H
#define WEFT_CUDA_BATCH_H

// weft_copy is laid out as accel.Copy is.
typedef struct {
	unsigned long long dst, src, n;
} weft_copy;

// weft_signal makes a launch store number in a word of pinned memory when all its blocks have run.
// Launches that may overlap need different slots. If word is 0, nothing is stored.
typedef struct {
	unsigned long long word;
	unsigned slot, number;
} weft_signal;

enum { WEFT_SIGNAL_SLOTS = 256 };

// A launch costs more with every byte of its parameters, so there are several kernels.
enum { WEFT_FEW_COPIES = 8, WEFT_TINY_COPIES = 32, WEFT_MANY_COPIES = 128 };

// Each tiny copy takes one warp. The launch is then a single block, which waits for no other block.
enum { WEFT_WARP = 32 };

#endif
