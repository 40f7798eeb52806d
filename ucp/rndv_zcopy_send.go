package ucp

import (
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// exportForGet opens the buffer on every lane through which the peer could read it.
func (d *zcopyTransfer) exportForGet(class ucm.Class) {
	for l := range d.e.path.reaching(uct.Get|uct.Map, class) {
		if l.guarded() && d.worthRegistering(l, class) || !l.guarded() && (d.claim.Open() || d.openClaim(0)) {
			d.registrations.add(d.e, l, d.buffer, Read)
		}
	}
}

// worthRegistering reports whether the receiver might read through l, even if its
// own buffer costs nothing to register.
func (d *zcopyTransfer) worthRegistering(l *lane, class ucm.Class) bool {
	best := d.e.path.candidatesFor(transfer{send: class, recv: ucm.Class{Type: memtype.Host, Shared: true}}).cheapest(d.buffer.Len(), isRendezvous)
	return best.getLane == l || registrationCost(l, class) == cost{}
}

// onRTR starts writing into the receiver's buffer. Whatever comes of that, one
// pushed frame answers it.
func (r *request) onRTR(h uct.Header, payload []byte) {
	e, d, in := r.e, r.zcopy, wire.NewReader(payload)
	chunk, ticket, index, key := in.Int(), claim.Ticket(in.Uint64()), int(in.Byte()), in.Bytes()
	if in.Err() != nil || !r.sentRTS || d != nil && d.queued.Linked() || chunk == 0 || h.Arg > uint64(r.buffer.Len()) ||
		index >= len(e.path.lanes) || e.path.lanes[index].domain == nil || e.path.claims == nil && !e.path.lanes[index].guarded() {
		e.protocolError("it sent a malformed order to push")
		return
	}
	if d == nil { // a stream has swapped the buffer for a copy
		r.sendATP(false)
		return
	}
	d.length, d.chunk, d.next, d.lane = int(h.Arg), min(chunk, max(int(h.Arg), 1)), 0, e.path.lanes[index]
	if !d.lane.guarded() {
		d.held = e.path.claims.Hold(ticket)
	}
	if d.stillExported(d.lane) { // or else the receiver has finished alone, or given up
		d.failed = d.importBuffer(d.lane, key, protocolOf(h))
	}
	d.enqueue()
}

func (d *zcopyTransfer) nextToPut() (chunk int, ok bool) {
	switch {
	case d.failed != nil || d.remote == nil:
		return 0, false
	case d.lane.guarded():
		return d.takeNext()
	}
	chunk, d.inside = d.held.Enter()
	return chunk, d.inside
}

func (d *zcopyTransfer) putsDone() {
	if d.failed != nil && d.stillExported(d.lane) {
		d.e.laneFailed(d.lane, d.failed)
	}
	d.e.logRelease(d.close()) // the receiver may order another push, through another lane
	d.r.sendATP(d.failed == nil && d.next == d.chunks())
	d.failed = nil
}

func (r *request) sendATP(all bool) {
	r.e.sendControl(uct.Header{Kind: frame.ATP, Key: r.id, Arg: uint64(boolToInt(all))}, nil)
}
