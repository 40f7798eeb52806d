package coll

import "math/bits"

// algorithm is one way to move a call's data. In the steps and bytes that each notes,
// N is the number of ranks, and n the bytes in a block.
type algorithm struct {
	name    string
	agrees  bool // its first step is the agreement
	ordered bool // it reduces in rank order
	// price returns the cost without that of the agreement, or never.
	price func(p *plan, w work) cost
	run   func(r *runner, k *call)
}

// algorithms has the order in which ties are settled. init fills it in, since
// algorithms choose others.
var algorithms []*algorithm

func init() {
	algorithms = []*algorithm{&oneShot, &twoShot, &doubling, &halving, &ring, &tree, &chain, &pairwise, &twoLevel}
}

func algorithmNamed(name string) *algorithm {
	for _, a := range algorithms {
		if a.name == name {
			return a
		}
	}
	return nil
}

// cost is in picoseconds. It is an integer so that every processor gets the same.
type cost int64

const (
	never       cost = 1 << 62
	nanosecond  cost = 1000
	microsecond      = 1000 * nanosecond
)

// link prices a way to reach a peer.
type link struct{ step, perByte cost }

var (
	onBoard        = link{300 * nanosecond, 50}
	onCrowdedBoard = link{10 * microsecond, 50}
	onHost         = link{2 * microsecond, 200}
	onNetwork      = link{15 * microsecond, 400}
)

func (l link) price(steps, bytes int) cost { return cost(steps)*l.step + cost(bytes)*l.perByte }

func (p *plan) boardLink() link {
	if p.crowded {
		return onCrowdedBoard
	}
	return onBoard
}

func (p *plan) messageLink() link {
	if p.oneBoard() {
		return link{max(onHost.step, p.boardLink().step), onHost.perByte}
	}
	return onNetwork
}

// work is what the price of a call depends on.
type work struct {
	*traits
	kind    collective
	ranks   int
	block   int // bytes
	whole   int // bytes in a reduction's input
	partial int // that, as partial results
}

func (k *call) work(ranks int) work {
	const beyond = 1 << 36 // above it, prices are in proportion, and could overflow
	w := work{traits: k.traits(), kind: k.kind, ranks: ranks, block: min(k.longest, beyond/ranks)}
	w.whole = w.block
	if w.deals {
		w.whole *= ranks
	}
	t := k.job().Type
	w.partial = w.whole / t.Size() * t.PartialSize()
	return w
}

// depth is ⌈log N⌉.
func (w work) depth() int { return bits.Len(uint(w.ranks - 1)) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

const tinyCall = 1 << 10 // bytes of all ranks together

// isTiny reports whether nothing can beat the one step that every call has to take.
func (p *plan) isTiny(k *call) bool {
	return (p.forced == nil || k.kind == barrier) && k.longest*p.ranks <= min(tinyCall, p.noteCapacity())
}

// choose returns the forced algorithm if it can serve the call, and else the cheapest.
func (p *plan) choose(k *call) *algorithm {
	if p.ranks == 1 || p.isTiny(k) {
		return &oneShot
	}
	w := k.work(p.ranks)
	best, lowest := &oneShot, never
	for _, a := range algorithms {
		switch price := a.price(p, w); {
		case price >= never || k.has(reproducible) && !a.ordered:
		case a == p.forced:
			return a
		case price < lowest:
			best, lowest = a, price
		}
	}
	return best
}

// noteCapacity is that of the exchange among all ranks.
func (p *plan) noteCapacity() int {
	if p.oneBoard() {
		return p.Note
	}
	return p.Inline
}
