package ucp

import (
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// rtsInfo is what a sender says of a message that it keeps until the match:
//
//	class of memory, early, its working lanes, GPU, ticket, then (lane, key) to the end
type rtsInfo struct {
	class          ucm.Class
	waitsForStream bool    // the payload is not there until a ready frame says so
	gpu            gpuName // only for GPU memory
	ticket         claim.Ticket
	// The lanes that are of no use for this message, or have failed it.
	noGet, noPut laneSet
	noStage      uint16 // a bit for each staged protocol that has failed it
}

func (p *path) hasZcopyLanes() bool { return p.claims != nil || p.guarded != 0 }

// startRendezvous offers r to the peer, with a key for each lane that can read it.
func (e *Endpoint) startRendezvous(r *request) bool {
	class := r.buffer.Class()
	if r.zcopy == nil && e.path.hasZcopyLanes() && r.buffer.Len() > 0 {
		r.zcopy = e.newZcopyTransfer(r)
		r.zcopy.exportForGet(class)
	}
	payload := appendClass(wire.Writer(e.tx.scratch[:0]).Fixed(r.header), class).Bool(r.awaitsStream).Uint64(uint64(e.path.workingLanes()))
	if d := r.zcopy; d != nil {
		if name := nameOf(d.gpu); class.Type != memtype.Host {
			payload = payload.Fixed(name[:])
		}
		payload = d.appendTicketAndKeys(payload)
	}
	e.tx.scratch = payload
	if !e.sendFrame(r.firstFrame(frame.RTS, uint64(r.buffer.Len())), payload) {
		return false
	}
	r.sentRTS = true
	e.markStarted(r, rtsCharge(r.msgClass, r.buffer.Len()))
	e.tx.track(r)
	return true
}

// rtsCharge returns how much of an offered message the receiver may keep before it
// is received. Only a stream's segments are fetched that early.
func rtsCharge(s msgClass, size int) int {
	if s == classStream {
		return size
	}
	return 0
}

func (e *Endpoint) onRTS(s msgClass, h uct.Header, payload []byte) {
	if s == classStream && (h.Arg == 0 || h.Arg > maxSegment) {
		e.protocolError("it sent a stream segment of %d bytes", h.Arg)
		return
	}
	charge := chargeFor(rtsCharge(s, int(h.Arg)))
	if !e.admit(s, charge) {
		return
	}
	m, payload := e.newRecvDesc(s, h.Key, payload, charge)
	if m == nil {
		return
	}
	in := wire.NewReader(payload)
	class, sound := readClass(&in)
	m.rendezvous, m.size, m.rts = true, int(h.Arg), rtsInfo{class: class, waitsForStream: in.Bool(), noPut: ^laneSet(in.Uint64())}
	if in.Err() != nil || !sound || h.Arg > wire.MaxInt || len(payload) > uct.MinCopy {
		e.protocolError("it sent a malformed offer")
		m.free()
		return
	}
	if s == classStream { // a cancelled write cannot wait for a put to cross a network
		m.rts.noPut |= e.path.guarded
	}
	if e.path.hasZcopyLanes() && in.More() {
		if class.Type != memtype.Host {
			m.rts.gpu = gpuName(in.Fixed(len(gpuName{})))
		}
		m.rts.ticket = claim.Ticket(in.Uint64())
		if e.path.claims != nil {
			e.path.claims.Hold(m.rts.ticket).Prefetch()
		}
		m.keys = append(m.keys, in.Rest()...)
	}
	e.rx.incomplete.Add(m.id, m)
	if s == classStream {
		e.byteStream().onRTS(m)
	} else {
		m.arrive()
	}
}

func (m *recvDesc) allows(p *plan) bool {
	return isRendezvous(p) && p.getLane.bit()&m.rts.noGet == 0 && p.putLane.bit()&m.rts.noPut == 0 &&
		m.rts.noStage&(1<<p.protocol) == 0
}

// acceptRendezvous starts the cheapest plan that works. The pipeline always does.
func (m *recvDesc) acceptRendezvous() {
	e, r := m.e, m.receive
	e.activate()
	t := transfer{send: m.rts.class, recv: r.buffer.Class()}
	if t.betweenGPUs() {
		e.path.electCopyingSide()
		t.receiverCopies = e.path.issuesCopies
		t.peerGPU = e.path.linkBetween(m.rts.gpu, nameOf(e.w.transports.locate(r.buffer)))
	}
	if r.getOnly && t.onHost() {
		m.rts.noPut |= ^e.path.guarded
	}
	if r.length == 0 {
		r.packedRoute = packedRoute{protocol: protoRndvPipeline}
		m.completeWithATS()
		return
	}
	for {
		p := e.path.candidatesFor(t).cheapest(r.length, m.allows)
		r.packedRoute = p.packedRoute(t)
		if protocols[p.protocol].(rendezvousProtocol).accept(m, p) {
			return
		}
	}
}

// completeWithATS ends a rendezvous whose sender waits to hear of it.
func (m *recvDesc) completeWithATS() {
	m.e.sendATS(m.id, m.receive.packedRoute)
	m.receive.finish(nil)
}
