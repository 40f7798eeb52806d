// Package floats converts between float32 and the 16- and 8-bit formats.
//
// Widening is exact. Narrowing rounds to nearest, ties to even, and keeps NaN a
// NaN. What is too large becomes infinity in the 16-bit formats. The 8-bit
// formats saturate at their largest finite number, as GPUs do; E5M2 keeps an
// infinity, and E4M3, which has none, saturates that too.
package floats

import "math"

const (
	sign32     = 1 << 31
	infinity32 = 0x7f800000
	fraction32 = 23 // bits
	bias32     = 127
)

// narrow rounds the bits of a finite, non-negative float32 to a format with this
// many fraction bits and this exponent bias. The result may be past its range.
func narrow(magnitude, fraction, bias uint32) uint32 {
	dropped := fraction32 - fraction
	rebias := (bias32 - bias) << fraction32
	if magnitude < rebias+1<<fraction32 {
		// The result is subnormal. The anchor's last place equals the format's smallest step, so
		// adding it makes the hardware do the rounding.
		anchor := rebias + (dropped+1)<<fraction32
		return math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(anchor)) - anchor
	}
	return roundOff(magnitude-rebias, dropped)
}

// roundOff drops the low bits of x, rounding to nearest even.
func roundOff(x, bits uint32) uint32 { return (x + 1<<(bits-1) - 1 + x>>bits&1) >> bits }

// widen undoes narrow.
func widen(magnitude, fraction, bias uint32) uint32 {
	if magnitude < 1<<fraction {
		step := math.Float32frombits((bias32 + 1 - bias - fraction) << fraction32)
		return math.Float32bits(float32(magnitude) * step)
	}
	return magnitude<<(fraction32-fraction) + (bias32-bias)<<fraction32
}

// Float16From rounds f to IEEE 754 binary16.
func Float16From(f float32) uint16 {
	const infinity, nan = 0x7c00, 0x7e00
	bits := math.Float32bits(f)
	sign, magnitude := uint16(bits>>16)&0x8000, bits&^sign32
	if magnitude > infinity32 {
		return sign | nan
	}
	return sign | uint16(min(narrow(magnitude, 10, 15), infinity))
}

// Float16To widens an IEEE 754 binary16.
func Float16To(h uint16) float32 {
	sign, magnitude := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	if magnitude >= 0x7c00 {
		return math.Float32frombits(sign | infinity32 | magnitude<<13)
	}
	return math.Float32frombits(sign | widen(magnitude, 10, 15))
}

// BFloat16From rounds f to bfloat16, the upper half of a float32.
func BFloat16From(f float32) uint16 {
	const quiet = 0x40
	bits := math.Float32bits(f)
	if bits&^sign32 > infinity32 {
		return uint16(bits>>16) | quiet
	}
	return uint16(roundOff(bits, 16))
}

// BFloat16To widens a bfloat16.
func BFloat16To(b uint16) float32 { return math.Float32frombits(uint32(b) << 16) }

// E4M3From rounds f to the 8-bit format with 3 fraction bits, which ends at 448.
func E4M3From(f float32) uint8 {
	const largest, nan = 0x7e, 0x7f
	bits := math.Float32bits(f)
	sign, magnitude := uint8(bits>>24)&0x80, bits&^sign32
	if magnitude > infinity32 {
		return sign | nan
	}
	return sign | uint8(min(narrow(magnitude, 3, 7), largest))
}

// E4M3To widens an E4M3.
func E4M3To(e uint8) float32 { return e4m3Values[e] }

func widenE4M3(e uint8) float32 {
	const nan, nan32 = 0x7f, 0x7fc00000
	sign, magnitude := uint32(e&0x80)<<24, uint32(e&0x7f)
	if magnitude == nan {
		return math.Float32frombits(sign | nan32)
	}
	return math.Float32frombits(sign | widen(magnitude, 3, 7))
}

// E5M2From rounds f to the 8-bit format with 2 fraction bits, which ends at 57344.
func E5M2From(f float32) uint8 {
	const largest, infinity, nan = 0x7b, 0x7c, 0x7e
	bits := math.Float32bits(f)
	sign, magnitude := uint8(bits>>24)&0x80, bits&^sign32
	switch {
	case magnitude > infinity32:
		return sign | nan
	case magnitude == infinity32:
		return sign | infinity
	}
	return sign | uint8(min(narrow(magnitude, 2, 15), largest))
}

// E5M2To widens an E5M2, which is the upper half of a binary16.
func E5M2To(e uint8) float32 { return e5m2Values[e] }

var (
	e4m3Values = tabulate(widenE4M3)
	e5m2Values = tabulate(func(e uint8) float32 { return Float16To(uint16(e) << 8) })
)

func tabulate(value func(uint8) float32) (values [256]float32) {
	for code := range values {
		values[code] = value(uint8(code))
	}
	return values
}
