package ucp

import (
	"cmp"

	"github.com/weft/weft/internal/pool/bufpool"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// Data frames carry the multi-frame eager protocols and the pipelined rendezvous.

// minFragment trades the cost of a frame against how soon the peer starts copying.
const minFragment = 8 << 10

// startPipeline queues the first length bytes of r for data frames.
func (o *outbox) startPipeline(r *request, length int) {
	r.length = length
	o.pipelines.Push(&r.link, r)
	o.hasPending = true
}

// progressPipeline sends a turn's worth of the oldest stream, and reports whether any went out.
func (e *Endpoint) progressPipeline() (moved bool) {
	r := e.tx.pipelines.Front()
	if r == nil {
		return false
	}
	for end := r.offset + bytesPerBatch; e.tx.pipelines.Front() == r && r.offset < end && e.sendFragment(r); {
		moved = true
	}
	return moved
}

// sendFragment sends r's next data frame, and reports whether there was room.
func (e *Endpoint) sendFragment(r *request) bool {
	h := uct.Header{Kind: frame.Data, Key: r.id, Arg: uint64(r.offset)}
	left, zcopyFrom := r.length-r.offset, 1
	if r.packedRoute.protocol == protoEagerMulti {
		zcopyFrom = noLimit
	}
	n, err := e.sendData(r, h, r.buffer.Sub(r.offset, left), zcopyFrom)
	r.offset += n
	if r.packedRoute.protocol == protoRndvPipeline && e.tx.lastSentID != r.id {
		r.awaitsATS = true // a later message has overtaken it, which the receiver sees too
	}
	switch {
	case err != nil:
		r.cancel(err)
	case n < left:
	case e.tx.zcopySender == r || r.awaitsATS:
		r.link.Remove() // flush or the receipt finishes it
	default:
		r.finish(nil)
	}
	return n > 0 || err != nil
}

// sendData sends the start of b, which is at r.offset, in one frame, and returns its length: 0 if there is
// no room. From borrowFrom bytes on, the transport may borrow it on r's account.
func (e *Endpoint) sendData(r *request, h uct.Header, b ucm.Buffer, zcopyFrom int) (int, error) {
	attrs := &e.path.messageLane.attrs
	if e.tx.zcopySender != nil {
		return 0, nil
	}
	if r.usesBounce() {
		var err error
		if b, err = r.readAhead(b.Len()); err != nil {
			return 0, err
		}
	}
	if err := r.streamHold.releasedEarly(); err != nil {
		return 0, err
	}
	if b.Len() >= zcopyFrom && attrs.Abilities.Has(uct.ZeroCopy) {
		if loan := inPlace(b.Sub(0, min(b.Len(), attrs.MaxZeroCopy))); loan.Len() > 0 {
			if !e.sendZcopy(r, h, loan) {
				return 0, nil
			}
			e.tx.zcopySender = r
			r.noteSent()
			return loan.Len(), nil
		}
	}

	n := min(b.Len(), attrs.MaxCopy)
	if b.Type() == memtype.Host {
		n = min(n, max(r.length/4&^(minFragment-1), minFragment))
	}
	room := e.messenger.Reserve(n)
	if room == nil {
		return 0, nil
	}
	if err := cmp.Or(e.w.load(room, b, 0), r.streamHold.releasedEarly()); err != nil {
		return 0, err
	}
	e.messenger.Commit(h)
	r.noteSent()
	return n, nil
}

// noteSent counts a frame of r's as progress. The peer can ask for answers without end, so
// those do not count.
func (r *request) noteSent() {
	if r.op != opRMAReply {
		r.e.life.steps++
	}
}

// inPlace returns b if a transport should use it as it is, and else an empty buffer.
// A kernel takes longer over a small piece than copying it does.
func inPlace(b ucm.Buffer) ucm.Buffer {
	const sample, minPiece = 16 << 10, 1 << 10
	if b.Type() != memtype.Host {
		return ucm.Buffer{}
	}
	if !b.Contiguous() {
		start, pieces := b.Sub(0, min(b.Len(), sample)), 0
		for range start.Pieces() {
			pieces++
			if pieces > start.Len()/minPiece+1 {
				return ucm.Buffer{}
			}
		}
	}
	return b
}

// expects reports whether the next n bytes of m are due at offset.
func (m *recvDesc) expects(offset uint64, n int) bool {
	return offset == uint64(m.received) && n > 0 && n <= m.expected-m.received
}

func (m *recvDesc) onData(h uct.Header, piece []byte) {
	if !m.expects(h.Arg, len(piece)) {
		m.e.protocolError("it sent data that was not due")
		return
	}
	if !m.landsInReceive() {
		copy(m.payloadBuffer()[m.received:], piece)
	} else if err := m.receive.store(m.received, piece); err != nil {
		e, id := m.e, m.id
		m.receive.cancel(err)
		if e.rx.incomplete.Find(id) != nil { // it was requeued
			m.onData(h, piece)
		}
		return
	}
	m.advance(len(piece))
}

// place returns where a piece can land without a copy, if anywhere.
func (m *recvDesc) place(h uct.Header, n int) ucm.Buffer {
	switch {
	case !m.expects(h.Arg, n):
		return ucm.Buffer{}
	case !m.landsInReceive():
		return ucm.Bytes(m.payloadBuffer()[m.received:][:n])
	}
	return m.receive.place(m.received, n)
}

// payloadBuffer returns the memory that holds an eager payload until it is matched.
func (m *recvDesc) payloadBuffer() []byte {
	if m.payload == nil {
		m.payload = bufpool.Get(m.size)
	}
	return m.payload.B
}

func (m *recvDesc) advance(n int) {
	m.e.life.noteReceived(m.id)
	m.received += n
	if m.received < m.expected {
		return
	}
	m.e.rx.incomplete.Remove(m.id)
	if m.senderAwaitsATS() {
		m.e.sendATS(m.id, packedRoute{})
	}
	m.pipelined = false
	switch {
	case m.assembling:
		m.assembling = false
		m.arrive()
	case m.landsInReceive():
		m.receive.finish(nil)
	}
}
