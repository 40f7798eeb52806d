package host

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
	"github.com/weft/weft/ucm"
)

// Pairwise sends each block straight from its owner to the rank that needs it. In step s, the two
// ranks whose numbers add up to s modulo N exchange their blocks. It serves AllToAll, where it connects
// every rank to every other, and Gather and Scatter, where it connects the root to all.
//
// Steps: N. Bytes sent: n(N-1).
var Pairwise = Algorithm{
	Name: "pairwise", run: (*Backend).pairwise,
	cost: func(_ *step.Layout, w workload) cost {
		if w.kind != op.AllToAll && w.kind != op.Gather && w.kind != op.Scatter {
			return unsupported
		}
		l := w.link
		if w.cpus == w.ranks { // the latencies of the messages in flight overlap, but their time on the CPU does not
			l.perStep = max(min(l.perStep, unmeasuredNetwork.perStep), l.perStep/cost(min(w.ranks, maxInFlight)))
		}
		return l.cost(w.ranks-1, (w.ranks-1)*w.block)
	},
}

// maxInFlight bounds the unfinished sends, and the unfinished receives.
const maxInFlight = 8

func (h *Backend) pairwise(k *op.Call) {
	t := h.World
	size := h.Layout.DirectSegmentFor(k.Longest)
	for s := range t.Size() {
		peer := t.At(s - t.Me)
		if peer == t.Me {
			continue
		}
		var out, in ucm.Buffer
		if k.HasInput(t.Me) && k.HasOutput(peer) {
			out = k.Send.At(peer)
		}
		if k.HasInput(peer) && k.HasOutput(t.Me) {
			in = k.Recv.At(peer)
		}
		// A block that is in place is sent from a copy. Scattered blocks have no pointer, and may be in place.
		inPlace := k.Kind == op.AllToAll && out.Pointer() == in.Pointer()
		for off := 0; off < max(out.Len(), in.Len()) && h.OK(); off += size {
			segment := op.Piece(out, off, size)
			if inPlace {
				h.Flush()
				saved := h.scratch.input.get(h, segment.Len())
				h.load(saved, segment)
				segment = ucm.Bytes(saved)
			}
			h.PostRecv(peer, op.Piece(in, off, size))
			h.PostSend(peer, segment)
			h.WaitRecvs(maxInFlight)
			h.WaitSends(maxInFlight)
		}
	}
	if k.HasInput(t.Me) && k.HasOutput(t.Me) { // last, so that the network is busy meanwhile
		h.copyBlock(k.Recv.At(t.Me), k.Send.At(t.Me))
	}
}
