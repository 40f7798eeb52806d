package reduce

import (
	"math"
	"unsafe"

	"github.com/weft/weft/internal/cpu/floats"
)

type number interface {
	int8 | uint8 | uint16 | int32 | uint32 | int64 | uint64 | float32 | float64 | Scalar
}

// view reads s as other numbers. Both amd64 and arm64 load them from any address,
// and are little-endian.
func view[To, From number](s []From) []To {
	n := uintptr(len(s)) * unsafe.Sizeof(From(0)) / unsafe.Sizeof(To(0))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), n)
}

// block is the number of elements processed at a time. It is small because every call, however
// short, clears two blocks on its stack.
const block = 64

// reducePortable reduces the elements from start to end. It defines the bits
// that the vector kernels must give.
func reducePortable(dst []byte, inputs [][]byte, job *Job, start, end int) {
	switch job.Type {
	case Int8:
		fold[int8](dst, inputs, job, start, end)
	case Uint8:
		fold[uint8](dst, inputs, job, start, end)
	case Int32:
		fold[int32](dst, inputs, job, start, end)
	case Uint32:
		fold[uint32](dst, inputs, job, start, end)
	case Int64:
		fold[int64](dst, inputs, job, start, end)
	case Uint64:
		fold[uint64](dst, inputs, job, start, end)
	case Float64:
		fold[float64](dst, inputs, job, start, end)
	default:
		fold[float32](dst, inputs, job, start, end)
	}
}

// fold reduces with partial results of type T.
func fold[T number](dst []byte, inputs [][]byte, job *Job, start, end int) {
	var results, operands [block]T
	narrow, width := job.Type.narrow(), job.Type.width(job.PartialDst)
	for ; start < end; start += block {
		n := min(block, end-start)
		result := results[:n]
		for i, input := range inputs {
			x := operands[:n]
			if narrow && !job.partial(i) {
				widen(view[float32](x), input[start*job.Type.Size():], job.Type)
			} else {
				x = view[T](input)[start:][:n]
			}
			if len(job.Scales) > 0 {
				scale(operands[:n], x, view[T](job.Scales[i : i+1])[0])
				x = operands[:n]
			}
			if i == 0 {
				copy(result, x)
			} else {
				combine(result, x, job.Op)
			}
		}
		if job.Divisor > 1 {
			divide(view[byte](result), job.Type, job.Divisor)
		}
		if job.Canonical && !job.Type.integer() {
			canonicalize(result)
		}
		out := view[byte](result)
		if narrow && !job.PartialDst {
			out = view[byte](operands[:])[:n*width]
			round(out, view[float32](result), job.Type)
		}
		copy(dst[start*width:], out)
		for _, mirror := range job.Mirrors {
			copy(mirror[start*width:], out)
		}
	}
}

func scale[T number](dst, src []T, factor T) {
	for i, v := range src[:len(dst)] {
		dst[i] = T(v * factor) //nolint:unconvert // it forbids fusing this with an addition
	}
}

func combine[T number](result, x []T, op Op) {
	x = x[:len(result)]
	switch op {
	case Sum:
		add(result, x)
	case Prod:
		for i, v := range x {
			result[i] *= v
		}
	case Min:
		for i, v := range x {
			result[i] = min(result[i], v)
		}
	case Max:
		for i, v := range x {
			result[i] = max(result[i], v)
		}
	}
}

// add is unrolled, which the compiler does not do, because most calls are sums.
func add[T number](result, x []T) {
	for ; len(result) >= 4 && len(x) >= 4; result, x = result[4:], x[4:] {
		result[0] += x[0]
		result[1] += x[1]
		result[2] += x[2]
		result[3] += x[3]
	}
	for i, v := range x {
		result[i] += v
	}
}

// divide divides partial results. Integers are divided in 64 bits, because the divisor may not fit
// their type.
func divide(b []byte, t Type, n int) {
	switch t {
	case Int8:
		divideAs(view[int8](b), int64(n))
	case Uint8:
		divideAs(b, uint64(n))
	case Int32:
		divideAs(view[int32](b), int64(n))
	case Uint32:
		divideAs(view[uint32](b), uint64(n))
	case Int64:
		divideAs(view[int64](b), int64(n))
	case Uint64:
		divideAs(view[uint64](b), uint64(n))
	case Float64:
		divideAs(view[float64](b), float64(n))
	default:
		divideAs(view[float32](b), float32(n))
	}
}

func divideAs[T, Wide number](s []T, divisor Wide) {
	for i, v := range s {
		s[i] = T(Wide(v) / divisor)
	}
}

// The canonical NaNs. Those of the narrow types are what nan32 rounds to.
const (
	nan32 = 0x7fc00000
	nan64 = 0x7ff8000000000000
)

func canonicalize[T number](s []T) {
	for i, v := range s {
		switch {
		case !math.IsNaN(float64(v)):
		case unsafe.Sizeof(v) == 4:
			view[uint32](s)[i] = nan32
		default:
			view[uint64](s)[i] = nan64
		}
	}
}

// widen converts len(dst) elements of a narrow type.
func widen(dst []float32, src []byte, t Type) {
	switch t {
	case Float16:
		convert(dst, view[uint16](src), floats.Float16To)
	case BFloat16:
		convert(dst, view[uint16](src), floats.BFloat16To)
	case Float8E4M3:
		convert(dst, src, floats.E4M3To)
	case Float8E5M2:
		convert(dst, src, floats.E5M2To)
	}
}

// round fills dst with elements of a narrow type.
func round(dst []byte, src []float32, t Type) {
	switch t {
	case Float16:
		convert(view[uint16](dst), src, floats.Float16From)
	case BFloat16:
		convert(view[uint16](dst), src, floats.BFloat16From)
	case Float8E4M3:
		convert(dst, src, floats.E4M3From)
	case Float8E5M2:
		convert(dst, src, floats.E5M2From)
	}
}

func convert[To, From number](dst []To, src []From, one func(From) To) {
	for i, v := range src[:len(dst)] {
		dst[i] = one(v)
	}
}
