package op

import (
	"fmt"
	"math"

	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Factor is the number by which a rank multiplies its elements in a Premultiplied call.
type Factor struct {
	Float   float64 // the value for floating-point types
	Integer uint64  // the value for integer types, in two's complement

	// If Stored is set, the value is instead the element at Addr.
	Stored bool
	Addr   uintptr
}

// Scalar converts a factor that is not stored to the type in which t accumulates.
func (f *Factor) Scalar(t DType) (reduce.Scalar, error) {
	switch {
	case reduce.Type(t) == reduce.Float64:
		return reduce.Scalar(math.Float64bits(f.Float)), nil
	case reduce.Type(t) > reduce.Uint64:
		return reduce.Scalar(math.Float32bits(float32(f.Float))), nil
	case f.Float != math.Trunc(f.Float) || f.Float < math.MinInt64 || f.Float > math.MaxUint64:
		return 0, fmt.Errorf("cannot premultiply %s elements by %g, which is not an integer", t, f.Float)
	}
	return reduce.Scalar(f.Integer), nil
}

// DeviceFactor returns the buffer of a factor that is stored outside host memory, or else an empty one.
func (k *Call) DeviceFactor() ucm.Buffer {
	if k.FactorBuffer.Type() == memtype.Host {
		return ucm.Buffer{}
	}
	return k.FactorBuffer
}
