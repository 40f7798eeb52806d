package coll

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// factor is what a rank multiplies its elements by: a number, in the forms that floats
// and integers need, or else one that is stored at an address.
type factor struct {
	real   float64
	bits   uint64
	stored bool
	addr   uintptr
}

func (f *factor) scalar(t DType) (reduce.Scalar, error) {
	switch {
	case t == Float64:
		return reduce.Scalar(math.Float64bits(f.real)), nil
	case t > Uint64:
		return reduce.Scalar(math.Float32bits(float32(f.real))), nil
	case f.real != math.Trunc(f.real) || f.real < math.MinInt64 || f.real > math.MaxUint64:
		return 0, fmt.Errorf("cannot premultiply %s elements by %g, which is not an integer", t, f.real)
	}
	return reduce.Scalar(f.bits), nil
}

// deviceFactor is empty unless the call has a factor that the host cannot simply read.
func (k *call) deviceFactor() ucm.Buffer {
	if k.factorBuffer.Type() == memtype.Host {
		return none
	}
	return k.factorBuffer
}

// agreeOnScales is a step in which each rank tells its factor.
func (r *runner) agreeOnScales(k *call) {
	for _, words := range r.tellAll(int(r.ownScale(k))) {
		k.scales = append(k.scales, reduce.Scalar(words[0]))
	}
}

func (r *runner) ownScale(k *call) reduce.Scalar {
	from := k.factorBuffer
	switch d := k.ride(); {
	case !k.factor.stored:
		own, err := k.factor.scalar(k.dtype)
		r.fail(err)
		return own
	case k.has(offered): // the kernels read it
		return 0
	case d != nil:
		r.awaitRide(d, d.after(1, d.filled))
		if d.factor.Len() > 0 { // the stream waits there for this call
			from = d.stagedFactor()
		}
	}
	element := make([]byte, from.Len())
	r.copy(ucm.Bytes(element), from)
	return reduce.Type(k.dtype).Scalar(element)
}

// offersFactors reports whether the call's offers end with a buffer, which is empty for a number.
func (p *plan) offersFactors(k *call) bool {
	return k.has(premultiplied) && (p.ranks == 1 || p.revision >= factorRevision)
}

// checkFactorForKernels says why they cannot read the call's factor, if it is stored.
func (p *plan) checkFactorForKernels(k *call) error {
	switch {
	case !k.factor.stored:
	case k.factorBuffer.Type() != memtype.CUDA:
		return fmt.Errorf("the factor is in %s memory", k.factorBuffer.Type())
	case !p.offersFactors(k):
		return errors.New("a rank's release of Weft has no kernels that read a factor")
	case k.factor.addr%uintptr(k.dtype.Size()) != 0:
		return errors.New("the factor is not aligned")
	case k.factorBuffer.Overlaps(k.recv.whole):
		return errors.New("the factor lies within recv")
	}
	return nil
}
