package main

import "math"

// This file generates the conversions between float32 and the 16- and 8-bit floats. They are those
// of package floats, written without branches.

const (
	infinity32  = 0x7f800000
	magnitude32 = 0x7fffffff
	fraction32  = 23 // bits
	bias32      = 127
)

// withConstant sets dst to src op bits, in uint32 lanes.
func withConstant(m machine, op operation, dst, src group, bits uint32) {
	m.splat(u32, uint64(bits))
	m.compute(op, dst, src, constant)
}

func widenFloat16(m machine, g group) {
	m.load(g, 2, f32)
	m.widenFloat16(g)
}

func roundFloat16(m machine) { m.roundFloat16(result) }

func widenBFloat16(m machine, g group) {
	m.loadExtended(g, 2)
	m.shiftLeft(g, g, 16)
}

func roundBFloat16(m machine) {
	canonicalize(m, f32) // otherwise rounding could carry out of a NaN's payload
	m.shiftRight(spare, result, 16)
	withConstant(m, and, spare, spare, 1)
	withConstant(m, add, result, result, 0x7fff)
	m.compute(add, result, result, spare)
	m.shiftRight(result, result, 16)
	m.pack(result, 2)
}

// widenE5M2 converts E5M2 values to float32. An E5M2 value is the upper byte of a float16.
func widenE5M2(m machine, g group) {
	m.loadExtended(g, 1)
	m.shiftLeft(g, g, 8)
	m.widenFloat16(g)
}

// widenE4M3 converts E4M3 values to float32. It first builds float16 values with the same exponent
// and fraction fields, two in each uint32 lane. The exponent biases differ by 8, so these values are
// 256 times too small, and the last step multiplies them by 256.
func widenE4M3(m machine, g group) {
	const both = 0x10001
	m.loadExtended(g, 1)
	m.shiftLeft(g, g, 8)
	withConstant(m, and, spare, g, 0x7f00*both)
	m.shiftRight(spare, spare, 1)
	m.compute(subtract, g, g, spare)
	// Only a NaN, which is all ones, carries into the exponent's top bit.
	withConstant(m, add, spare, spare, 0x0080*both)
	withConstant(m, and, spare, spare, 0x4000*both)
	m.compute(or, g, g, spare)
	m.widenFloat16(g)
	m.splat(f32, uint64(math.Float32bits(256)))
	m.apply(multiply, f32, g, constant)
}

type float8 struct {
	fraction, bias uint32
	largest        float32
	hasInfinity    bool
}

var (
	e4m3 = float8{fraction: 3, bias: 7, largest: 448}
	e5m2 = float8{fraction: 2, bias: 15, largest: 57344, hasInfinity: true}
)

// round converts the float32 values in result to format f. It builds the 8-bit code of each value
// as a sum of the sign bit, an offset for infinity and NaN, the fraction and the exponent.
func (f float8) round(m machine) {
	const magnitude = operand
	withConstant(m, and, magnitude, result, magnitude32)
	m.shiftRight(result, result, 31)
	m.shiftLeft(result, result, 7)

	// Infinity and NaN saturate to the largest finite code below, so their distance from that code
	// is added here: 1 for a NaN in E4M3; 1 for infinity and 3 for a NaN in E5M2.
	above := func(limit uint32) {
		withConstant(m, add, spare, magnitude, magnitude32-limit)
		m.shiftRight(spare, spare, 31)
		m.compute(add, result, result, spare)
	}
	above(infinity32)
	if f.hasInfinity {
		m.compute(add, result, result, spare)
		above(infinity32 - 1)
	}
	withConstant(m, minimum, magnitude, magnitude, math.Float32bits(f.largest))

	// anchor is a power of two whose unit in the last place (ULP) equals the ULP of the 8-bit format
	// at this magnitude. Adding it makes the hardware round to that ULP, and leaves the number of
	// ULPs in the low bits of the sum.
	const anchor = spare
	dropped := fraction32 - f.fraction
	smallestNormal := (bias32 + 1 - f.bias) << fraction32
	withConstant(m, and, anchor, magnitude, infinity32)
	withConstant(m, maximum, anchor, anchor, smallestNormal)
	withConstant(m, add, anchor, anchor, dropped<<fraction32)
	m.apply(add, f32, magnitude, anchor)
	m.compute(subtract, magnitude, magnitude, anchor)
	m.compute(add, result, result, magnitude)

	// That number includes the implicit leading 1 of a normal value, which adds 1 to the exponent
	// field. So only the exponent minus 1 is added here.
	withConstant(m, subtract, anchor, anchor, smallestNormal+dropped<<fraction32)
	m.shiftRight(anchor, anchor, int(dropped))
	m.compute(add, result, result, anchor)
	m.pack(result, 1)
}
