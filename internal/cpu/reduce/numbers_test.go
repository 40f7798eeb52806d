package reduce

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

// padded lays out elements, and repeats them up to a whole number of any tile.
func padded(t Type, values []uint64) (b []byte, n int) {
	n = (len(values) + 255) &^ 255
	b = make([]byte, n*t.Size())
	for i := range n {
		setElement(b, t.Size(), i, values[i%len(values)])
	}
	return b, n
}

func everyCode(t Type) []uint64 {
	codes := make([]uint64, 1<<(8*t.Size()))
	for i := range codes {
		codes[i] = uint64(i)
	}
	return codes
}

func TestStatedResults(t *testing.T) {
	nan, infinity, minusZero := math.NaN(), math.Inf(1), math.Copysign(0, -1)
	minusSeven := uint64(0xf9)
	in := func(t Type, values ...float64) (elements []uint64) {
		for _, v := range values {
			elements = append(elements, encode(t, v))
		}
		return elements
	}
	type example struct {
		name   string
		job    Job
		inputs []uint64
		want   uint64
	}
	const above32, above64 = 0x3f800800, 0x3ff0000002000000 // 1+2^-12 and 1+2^-27, whose squares round
	examples := []example{
		{"first to last", Job{Type: Float32}, in(Float32, 0x1p24, 1, 1, -0x1p24), 0},
		{"rounds once", Job{Type: BFloat16}, in(BFloat16, 256, 1, 1), encode(BFloat16, 258)},
		{"ties to even", Job{Type: Float16}, in(Float16, 2048, 1), encode(Float16, 2048)},
		{"divides before rounding", Job{Type: Float16, Divisor: 2}, in(Float16, 65504, 65504), 0x7bff},
		{"overflows", Job{Type: Float16}, in(Float16, 65504, 65504), 0x7c00},
		{"saturates", Job{Type: Float8E4M3}, in(Float8E4M3, -448, -448), 0xfe},
		{"saturates", Job{Type: Float8E5M2}, in(Float8E5M2, 57344, 57344), 0x7b},
		{"keeps infinity", Job{Type: Float8E5M2}, in(Float8E5M2, infinity, 1), 0x7c},
		{"not fused", Job{Type: Float32, Scales: []Scalar{Float32.One(), above32}},
			[]uint64{encode(Float32, -1), above32}, encode(Float32, 0x1p-11)},
		{"not fused", Job{Type: Float64, Scales: []Scalar{Float64.One(), above64}},
			[]uint64{encode(Float64, -1), above64}, encode(Float64, 0x1p-26)},
		{"narrow scale", Job{Type: Float16, Scales: []Scalar{Float16.Scalar([]byte{0, 0x38}), Float16.One()}},
			in(Float16, 6, 1), encode(Float16, 4)},
		{"integer scale", Job{Type: Int8, Scales: []Scalar{Int8.Scalar([]byte{0xff}), Int8.One()}}, []uint64{9, 2}, minusSeven},
		{"wraps, then divides", Job{Type: Uint8, Divisor: 2}, []uint64{200, 100}, 22},
		{"toward zero", Job{Type: Int8, Divisor: 2}, []uint64{minusSeven}, 0xfd},
		{"large divisor", Job{Type: Int8, Divisor: 257}, []uint64{100}, 0},
	}
	for _, typ := range floatTypes {
		for _, zeros := range [][]uint64{in(typ, 0, minusZero), in(typ, minusZero, 0)} {
			examples = append(examples,
				example{"zeros", Job{Type: typ, Op: Min}, zeros, encode(typ, minusZero)},
				example{"zeros", Job{Type: typ, Op: Max}, zeros, 0})
		}
		allOnes := uint64(math.MaxUint64) >> (64 - 8*typ.Size())
		for op := range Max + 1 {
			job := Job{Type: typ, Op: op, Canonical: true}
			examples = append(examples,
				example{"NaN first", job, in(typ, nan, 1, -1), canonicalNaNs[typ]},
				example{"NaN later", job, []uint64{encode(typ, 1), allOnes, 0}, canonicalNaNs[typ]})
		}
	}
	eachImplementation(t, func(t *testing.T, sets []instructionSet) {
		for _, e := range examples {
			var inputs [][]byte
			for _, bits := range e.inputs {
				input, _ := padded(e.job.Type, []uint64{bits})
				inputs = append(inputs, input)
			}
			want, _ := padded(e.job.Type, []uint64{e.want})
			got := make([]byte, len(want))
			reduce(sets, got, inputs, &e.job)
			require.True(t, bytes.Equal(want, got), "%s %s, %s: %#x, not %#x",
				typeNames[e.job.Type], opNames[e.job.Op], e.name, element(got, e.job.Type.Size(), 0), e.want)
		}
	})
}

// Special values of every type, and all values of 8 bits.
func TestEveryPair(t *testing.T) {
	eachImplementation(t, func(t *testing.T, sets []instructionSet) {
		for typ := range Type(len(sizes)) {
			values := specials(typ)
			if typ.Size() == 1 && !raceEnabled {
				values = everyCode(typ)
			}
			var left, right []uint64
			for _, a := range values {
				for _, b := range values {
					left, right = append(left, a), append(right, b)
				}
			}
			a, n := padded(typ, left)
			b, _ := padded(typ, right)
			for op := range Max + 1 {
				check(t, sets, n, [][]byte{a, b}, Job{Type: typ, Op: op}, false)
			}
		}
	})
}

func TestWideningEveryCode(t *testing.T) {
	eachImplementation(t, func(t *testing.T, sets []instructionSet) {
		for _, typ := range narrowTypes {
			codes, n := padded(typ, everyCode(typ))
			check(t, sets, n, [][]byte{codes}, Job{Type: typ, PartialDst: true}, false)
		}
	})
}

func TestRoundingAtEveryCodeAndTie(t *testing.T) {
	for _, typ := range narrowTypes {
		values := specials(Float32)
		for _, code := range everyCode(typ) {
			x := decode(typ, code)
			below, above := decode(typ, code-1), decode(typ, code+1)
			if math.IsInf(above, 0) || math.IsNaN(above) {
				above = 2*x - below // where the next would be
			}
			tie := encode(Float32, (x+above)/2)
			values = append(values, encode(Float32, x), tie-1, tie, tie+1)
		}
		for exponent := range uint64(512) { // with the sign
			values = append(values, exponent<<23, exponent<<23+1, exponent<<23-1)
		}
		input, n := padded(Float32, values)
		job := Job{Type: typ, PartialInputs: []bool{true}}
		want := reference(n, [][]byte{input}, job)
		t.Run(typeNames[typ], func(t *testing.T) {
			eachImplementation(t, func(t *testing.T, sets []instructionSet) {
				got := make([]byte, len(want))
				reduce(sets, got, [][]byte{input}, &job)
				requireSame(t, job, want, got)
			})
		})
	}
}
