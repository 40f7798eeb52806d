package host

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
)

// Halving is recursive halving. In each step, a rank sends one half of the portions that it is
// reducing, and receives another rank's data for the other half. The finished portions then spread by
// recursive doubling. It serves the reductions. The first step carries the halving of a short call; see
// step.Runner.Carry.
//
// Steps: ⌈log N⌉ in ReduceScatter, and otherwise twice that.
// Bytes sent: (N-1)/N of the input as partial results, and as much of the result.
var Halving = Algorithm{
	Name: "halving", usesSteps: true,
	run: func(h *Backend, k *op.Call) {
		w := workloadOf(&h.Layout, k)
		h.runWithFirstStep(k, (*schedule).halving, w.isCarried(w.partialHalf()))
	},
	cost: func(p *step.Layout, w workload) cost {
		if !w.Reduces {
			return unsupported
		}
		steps := w.rounds(p) * w.ceilLog()
		halvingSteps := steps
		if w.isCarried(w.partialHalf()) {
			halvingSteps = 0
		}
		halving := w.link.cost(halvingSteps, w.partial-w.partial/w.ranks)
		if w.kind == op.ReduceScatter {
			return halving
		}
		return halving + w.link.cost(steps, w.input-w.input/w.ranks)
	},
}

// partialHalf bounds the longer half of the partial results, which may have one more element.
func (w workload) partialHalf() int { return w.partial/2 + op.MaxElementSize }

// halving is the reverse of doubleResults, with partial results in the place of results.
func (s *schedule) halving() {
	s.portions = s.Size()
	for distance := childToward(s.Size() - 1); distance > 0; distance /= 2 {
		own, theirs := s.doublingStep(distance)
		s.stage(move{sendPartials, theirs.member, theirs.portions}, move{combineOrFinish(distance == 1), own.member, own.portions})
	}
	if s.kind != op.ReduceScatter {
		s.doubleResults()
	}
}
