// The parameters of the collectives' kernels, which the host and the GPU share.
#ifndef WEFT_CUDA_COLLECTIVE_H
#define WEFT_CUDA_COLLECTIVE_H

// Each is weft_NAME in the module. Integers of one width share a kernel.
#define WEFT_KERNELS(K) K(move) K(int8) K(int32) K(int64) K(half) K(bfloat16) K(float) K(double) K(e4m3) K(e5m2)

#define WEFT_KERNEL_NUMBER(name) WEFT_##name,
enum { WEFT_KERNELS(WEFT_KERNEL_NUMBER) WEFT_KERNEL_COUNT };

// These have the values of reduce.Op.
enum { WEFT_SUM, WEFT_PROD, WEFT_MIN, WEFT_MAX };

// The values of weft_launch.conversion: between the kernel's 16- or 8-bit floats and float32s.
enum { WEFT_NO_CONVERSION, WEFT_WIDEN, WEFT_NARROW };

enum {
	WEFT_THREADS = 256,      // in a block
	WEFT_VECTOR = 16,        // the bytes that a thread takes at a time
	WEFT_LAUNCH_WORDS = 192, // enough for any collective of 8 ranks
};

// weft_launch_words has the layout of accel.LaunchWords.
typedef struct {
	unsigned long long done_and_finished;
	unsigned started, aborted, stopped;
} weft_launch_words;

// A launch is refused if it finds the word aborted set when it starts, and is admitted otherwise. The Go
// code calls a refused launch an aborted one.
//
// weft_block_sync is device memory through which the blocks of one launch synchronize. Each
// accel.LaunchCounter has one. It starts as zeros. No launch is admitted after one has been refused,
// so arrivals then counts the refused launches that have ended.
typedef struct {
	unsigned admission, arrivals;
} weft_block_sync;

// weft_launch holds some rows of an accel.Task. Row y of the grid processes row y.
typedef struct {
	unsigned long long counter, block_sync;
	unsigned number, inputs, outputs;
	unsigned op, is_signed, divisor, conversion;
	unsigned scales;   // 0, or one for each input: the words that come before the rows
	unsigned indirect; // bit i says that scale i is the address of an element
	unsigned long long words[WEFT_LAUNCH_WORDS];

	// Only a refused launch reads these. Bit i of fills says that word i is an output which it fills
	// with one bits. refusals is the address of a word of host memory for the count, or 0.
	unsigned long long fills[WEFT_LAUNCH_WORDS / 64], refusals;
} weft_launch;

#endif
