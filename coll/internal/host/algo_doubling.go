package host

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
)

// Doubling is recursive doubling: in each step, a rank exchanges all that it has with a rank whose distance is
// another power of two. It serves the reductions, AllGather and a short AllToAll. The first step carries the
// messages of a short call; see step.Runner.Carry.
//
// Steps: ⌈log N⌉, and one more in a reduction if N is not a power of two.
// Bytes sent: n·log N of partial results, n(N-1) in AllGather, or n·N/2·log N in AllToAll.
var Doubling = Algorithm{
	Name: "doubling", usesSteps: true,
	run: func(h *Backend, k *op.Call) {
		if k.Kind == op.AllToAll {
			h.doublingAllToAll(k)
			return
		}
		w := workloadOf(&h.Layout, k)
		h.runWithFirstStep(k, (*schedule).doubling, w.Reduces && w.isCarried(w.partial))
	},
	cost: func(p *step.Layout, w workload) cost {
		switch {
		case w.Reduces && w.isCarried(w.partial):
			return w.link.cost(0, w.floorLog()*w.partial)
		case w.Reduces:
			steps := w.floorLog() + 2*w.notPowerOfTwo()
			return w.link.cost(w.rounds(p)*steps, steps*w.partial)
		case w.kind == op.AllGather:
			return w.link.cost(w.ceilLog(), (w.ranks-1)*w.block)
		case w.kind == op.AllToAll && w.isCarried(w.input/2) && w.input <= p.Round:
			copied := 2 * (1 + w.floorLog()) * w.input // to and from scratch memory, and in each round to and from a message
			return w.link.cost(0, w.floorLog()*w.input/2) + sharedMemory.cost(0, copied)
		}
		return unsupported
	},
}

// doubling reduces among the first members, as many as the largest power of two that fits. Each
// remaining member sends its input to one of those, and gets the result back.
func (s *schedule) doubling() {
	if s.kind == op.AllGather {
		s.doubleResults()
		return
	}
	members := childToward(s.Size())
	if s.Me >= members {
		s.stage(move{sendPartials, s.Me - members, s.all()})
		s.stage(move{recvResults, s.Me - members, s.all()})
		return
	}
	extra := s.Me + members
	if extra < s.Size() {
		s.stage(move{recvAndCombine, extra, s.all()})
	}
	for distance := members / 2; distance > 0; distance /= 2 {
		partner := s.Me ^ distance
		s.stage(move{sendPartials, partner, s.all()}, move{combineOrFinish(distance == 1), partner, s.all()})
	}
	if extra < s.Size() {
		s.stage(move{sendResults, extra, s.all()})
	}
}

// doubleResults gives every member the result of every other member's portion.
func (s *schedule) doubleResults() {
	for distance := 1; distance < s.Size(); distance *= 2 {
		send, recv := s.doublingStep(distance)
		s.stage(send, recv)
	}
}

// doublingStep returns the moves of a member that has as many results as the distance. If the size
// is a power of two, the members exchange them in pairs, and no span wraps around. Otherwise this is
// Bruck's all-gather. Both use the connections that Join has made.
func (s *schedule) doublingStep(distance int) (send, recv move) {
	if s.Size()&(s.Size()-1) == 0 {
		partner := s.Me ^ distance
		return move{sendResults, partner, span{s.Me &^ (distance - 1), distance}},
			move{recvResults, partner, span{partner &^ (distance - 1), distance}}
	}
	count := min(distance, s.Size()-distance)
	return move{sendResults, s.Me - distance, span{s.Me, count}},
		move{recvResults, s.Me + distance, span{s.Wrap(s.Me + distance), count}}
}
