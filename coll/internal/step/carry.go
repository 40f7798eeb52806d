package step

import (
	"math/bits"

	"github.com/weft/weft/ucm"
)

// If every rank is a leader and their number is a power of two, a step is log N rounds in which pairs of ranks
// exchange one message. The partners are at the distances N/2, N/4 and so on. An algorithm that has the same
// partners can append its data to those messages, and so needs no step of its own before it:
//
//	| slots so far | carried data |
//
// A rank that has made another call takes the same rounds, and ignores the data. A rank that has seen a different
// signature takes the remaining rounds without data. So the step ends on all ranks, and leaves no message behind.

// CarryCapacity returns the most bytes that Carry takes. It is 0 if the steps have another pattern.
func (p *Layout) CarryCapacity() int {
	if p.AllShareMemory() || len(p.Groups) != p.Ranks || bits.OnesCount(uint(p.Ranks)) != 1 {
		return 0
	}
	// Before the last round, half of the receiver's room for slots is still free.
	return min(p.Ranks/2*p.Inline, p.Segment)
}

// Carry takes one round of a step without payloads. The caller takes all rounds in order, from 0, and must write no
// output before the last one has succeeded. Carry sends out to the partner, and returns the partner's data, which must
// have that length. The data is valid until the next round or step. It is nil if the call has failed.
func (r *Runner) Carry(round int, out ucm.Buffer, length int) []byte {
	if !r.OK() {
		return nil
	}
	x := r.All
	if round == 0 {
		r.Publish(x, 0)
		r.gatherGroup(x)
	}
	have := 1 << round
	carried := r.exchangeRound(x, have, out)
	r.WaitSends(0)
	for i := have; i < 2*have && r.OK(); i++ {
		if !x.header(x.groupAt(i)[0]).Equal(&r.header) {
			r.exchangeAmongLeaders(x, 2*have)
			r.Flush()
			r.compareSignatures(x)
		}
	}
	if r.OK() && len(carried) != length {
		r.failMalformed(x.groupAt(have)[0])
	}
	if !r.OK() {
		return nil
	}
	return carried
}
