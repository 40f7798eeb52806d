package host

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
)

// Algorithm is one way to move a call's data.
type Algorithm struct {
	Name string
	// usesSteps is set if the algorithm itself takes the step among all ranks that compares their
	// signatures. Other algorithms are preceded by an empty step.
	usesSteps bool
	// inRankOrder is set if it combines the inputs in rank order, as Reproducible requires.
	inRankOrder bool
	// cost estimates the time without that first step. It returns unsupported if the algorithm
	// cannot serve the call.
	cost func(p *step.Layout, w workload) cost
	run  func(h *Backend, k *op.Call)
}

// Algorithms lists all that Choose considers. Of two with the same cost, the earlier wins.
var Algorithms []*Algorithm

// A variable's initializer cannot do this, because some algorithms refer to others.
func init() {
	Algorithms = []*Algorithm{&OneShot, &TwoShot, &Star, &Doubling, &Halving, &Ring, &Tree, &Chain, &Pairwise, &TwoLevel}
}

func algorithmNamed(name string) *Algorithm {
	for _, a := range Algorithms {
		if a.Name == name {
			return a
		}
	}
	return nil
}

// Supports reports whether the algorithm can serve the call, if it is not Reproducible.
func (a *Algorithm) Supports(p *step.Layout, k *op.Call) bool {
	return a.cost(p, workloadOf(p, k)) < unsupported
}

// Choose returns the forced algorithm if it can serve the call, and otherwise the cheapest.
// forced may be nil.
func Choose(p *step.Layout, forced *Algorithm, k *op.Call) *Algorithm {
	if p.Ranks == 1 || isTiny(p, forced, k) {
		return &OneShot
	}
	w := workloadOf(p, k)
	best, lowest := &OneShot, unsupported
	for _, a := range Algorithms {
		estimate := a.cost(p, w)
		switch {
		case estimate >= unsupported || k.Has(op.Reproducible) && !a.inRankOrder:
		case a == forced:
			return a
		case estimate < lowest:
			best, lowest = a, estimate
		}
	}
	return best
}

const tinyBytes = 1 << 10 // in the blocks of all ranks together

// isTiny reports whether the data fits in the step that every call has to take anyway.
func isTiny(p *step.Layout, forced *Algorithm, k *op.Call) bool {
	return (forced == nil || k.Kind == op.Barrier) && k.Longest*p.Ranks <= min(tinyBytes, p.StepCapacity())
}
