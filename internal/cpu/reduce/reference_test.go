package reduce

import (
	"encoding/binary"
	"math"

	"github.com/weft/weft/internal/cpu/floats"
)

var (
	typeNames = []string{
		"int8", "uint8", "int32", "uint32", "int64", "uint64",
		"float16", "bfloat16", "float32", "float64", "e4m3", "e5m2",
	}
	opNames     = []string{"sum", "prod", "min", "max"}
	narrowTypes = []Type{Float16, BFloat16, Float8E4M3, Float8E5M2}
	floatTypes  = append([]Type{Float32, Float64}, narrowTypes...)
)

func element(b []byte, width, i int) uint64 {
	var word [8]byte
	copy(word[:], b[i*width:][:width])
	return binary.LittleEndian.Uint64(word[:])
}

func setElement(b []byte, width, i int, bits uint64) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	copy(b[i*width:][:width], word[:])
}

// stored returns the type that a buffer's elements have in memory.
func stored(t Type, partial bool) Type {
	if partial && t.narrow() {
		return Float32
	}
	return t
}

func decode(t Type, bits uint64) float64 {
	switch t {
	case Float16:
		return float64(floats.Float16To(uint16(bits)))
	case BFloat16:
		return float64(floats.BFloat16To(uint16(bits)))
	case Float8E4M3:
		return float64(floats.E4M3To(uint8(bits)))
	case Float8E5M2:
		return float64(floats.E5M2To(uint8(bits)))
	case Float32:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}

var canonicalNaNs = map[Type]uint64{
	Float16: 0x7e00, BFloat16: 0x7fc0, Float8E4M3: 0x7f, Float8E5M2: 0x7e,
	Float32: 0x7fc00000, Float64: 0x7ff8000000000000,
}

func encode(t Type, v float64) uint64 {
	if math.IsNaN(v) {
		return canonicalNaNs[t]
	}
	switch t {
	case Float16:
		return uint64(floats.Float16From(float32(v)))
	case BFloat16:
		return uint64(floats.BFloat16From(float32(v)))
	case Float8E4M3:
		return uint64(floats.E4M3From(float32(v)))
	case Float8E5M2:
		return uint64(floats.E5M2From(float32(v)))
	case Float32:
		return uint64(math.Float32bits(float32(v)))
	}
	return math.Float64bits(v)
}

func apply[T int64 | uint64 | float64](op Op, a, b T) T {
	switch op {
	case Sum:
		return a + b
	case Prod:
		return a * b
	case Min:
		return min(a, b)
	}
	return max(a, b)
}

// foldOne reduces element i in 64 bits, and calls fit after each operation to
// come back to the precision of a partial result.
func foldOne[T int64 | uint64 | float64](inputs [][]byte, job Job, i int, read func(Type, uint64) T, fit func(T) T) T {
	var result T
	for k, input := range inputs {
		t := stored(job.Type, job.partial(k))
		x := read(t, element(input, t.Size(), i))
		if job.Scales != nil {
			x = fit(T(x * read(stored(job.Type, true), uint64(job.Scales[k])))) //nolint:unconvert // it forbids fusing
		}
		if k > 0 {
			x = fit(apply(job.Op, result, x))
		}
		result = x
	}
	return fit(result / T(max(job.Divisor, 1)))
}

// reference reduces one element at a time, and shares no arithmetic with the
// kernels. A float64 has more than twice a float32's digits, so rounding first
// to one and then to the other is the same as rounding once.
func reference(n int, inputs [][]byte, job Job) []byte {
	out, unused := stored(job.Type, job.PartialDst), 64-8*job.Type.Size()
	signed := func(v int64) int64 { return v << unused >> unused }
	unsigned := func(v uint64) uint64 { return v << unused >> unused }
	rounded := func(v float64) float64 {
		if job.Type == Float64 {
			return v
		}
		return float64(float32(v))
	}
	dst := make([]byte, n*out.Size())
	for i := range n {
		var bits uint64
		switch job.Type {
		case Int8, Int32, Int64:
			bits = uint64(foldOne(inputs, job, i, func(_ Type, b uint64) int64 { return signed(int64(b)) }, signed))
		case Uint8, Uint32, Uint64:
			bits = foldOne(inputs, job, i, func(_ Type, b uint64) uint64 { return unsigned(b) }, unsigned)
		default:
			bits = encode(out, foldOne(inputs, job, i, decode, rounded))
		}
		setElement(dst, out.Size(), i, bits)
	}
	return dst
}

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// requireSame compares bits, but for those of NaNs that need not be canonical.
func requireSame(t failer, job Job, want, got []byte) {
	t.Helper()
	if string(want) == string(got) {
		return
	}
	out := stored(job.Type, job.PartialDst)
	for i := range len(want) / out.Size() {
		w, g := element(want, out.Size(), i), element(got, out.Size(), i)
		if w == g || !job.Canonical && !out.integer() && math.IsNaN(decode(out, w)) && math.IsNaN(decode(out, g)) {
			continue
		}
		job.Mirrors = nil
		t.Fatalf("%s %s: element %d of %d is %#x, not %#x, in %+v",
			typeNames[job.Type], opNames[job.Op], i, len(want)/out.Size(), g, w, job)
	}
}
