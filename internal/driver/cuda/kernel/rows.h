// The data movement and arithmetic of all collective kernels. A thread reads one vector of every input
// of a row, once, and then writes the result to every output, so an output may be an input. The bits are
// those of internal/cpu/reduce/portable.go.
//
// This file is also valid C, which the driver's test double runs on the host. So it has no templates:
// the kernel number is a constant that inlining folds. Loops over inputs and bytes are not unrolled,
// because the driver compiles this code when it loads it.
#ifndef WEFT_CUDA_ROWS_H
#define WEFT_CUDA_ROWS_H

#include "../collective.h"

typedef unsigned char u8;
typedef unsigned u32;
typedef unsigned long long u64;

#ifdef __CUDACC__
#define FUNCTION static __device__ __forceinline__
#define SHARED_FUNCTION static __device__ __noinline__ // its callers share one copy of the code
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#endif

#define AT(type, address) (*(type *)(address))
#define SIGN32 0x80000000u
#define INFINITY32 0x7f800000u
#define NAN32 0x7fc00000u
#define NAN64 0x7ff8000000000000ull

FUNCTION u32 element_size(int kernel) {
	switch (kernel) {
	case WEFT_half:
	case WEFT_bfloat16:
		return 2;
	case WEFT_int32:
	case WEFT_float:
		return 4;
	case WEFT_int64:
	case WEFT_double:
		return 8;
	}
	return 1;
}

FUNCTION bool is_integer(int kernel) { return kernel <= WEFT_int64; }
FUNCTION bool is_wide(int kernel) { return element_size(kernel) == 8; }

// Memory.

typedef struct __attribute__((aligned(WEFT_VECTOR))) {
	u32 word[4];
} vector;

// part_length returns how many of a piece's bytes lie in the part of that size which starts at offset at.
FUNCTION u64 part_length(u64 length, u64 at, u64 size) { return at >= length ? 0 : length - at < size ? length - at : size; }

// load returns the n bytes at any address, and zeros after them.
FUNCTION vector load(u64 address, u32 n) {
	if (n == WEFT_VECTOR && address % WEFT_VECTOR == 0)
		return AT(vector, address);
	vector v;
	if (n == WEFT_VECTOR && address % 4 == 0) {
		UNROLLED for (u32 i = 0; i < 4; i++)
			v.word[i] = AT(u32, address + 4 * i);
		return v;
	}
	u64 low = 0, high = 0;
	ROLLED while (n-- > 0) {
		high = high << 8 | low >> 56;
		low = low << 8 | AT(u8, address + n);
	}
	v.word[0] = low, v.word[1] = low >> 32, v.word[2] = high, v.word[3] = high >> 32;
	return v;
}

FUNCTION void store(u64 address, u32 n, vector v) {
	if (n == WEFT_VECTOR && address % WEFT_VECTOR == 0) {
		AT(vector, address) = v;
	} else if (n == WEFT_VECTOR && address % 4 == 0) {
		UNROLLED for (u32 i = 0; i < 4; i++)
			AT(u32, address + 4 * i) = v.word[i];
	} else {
		u64 low = (u64)v.word[1] << 32 | v.word[0], high = (u64)v.word[3] << 32 | v.word[2];
		ROLLED for (u32 i = 0; i < n; i++) {
			AT(u8, address + i) = low;
			low = low >> 8 | high << 56;
			high >>= 8;
		}
	}
}

// Formats. A number is passed as its bits: those of a float32 for the narrow floats.

// round_off drops the low bits of x, rounding to nearest even.
FUNCTION u32 round_off(u32 x, u32 bits) { return (x + (1u << (bits - 1)) - 1 + (x >> bits & 1)) >> bits; }

// round_to rounds a float32 that is no NaN to a format, as internal/cpu/floats does. The
// result has no sign, and is at most largest.
FUNCTION u32 round_to(u32 x, u32 fraction, u32 bias, u32 largest) {
	u32 magnitude = x & ~SIGN32, dropped = 23 - fraction, rebias = (127 - bias) << 23;
	u32 anchor = rebias + ((dropped + 1) << 23); // its last place is the format's smallest step
	u32 subnormal = __float_as_uint(__uint_as_float(magnitude) + __uint_as_float(anchor)) - anchor;
	u32 rounded = magnitude < rebias + (1u << 23) ? subnormal : round_off(magnitude - rebias, dropped);
	return rounded < largest ? rounded : largest;
}

#ifdef __CUDACC__
FUNCTION float from_half(u32 h) {
	float f;
	asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"((unsigned short)h));
	return f;
}

FUNCTION u32 to_half(u32 x) {
	unsigned short h;
	asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(__uint_as_float(x)));
	return h;
}
#else
FUNCTION float from_half(u32 h) {
	u32 moved = (h & 0x8000) << 16 | (h & 0x7fff) << 13;
	return (h & 0x7c00) == 0x7c00 ? __uint_as_float(moved | INFINITY32) : __uint_as_float(moved) * 0x1p112f;
}

FUNCTION u32 to_half(u32 x) { return (x >> 16 & 0x8000) | round_to(x, 10, 15, 0x7c00); }
#endif

FUNCTION u32 widen(int kernel, u32 code) {
	switch (kernel) {
	case WEFT_half:
		return __float_as_uint(from_half(code));
	case WEFT_bfloat16:
		return code << 16;
	case WEFT_e4m3: // read as a half, the value is 256 times too small
		return (code & 0x7f) == 0x7f ? NAN32 : __float_as_uint(from_half((code & 0x80) << 8 | (code & 0x7f) << 7) * 256.f);
	case WEFT_e5m2:
		return __float_as_uint(from_half(code << 8));
	}
	return code;
}

FUNCTION bool is_nan(int kernel, u64 x) {
	if (is_wide(kernel))
		return __longlong_as_double(x) != __longlong_as_double(x);
	return __uint_as_float(x) != __uint_as_float(x);
}

// narrow also makes a NaN the canonical one.
FUNCTION u64 narrow(int kernel, u64 x) {
	u32 sign8 = (u32)x >> 24 & 0x80;
	switch (kernel) {
	case WEFT_int8:
		return x & 0xff;
	case WEFT_half:
		return is_nan(kernel, x) ? 0x7e00 : to_half(x);
	case WEFT_bfloat16:
		return is_nan(kernel, x) ? NAN32 >> 16 : round_off(x, 16);
	case WEFT_float:
		return is_nan(kernel, x) ? NAN32 : x;
	case WEFT_double:
		return is_nan(kernel, x) ? NAN64 : x;
	case WEFT_e4m3:
		return is_nan(kernel, x) ? 0x7f : sign8 | round_to(x, 3, 7, 0x7e);
	case WEFT_e5m2:
		return is_nan(kernel, x) ? 0x7e : sign8 | round_to(x, 2, 15, ((u32)x & ~SIGN32) == INFINITY32 ? 0x7c : 0x7b);
	}
	return x;
}

// Arithmetic. It is compiled so that nothing fuses into a multiply-add.

#define AS_FLOATS(kernel, a, operator, b) \
	(is_wide(kernel) ? (u64)__double_as_longlong(__longlong_as_double(a) operator __longlong_as_double(b)) \
	                 : (u64)__float_as_uint(__uint_as_float(a) operator __uint_as_float(b)))

FUNCTION u64 add(int kernel, u64 a, u64 b) { return is_integer(kernel) ? a + b : AS_FLOATS(kernel, a, +, b); }
FUNCTION u64 multiply(int kernel, u64 a, u64 b) { return is_integer(kernel) ? a * b : AS_FLOATS(kernel, a, *, b); }

FUNCTION u64 sign_bit(int kernel) { return 1ull << (is_integer(kernel) || is_wide(kernel) ? 8 * element_size(kernel) - 1 : 31); }

// extreme returns the operand that is smaller after an XOR with flip. flip has the sign bit to
// order signed numbers, and is inverted to select the greater. A NaN wins, and -0 is less than +0.
FUNCTION u64 extreme(int kernel, u64 a, u64 b, u64 flip) {
	u64 p = a ^ flip, q = b ^ flip, sign = sign_bit(kernel);
	bool less = is_wide(kernel) ? p < q : (u32)p < (u32)q;
	if (is_integer(kernel))
		return less ? a : b;
	bool both_negative = a & b & sign; // their bits are then in the reverse order
	return is_nan(kernel, a) || (!is_nan(kernel, b) && less != both_negative) ? a : b;
}

FUNCTION u64 divide(int kernel, u64 x, u32 divisor, bool is_signed) {
	if (!is_integer(kernel)) {
		u64 by = is_wide(kernel) ? (u64)__double_as_longlong((double)divisor) : __float_as_uint((float)divisor);
		return AS_FLOATS(kernel, x, /, by);
	}
	u64 sign = sign_bit(kernel);
	bool negative = is_signed && (x & sign);
	u64 magnitude = (negative ? -x : x) & (sign | (sign - 1));
	u64 quotient = is_wide(kernel) ? magnitude / divisor : (u32)magnitude / divisor;
	return negative ? -quotient : quotient;
}

// Vectors of partial results: a word for each element, or two if it is wide.

typedef struct {
	u32 word[WEFT_VECTOR];
} partials;

#define EACH_ELEMENT(kernel, e) UNROLLED for (u32 e = 0; e < WEFT_VECTOR / element_size(kernel); e++)

FUNCTION u64 get(int kernel, const u32 *word, u32 e) { return is_wide(kernel) ? (u64)word[2 * e + 1] << 32 | word[2 * e] : word[e]; }

FUNCTION void put(int kernel, u32 *word, u32 e, u64 x) {
	if (is_wide(kernel))
		word[2 * e] = x, word[2 * e + 1] = x >> 32;
	else
		word[e] = x;
}

FUNCTION u64 element(int kernel, const vector *v, u32 e) {
	u32 size = element_size(kernel), at = e * size;
	return size >= 4 ? get(kernel, v->word, e) : widen(kernel, v->word[at / 4] >> (at % 4 * 8) & (size == 1 ? 0xff : 0xffff));
}

// stored_factor returns the element at an address, in the format of a partial result.
FUNCTION u64 stored_factor(int kernel, u64 address) {
	switch (element_size(kernel)) {
	case 1:
		return widen(kernel, AT(u8, address));
	case 2:
		return widen(kernel, AT(unsigned short, address));
	case 4:
		return AT(u32, address);
	}
	return AT(u64, address);
}

FUNCTION u64 scale(int kernel, const weft_launch *l, u32 i) {
	u64 word = l->words[i];
	if (!(l->indirect >> i & 1))
		return word;
	return stored_factor(kernel, word);
}

// fold combines input i with sums.
FUNCTION void fold(int kernel, const weft_launch *l, u32 *sums, vector input, u32 i) {
	partials x;
	EACH_ELEMENT(kernel, e) put(kernel, x.word, e, element(kernel, &input, e));
	if (l->scales) {
		u64 by = scale(kernel, l, i);
		EACH_ELEMENT(kernel, e) put(kernel, x.word, e, multiply(kernel, get(kernel, x.word, e), by));
	}
	if (i == 0) {
		EACH_ELEMENT(kernel, e) put(kernel, sums, e, get(kernel, x.word, e));
	} else if (l->op == WEFT_SUM) {
		EACH_ELEMENT(kernel, e) put(kernel, sums, e, add(kernel, get(kernel, sums, e), get(kernel, x.word, e)));
	} else if (l->op == WEFT_PROD) {
		EACH_ELEMENT(kernel, e) put(kernel, sums, e, multiply(kernel, get(kernel, sums, e), get(kernel, x.word, e)));
	} else {
		u64 flip = (l->is_signed ? sign_bit(kernel) : 0) ^ (l->op == WEFT_MAX ? ~0ull : 0);
		EACH_ELEMENT(kernel, e) put(kernel, sums, e, extreme(kernel, get(kernel, sums, e), get(kernel, x.word, e), flip));
	}
}

FUNCTION u64 result(int kernel, const weft_launch *l, u64 sum) {
	return narrow(kernel, l->divisor > 1 ? divide(kernel, sum, l->divisor, l->is_signed) : sum);
}

FUNCTION vector finish(int kernel, const weft_launch *l, u32 *sums) {
	vector v = {{0, 0, 0, 0}};
	u32 size = element_size(kernel);
	if (size == 1) { // each step makes one word and shifts the rest down, because registers cannot be indexed
		ROLLED for (u32 step = 0; step < 4; step++) {
			v.word[0] = v.word[1], v.word[1] = v.word[2], v.word[2] = v.word[3], v.word[3] = 0;
			UNROLLED for (u32 e = 0; e < 4; e++)
				v.word[3] |= (u32)result(kernel, l, sums[e]) << (8 * e);
			UNROLLED for (u32 e = 0; e < 12; e++)
				sums[e] = sums[e + 4];
		}
		return v;
	}
	if (l->divisor > 1)
		EACH_ELEMENT(kernel, e) put(kernel, sums, e, divide(kernel, get(kernel, sums, e), l->divisor, l->is_signed));
	EACH_ELEMENT(kernel, e) {
		if (size == 2)
			v.word[e / 2] |= (u32)narrow(kernel, sums[e]) << (e % 2 * 16);
		else
			put(kernel, v.word, e, narrow(kernel, get(kernel, sums, e)));
	}
	return v;
}

// Rows.

// process_vector processes the n bytes at offset at of a row. The row's input addresses start at
// words[inputs].
FUNCTION void process_vector(int kernel, const weft_launch *l, u32 inputs, u64 at, u32 n) {
	// Without initial values, the compiler reserves registers for these in all enclosing loops.
	partials sums = {{0}};
	vector v = {{0}}, other = {{0}};
	ROLLED for (u32 i = 0; i < l->inputs;) {
		v = load(l->words[inputs + i] + at, n);
		if (i + 1 < l->inputs) // two loads are under way at a time
			other = load(l->words[inputs + i + 1] + at, n);
		if (kernel == WEFT_move)
			break;
		ROLLED do {
			fold(kernel, l, sums.word, v, i);
			v = other;
		} while (++i % 2 && i < l->inputs);
	}
	if (kernel != WEFT_move)
		v = finish(kernel, l, sums.word);
	ROLLED for (u32 i = 0; i < l->outputs; i++) {
		u64 output = l->words[inputs + l->inputs + i];
		if (output)
			store(output + at, n, v);
		if (kernel == WEFT_move && l->inputs == 2)
			v = other;
	}
}

// process_row processes one thread's part of a row, from an offset on. The first vector is shortened if that aligns the rest.
FUNCTION void process_row(int kernel, const weft_launch *l, u32 row, u64 from, u32 thread, u32 threads) {
	u32 first = l->scales + row * (1 + l->inputs + l->outputs);
	u64 length = l->words[first];
	u32 skew = l->words[first + 1] % WEFT_VECTOR;
	if (skew % element_size(kernel))
		skew = 0;
	ROLLED for (u64 start = from + (u64)thread * WEFT_VECTOR; start < length + skew; start += (u64)threads * WEFT_VECTOR) {
		u64 at = start ? start - skew : 0, end = start + WEFT_VECTOR - skew;
		process_vector(kernel, l, first + 1, at, (end < length ? end : length) - at);
	}
}

#endif
