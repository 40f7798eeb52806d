package host

import (
	"cmp"
	"math/bits"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
)

// cost is a time in picoseconds. It is an integer, so that every processor computes the same.
type cost int64

const (
	unsupported cost = 1 << 62
	nanosecond  cost = 1000
	microsecond      = 1000 * nanosecond
)

// link is the cost model of one way to reach a peer, while all ranks use it.
type link struct{ perStep, perByte cost }

var (
	sharedMemory               = link{300 * nanosecond, 50}
	oversubscribedSharedMemory = link{10 * microsecond, 50}
	messagesInHost             = link{2 * microsecond, 200}
	unmeasuredNetwork          = link{15 * microsecond, 400}
)

func (l link) cost(steps, bytes int) cost { return l.perStep.times(steps) + l.perByte.times(bytes) }

// times multiplies, and stops at about 20 hours, so that sums of products cannot overflow.
func (c cost) times(n int) cost {
	const longest = 1 << 56
	if n > 0 && c > longest/cost(n) {
		return longest
	}
	return c * cost(n)
}

func shmLink(p *step.Layout) link {
	if p.Oversubscribed {
		return oversubscribedSharedMemory
	}
	return sharedMemory
}

// networkLink is the link of one rail.
func networkLink(p *step.Layout) link {
	if p.Network == (step.Link{}) {
		return unmeasuredNetwork
	}
	return link{cost(p.Network.Latency) * nanosecond, cost(p.Network.PicosecondsPerByte)}
}

// messageLink is the link between any two ranks.
func messageLink(p *step.Layout) link {
	if p.AllShareMemory() {
		return link{max(messagesInHost.perStep, shmLink(p).perStep), messagesInHost.perByte}
	}
	l := networkLink(p)
	if p.SharedMemory { // all ranks of a host share the bandwidth of its rails
		fewest, most := ranksPerHost(p.Hosts)
		l.perByte = l.perByte * cost(most) / cost(fewest)
	}
	return l
}

// workload is what the cost of a call depends on.
type workload struct {
	*op.Traits
	kind    op.Kind
	link    link // between the ranks
	ranks   int
	cpus    int // at most ranks: how many of them can run at once
	block   int // the bytes in a block
	input   int // the bytes in a rank's whole input
	partial int // the bytes in that input as partial results, which may have a wider type

	carryCapacity int // see step.Layout.CarryCapacity
}

func workloadOf(p *step.Layout, k *op.Call) workload {
	// Above this many bytes, all costs grow in proportion, and they could overflow.
	const maxBytes = 1 << 33
	ranks := p.Ranks
	w := workload{Traits: k.Traits(), kind: k.Kind, link: messageLink(p), ranks: ranks, cpus: cmp.Or(p.SharedCPUs, ranks), block: min(k.Longest, maxBytes/ranks)}
	w.carryCapacity = p.CarryCapacity()
	w.input = w.block
	if w.InputPerRank {
		w.input *= ranks
	}
	t := k.Job().Type
	w.partial = w.input / t.Size() * t.PartialSize()
	return w
}

// partlyIdle returns the time of an algorithm that leaves ranks idle, from the cost of its longest chain
// of messages and that of all its messages. The CPUs of idle ranks make the other ranks faster, and
// so does a link that carries data in one direction only.
func (w workload) partlyIdle(longestChain, all cost) cost {
	ranks := cost(w.ranks)
	return max(longestChain/ranks*cost(w.cpus), all/ranks) * 7 / 8
}

// isCarried reports whether the first step can carry messages of that many bytes.
func (w workload) isCarried(bytes int) bool { return bytes > 0 && bytes <= w.carryCapacity }

// ceilLog is ⌈log₂ N⌉.
func (w workload) ceilLog() int { return bits.Len(uint(w.ranks - 1)) }

// floorLog is ⌊log₂ N⌋.
func (w workload) floorLog() int { return bits.Len(uint(w.ranks)) - 1 }

// notPowerOfTwo is 1 if N is not a power of two, and 0 if it is.
func (w workload) notPowerOfTwo() int { return w.ceilLog() - w.floorLog() }

// rounds returns the number of rounds in a reduction that uses messages.
func (w workload) rounds(p *step.Layout) int { return max(op.CeilDiv(w.partial, p.Round), 1) }
