package ucp

import (
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// offer is what a sender says of a message that it keeps until the match:
//
//	class of memory, early, its working lanes, GPU, ticket, then (lane, key) to the end
type offer struct {
	class  ucm.Class
	early  bool    // the payload is not there until a ready frame says so
	gpu    gpuName // only for GPU memory
	ticket claim.Ticket
	// The lanes that are of no use for this message, or have failed it.
	noPull, noPush laneSet
	noStage        uint16 // a bit for each staged protocol that has failed it
}

func (p *path) copiesDirectly() bool { return p.claims != nil || p.guarded != 0 }

// startRendezvous offers r to the peer, with a key for each lane that can read it.
func (e *Endpoint) startRendezvous(r *request) bool {
	class := r.buffer.Class()
	if r.direct == nil && e.copiesDirectly() && r.buffer.Len() > 0 {
		r.direct = e.newDirect(r)
		r.direct.lendForReading(class)
	}
	payload := appendClass(wire.Writer(e.scratch[:0]).Fixed(r.header), class).Bool(r.awaitsStream).Uint64(uint64(e.workingLanes()))
	if d := r.direct; d != nil {
		if name := nameOf(d.gpu); class.Type != memtype.Host {
			payload = payload.Fixed(name[:])
		}
		payload = d.appendLoan(payload)
	}
	e.scratch = payload
	if !e.put(r.firstFrame(frameOffer, uint64(r.buffer.Len())), payload) {
		return false
	}
	r.offered = true
	e.begun(r, offeredPayload(r.space, r.buffer.Len()))
	e.track(r)
	return true
}

// offeredPayload returns how much of an offered message the receiver may keep before it
// is received. Only a stream's segments are fetched that early.
func offeredPayload(s space, size int) int {
	if s == spaceStream {
		return size
	}
	return 0
}

func (e *Endpoint) onOffer(s space, h uct.Header, payload []byte) {
	if s == spaceStream && (h.Arg == 0 || h.Arg > maxSegment) {
		e.violate("it sent a stream segment of %d bytes", h.Arg)
		return
	}
	charge := chargeFor(offeredPayload(s, int(h.Arg)))
	if !e.admit(s, charge) {
		return
	}
	m, payload := e.newInbound(s, h.Key, payload, charge)
	if m == nil {
		return
	}
	in := wire.NewReader(payload)
	class, sound := readClass(&in)
	m.rendezvous, m.size, m.offer = true, int(h.Arg), offer{class: class, early: in.Bool(), noPush: ^laneSet(in.Uint64())}
	if in.Err() != nil || !sound || h.Arg > wire.MaxInt || len(payload) > uct.MinCopy {
		e.violate("it sent a malformed offer")
		m.free()
		return
	}
	if s == spaceStream { // a cancelled write cannot wait for a put to cross a network
		m.offer.noPush |= e.guarded
	}
	if e.copiesDirectly() && in.More() {
		if class.Type != memtype.Host {
			m.offer.gpu = gpuName(in.Fixed(len(gpuName{})))
		}
		m.offer.ticket = claim.Ticket(in.Uint64())
		if e.claims != nil {
			e.claims.Hold(m.offer.ticket).Prefetch()
		}
		m.keys = append(m.keys, in.Rest()...)
	}
	e.incomplete.Add(m.id, m)
	if s == spaceStream {
		e.byteStream().onOffer(m)
	} else {
		m.arrive()
	}
}

func (m *inbound) allows(p *plan) bool {
	return isRendezvous(p) && p.pull.bit()&m.offer.noPull == 0 && p.push.bit()&m.offer.noPush == 0 &&
		m.offer.noStage&(1<<p.protocol) == 0
}

// acceptRendezvous starts the cheapest plan that works. The pipeline always does.
func (m *inbound) acceptRendezvous() {
	e, r := m.e, m.receive
	e.activate()
	t := transfer{send: m.offer.class, recv: r.buffer.Class()}
	if t.betweenGPUs() {
		e.electDriver()
		t.receiverDrives = e.drives
		t.apart = e.linkBetween(m.offer.gpu, nameOf(e.w.locate(r.buffer)))
	}
	if r.pullOnly && t.onHost() {
		m.offer.noPush |= ^e.guarded
	}
	if r.length == 0 {
		r.travel = travel{protocol: protoRndvPipeline}
		m.conclude()
		return
	}
	for {
		p := e.menu(t).cheapest(r.length, m.allows)
		r.travel = p.travel(t)
		if protocols[p.protocol].(rendezvousProtocol).accept(m, p) {
			return
		}
	}
}

// conclude ends a rendezvous whose sender waits to hear of it.
func (m *inbound) conclude() {
	m.e.sendReceipt(m.id, m.receive.travel)
	m.receive.finish(nil)
}
