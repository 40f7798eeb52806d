package ucp

import "github.com/weft/weft/uct"

// rndvPipeline has the sender stream data frames once the message is matched. It
// needs only messages, so it serves any memory and any peer. Three trips, and a fourth
// for a receipt where recv_cancel.go needs one.
type rndvPipeline struct{}

func (rndvPipeline) name() string { return "rndv_pipeline" }

func (rndvPipeline) price(p *path, t transfer) ([]plan, error) {
	c, err := p.zeroCopyStream(t)
	if err != nil {
		c = p.copiedStream(t)
	}
	return []plan{{cost: c.plus(p.frames(2)), limit: noLimit}}, nil
}

func (rndvPipeline) accept(m *inbound, _ *plan) bool {
	m.streamLength, m.pipelined, m.receiptAsked = m.receive.length, true, !m.mayRequeue()
	m.e.sendControl(uct.Header{Kind: frameStream, Flags: uint8(index(m.receiptAsked)), Key: m.id, Arg: uint64(m.streamLength)}, nil)
	return true
}

func (r *request) onStreamOrder(h uct.Header) {
	if !r.offered || r.awaitsStream || h.Arg == 0 || h.Arg > uint64(r.buffer.Len()) {
		r.e.violate("it asked for data that was not offered")
		return
	}
	r.offered, r.travel = false, travel{protocol: protoRndvPipeline}
	r.awaitsReceipt = h.Flags != 0
	r.e.startStreaming(r, int(h.Arg))
}
