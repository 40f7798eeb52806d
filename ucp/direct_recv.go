package ucp

import (
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// directProtocol is how the get, put, split and mapped protocols run. They differ
// only in their plans: which side copies, and through which lane.
type directProtocol struct{}

func (directProtocol) accept(m *inbound, p *plan) bool {
	e, r := m.e, m.receive
	d := e.newDirect(r)
	d.plan, d.length, d.chunk = p, r.length, chunkSize(r.length, p, m.offer.class.Type, r.buffer.Type())
	switch {
	case p.pull != nil && !d.borrowSource(m):
		m.offer.noPull |= p.pull.bit()
	case p.push != nil && !d.orderPush(m):
		m.offer.noPush |= p.push.bit()
	default:
		r.direct = d
		if p.pull != nil {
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
	if p.pull != nil && p.push != nil {
		chunks := 2 * divideUp(length, 2*size) // an even number, so that each side can do half
		size = divideUp(length, chunks*pageSize) * pageSize
	}
	return max(size, length/claim.MaxChunks+1)
}

func divideUp(n, by int) int { return (n + by - 1) / by }

func (d *direct) chunks() int { return divideUp(d.length, d.chunk) }

func (d *direct) borrowSource(m *inbound) bool {
	l := d.plan.pull
	key := findKey(m.keys, l)
	if key == nil {
		return false // the sender has said why
	}
	if !l.guarded() {
		d.held = d.e.claims.Hold(m.offer.ticket)
	}
	if !d.stillLent(l) {
		return false
	}
	err := d.borrow(l, key, d.plan.protocol)
	if err != nil && d.stillLent(l) {
		d.e.laneFailed(l, err)
	}
	return err == nil
}

// orderPush lends our buffer to the sender, with: chunk size, ticket, lane, key.
func (d *direct) orderPush(m *inbound) bool {
	e, l := d.e, d.plan.push
	if !l.guarded() && !d.lend(d.chunks()) || !d.registrations.add(e, l, d.buffer.Sub(0, d.length), Write) {
		return false
	}
	e.scratch = d.appendLoan(wire.Writer(e.scratch[:0]).Int(d.chunk))
	e.sendControl(uct.Header{Kind: framePush, Flags: uint8(d.plan.protocol), Key: m.id, Arg: uint64(d.length)}, e.scratch)
	return true
}

func (d *direct) nextToPull() (chunk int, ok bool) {
	switch {
	case d.plan.pull == nil || d.failed != nil || !d.stillLent(d.plan.pull):
		return 0, false
	case d.claim.Open():
		return d.claim.Take()
	}
	return d.takeNext()
}

// donePulling concludes the transfer, or waits for the sender's share, or falls
// back to another plan. A sender that has taken its buffer back may yet stream a
// copy of it; if not, its abort or its loss is on the way.
func (d *direct) donePulling() {
	m, pushing := d.r.message, d.plan.push != nil
	takenBack := d.plan.pull != nil && !d.stillLent(d.plan.pull)
	pullFailed := takenBack || d.failed != nil
	switch {
	case !pullFailed && (!pushing || d.pushCopied()):
		m.conclude()
	case pushing && !d.pushed:
		if pullFailed {
			d.claim.Revoke()
		}
	case !d.release():
		m.e.violate("it kept writing after it said that it had finished")
	default:
		switch {
		case takenBack:
			m.offer.noPull, m.offer.noPush = allLanes, allLanes
		case pullFailed:
			m.e.laneFailed(d.plan.pull, d.failed)
			m.offer.noPull |= d.plan.pull.bit()
		default:
			m.offer.noPush |= d.plan.push.bit()
		}
		m.receive.direct = nil
		m.acceptRendezvous()
	}
}

func (d *direct) pushCopied() bool {
	if d.claim.Open() {
		return d.claim.Copied()
	}
	return d.pushedAll
}

func (m *inbound) onPushed(h uct.Header) {
	if m.receive != nil && m.receive.direct != nil {
		d := m.receive.direct
		d.pushed, d.pushedAll = true, h.Arg != 0
		d.enqueue() // the sender may have left a chunk for us
	}
}
