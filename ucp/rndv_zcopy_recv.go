package ucp

import (
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// zcopyProtocol is how the get, put, split and mapped protocols run. They differ
// only in their plans: which side copies, and through which lane.
type zcopyProtocol struct{}

func (zcopyProtocol) accept(m *recvDesc, p *plan) bool {
	e, r := m.e, m.receive
	d := e.newZcopyTransfer(r)
	d.plan, d.length, d.chunk = p, r.length, chunkSize(r.length, p, m.rts.class.Type, r.buffer.Type())
	switch {
	case p.getLane != nil && !d.importSource(m):
		m.rts.noGet |= p.getLane.bit()
	case p.putLane != nil && !d.sendRTR(m):
		m.rts.noPut |= p.putLane.bit()
	default:
		r.zcopy = d
		if p.getLane != nil {
			d.enqueue()
		}
		return true
	}
	d.release()
	return false
}

func chunkSize(length int, p *plan, send, recv memtype.Type) int {
	const pageSize = 4 << 10
	size := min(p.chunk(send, recv), length)
	if p.getLane != nil && p.putLane != nil {
		chunks := 2 * divideUp(length, 2*size) // an even number, so that each side can do half
		size = divideUp(length, chunks*pageSize) * pageSize
	}
	return max(size, length/claim.MaxChunks+1)
}

func divideUp(n, by int) int { return (n + by - 1) / by }

func (d *zcopyTransfer) chunks() int { return divideUp(d.length, d.chunk) }

func (d *zcopyTransfer) importSource(m *recvDesc) bool {
	l := d.plan.getLane
	key := findKey(m.keys, l)
	if key == nil {
		return false // the sender has said why
	}
	if !l.guarded() {
		d.held = d.e.path.claims.Hold(m.rts.ticket)
	}
	if !d.stillExported(l) {
		return false
	}
	err := d.importBuffer(l, key, d.plan.protocol)
	if err != nil && d.stillExported(l) {
		d.e.laneFailed(l, err)
	}
	return err == nil
}

// sendRTR lends our buffer to the sender, with: chunk size, ticket, lane, key.
func (d *zcopyTransfer) sendRTR(m *recvDesc) bool {
	e, l := d.e, d.plan.putLane
	if !l.guarded() && !d.openClaim(d.chunks()) || !d.registrations.add(e, l, d.buffer.Sub(0, d.length), Write) {
		return false
	}
	e.tx.scratch = d.appendTicketAndKeys(wire.Writer(e.tx.scratch[:0]).Int(d.chunk))
	e.sendControl(uct.Header{Kind: frame.RTR, Flags: uint8(d.plan.protocol), Key: m.id, Arg: uint64(d.length)}, e.tx.scratch)
	return true
}

func (d *zcopyTransfer) nextToGet() (chunk int, ok bool) {
	switch {
	case d.plan.getLane == nil || d.failed != nil || !d.stillExported(d.plan.getLane):
		return 0, false
	case d.claim.Open():
		return d.claim.Take()
	}
	return d.takeNext()
}

// getsDone concludes the transfer, or waits for the sender's share, or falls
// back to another plan. A sender that has taken its buffer back may yet stream a
// copy of it; if not, its abort or its loss is on the way.
func (d *zcopyTransfer) getsDone() {
	m, putting := d.r.message, d.plan.putLane != nil
	takenBack := d.plan.getLane != nil && !d.stillExported(d.plan.getLane)
	getFailed := takenBack || d.failed != nil
	switch {
	case !getFailed && (!putting || d.putsCompleted()):
		m.completeWithATS()
	case putting && !d.receivedATP:
		if getFailed {
			d.claim.Revoke()
		}
	case !d.release():
		m.e.protocolError("it kept writing after it said that it had finished")
	default:
		switch {
		case takenBack:
			m.rts.noGet, m.rts.noPut = allLanes, allLanes
		case getFailed:
			m.e.laneFailed(d.plan.getLane, d.failed)
			m.rts.noGet |= d.plan.getLane.bit()
		default:
			m.rts.noPut |= d.plan.putLane.bit()
		}
		m.receive.zcopy = nil
		m.acceptRendezvous()
	}
}

func (d *zcopyTransfer) putsCompleted() bool {
	if d.claim.Open() {
		return d.claim.Copied()
	}
	return d.putAllChunks
}

func (m *recvDesc) onATP(h uct.Header) {
	if m.receive != nil && m.receive.zcopy != nil {
		d := m.receive.zcopy
		d.receivedATP, d.putAllChunks = true, h.Arg != 0
		d.enqueue() // the sender may have left a chunk for us
	}
}
