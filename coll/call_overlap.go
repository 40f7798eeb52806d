package coll

import (
	"errors"
	"fmt"

	"github.com/weft/weft/ucm"
)

var errOverlapInPart = errors.New("send and recv overlap in part: pass separate buffers, or ones that are exactly in place")

// checkOverlap makes sure that no byte of the output is in it twice, nor in the input, except
// for blocks that are exactly in place.
func (k *call) checkOverlap(rank int) error {
	switch {
	case k.kind == broadcast && rank == k.root: // it is only read
		return nil
	case !k.has(varying) && k.send.whole.Contiguous() && k.recv.whole.Contiguous():
		if k.send.at(rank).Pointer() != k.recv.at(rank).Pointer() && k.send.whole.Overlaps(k.recv.whole) {
			return errOverlapInPart
		}
		return nil
	}
	output := k.recv.joined()
	if err := output.CheckDisjoint(); err != nil {
		return fmt.Errorf("recv: %w: pass separate buffers", err)
	}
	if output.Overlaps(k.send.joined()) && output.Overlaps(k.separateInput(rank)) {
		return errOverlapInPart
	}
	return nil
}

func (b *blocks) joined() ucm.Buffer {
	if b.list == nil {
		return b.whole
	}
	return ucm.Vector(b.list...)
}

// separateInput returns the input without the blocks that are in place. It makes each of those
// the same value in send and recv, since that is how the algorithms recognize one.
func (k *call) separateInput(rank int) ucm.Buffer {
	send, recv := &k.send, &k.recv
	switch t := k.traits(); {
	case send.list != nil && recv.list != nil:
		var separate []ucm.Buffer
		for i, b := range send.list {
			if b.SameMemory(recv.list[i]) {
				send.list[i] = recv.list[i]
			} else {
				separate = append(separate, b)
			}
		}
		return ucm.Vector(separate...)
	case t.deals == t.collects && send.whole.SameMemory(recv.whole):
		send.whole = recv.whole
		return none
	case t.deals == t.collects || !send.at(rank).SameMemory(recv.at(rank)):
		return send.joined()
	case t.collects:
		send.whole = recv.at(rank)
		return none
	}
	recv.whole = send.at(rank)
	start := rank * send.size
	for _, b := range send.list[:min(rank, len(send.list))] {
		start += b.Len()
	}
	all, end := send.joined(), start+recv.whole.Len()
	return ucm.Vector(all.Sub(0, start), all.Sub(end, all.Len()-end))
}
