package floats

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

type format struct {
	name           string
	fraction, bias int
	sign           int // the sign bit
	lastFinite     int // the code of the largest finite number
	largest        float32
	overflow       int // the code for a finite number that is too large
	infinity       int // the code for infinity
	from           func(float32) int
	to             func(int) float32
}

func adapt[T uint8 | uint16](f format, from func(float32) T, to func(T) float32) format {
	f.from = func(x float32) int { return int(from(x)) }
	f.to = func(code int) float32 { return to(T(code)) }
	return f
}

var formats = []format{
	adapt(format{name: "float16", fraction: 10, bias: 15, sign: 0x8000, lastFinite: 0x7bff, largest: 65504,
		overflow: 0x7c00, infinity: 0x7c00}, Float16From, Float16To),
	adapt(format{name: "bfloat16", fraction: 7, bias: 127, sign: 0x8000, lastFinite: 0x7f7f, largest: 0x1.fep127,
		overflow: 0x7f80, infinity: 0x7f80}, BFloat16From, BFloat16To),
	adapt(format{name: "e4m3", fraction: 3, bias: 7, sign: 0x80, lastFinite: 0x7e, largest: 448,
		overflow: 0x7e, infinity: 0x7e}, E4M3From, E4M3To),
	adapt(format{name: "e5m2", fraction: 2, bias: 15, sign: 0x80, lastFinite: 0x7b, largest: 57344,
		overflow: 0x7b, infinity: 0x7c}, E5M2From, E5M2To),
}

// value reads a non-negative code by the definition of a binary float.
func (f format) value(code int) float64 {
	exponent, significand := code>>f.fraction, code&(1<<f.fraction-1)
	if exponent > 0 {
		significand += 1 << f.fraction
	}
	return math.Ldexp(float64(significand), max(exponent, 1)-f.bias-f.fraction)
}

func TestEveryFiniteNumberAndEveryTie(t *testing.T) {
	for _, f := range formats {
		t.Run(f.name, func(t *testing.T) {
			rounds := func(x float32, want int) {
				if f.from(x) != want || f.from(-x) != want|f.sign {
					t.Fatalf("±%g rounds to %#x and %#x, not ±%#x", x, f.from(x), f.from(-x), want)
				}
			}
			for code := 0; code <= f.lastFinite; code++ {
				x := float32(f.value(code))
				if math.Float32bits(f.to(code)) != math.Float32bits(x) || math.Float32bits(f.to(code|f.sign)) != math.Float32bits(-x) {
					t.Fatalf("±%#x widens to %g and %g, not ±%g", code, f.to(code), f.to(code|f.sign), x)
				}
				tie := float32((f.value(code) + f.value(code+1)) / 2)
				rounds(x, code)
				rounds(math.Nextafter32(tie, 0), code)
				rounds(tie, min(code+code%2, f.overflow))
				rounds(math.Nextafter32(tie, math.MaxFloat32), min(code+1, f.overflow))
			}
			require.Equal(t, f.largest, f.to(f.lastFinite))
			rounds(math.SmallestNonzeroFloat32, 0)
			rounds(math.MaxFloat32, f.overflow)
			rounds(float32(math.Inf(1)), f.infinity)
		})
	}
}

func TestInfinityAndNaN(t *testing.T) {
	for _, f := range formats {
		t.Run(f.name, func(t *testing.T) {
			if f.infinity > f.lastFinite {
				require.True(t, math.IsInf(float64(f.to(f.infinity)), 1))
				require.True(t, math.IsInf(float64(f.to(f.infinity|f.sign)), -1))
			}
			for code := f.infinity + 1; code < f.sign; code++ {
				require.True(t, math.IsNaN(float64(f.to(code))), "%#x", code)
			}
			for _, nan := range []uint32{0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff} {
				require.True(t, math.IsNaN(float64(f.to(f.from(math.Float32frombits(nan))))), "%#x", nan)
			}
		})
	}
}
