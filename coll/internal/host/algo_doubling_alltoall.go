package host

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucm"
)

// doublingAllToAll is Doubling for an AllToAll. The first step carries all of its data, so it serves only short calls.
//
// A rank holds N blocks in scratch memory. In each round, it exchanges those whose position differs from its own
// number in the round's bit. Before that round, this bit of a position belongs to the block's destination, and after
// it to the block's source.
func (h *Backend) doublingAllToAll(k *op.Call) {
	ranks, n := h.Size(), k.Longest
	blocks := h.scratch.partial.get(h, ranks*n)
	block := func(position int) []byte { return blocks[position*n:][:n] }
	for rank := range ranks {
		h.load(block(rank), k.Send.At(rank))
	}
	for round := 0; 1<<round < ranks; round++ {
		bit := ranks / 2 >> round
		isExchanged := func(position int) bool { return (position^h.Rank())&bit != 0 }
		out := h.scratch.incoming.get(h, 0)
		for position := range ranks {
			if isExchanged(position) {
				out = append(out, block(position)...)
			}
		}
		in := h.Carry(round, ucm.Bytes(out), len(out))
		for position := range ranks {
			if isExchanged(position) {
				copied := copy(block(position), in)
				in = in[copied:]
			}
		}
	}
	for rank := range ranks {
		h.store(k.Recv.At(rank), block(rank))
	}
}
