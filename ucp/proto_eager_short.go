package ucp

import (
	"errors"

	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// eagerShort sends the message as one short frame, which the transport keeps
// beside its header. One frame; two copies, one after the other.
type eagerShort struct{}

func (eagerShort) name() string { return "eager_short" }

var errNeedsHostSource = errors.New("it sends from contiguous host memory only")

func (eagerShort) price(p *path, t transfer) ([]plan, error) {
	if t.send.Type != memtype.Host || t.send.Scattered {
		return nil, errNeedsHostSource
	}
	attrs := p.messageLane.attrs
	c := costOf(attrs.Message)
	return []plan{{cost: cost{c.fixed, 2 * c.perByte}, limit: attrs.MaxShort}}, nil
}

func (eagerShort) start(r *request) bool {
	if len(r.header) > 0 {
		return eagerCopy{}.start(r) // which joins the two
	}
	if !r.e.messenger.Send(r.wholeFrame(), r.buffer.Bytes()) {
		return false
	}
	r.sentWhole()
	return true
}

func (r *request) wholeFrame() uct.Header {
	arg := r.guard << 1
	if r.sync {
		arg |= 1
	}
	return r.firstFrame(frameWhole, arg)
}

func (r *request) sentWhole() {
	r.e.begun(r, len(r.header)+r.buffer.Len())
	if r.sync {
		r.e.track(r)
	} else {
		r.finish(nil) // an earlier try may have prepared a rendezvous
	}
}

func (e *Endpoint) onWhole(s space, h uct.Header, payload []byte) {
	charge := chargeFor(len(payload))
	if !e.admit(s, charge) {
		return
	}
	if s == spaceStream {
		e.byteStream().onFrame(h, payload)
		return
	}
	r := e.findReceive(s, Tag(h.Key))
	sync, guard := h.Arg&1 != 0, h.Arg>>1
	switch {
	case guard != 0 && !e.vouchesFor(guard):
		if sync { // it is dropped, as it would tell of a put that did not land
			e.sendRefusal(e.arrived)
		}
	case r == nil || r.op == opProbe || r.awaitsStream || !e.deliverWhole(r, h, payload, sync):
		if m, payload := e.newInbound(s, h.Key, payload, charge); m != nil {
			m.travel.protocol, m.sync = protocolOf(h), sync
			m.hold(payload)
			m.arrive()
		}
		return
	}
	e.repay(s, charge)
}

// deliverWhole ends r, and reports whether its buffer took the message.
func (e *Endpoint) deliverWhole(r *request, h uct.Header, payload []byte, sync bool) bool {
	r.link.Remove()
	r.e, r.status, r.travel.protocol = e, Status{Tag(h.Key), len(payload), e}, protocolOf(h)
	err := r.storeStart(payload)
	if err != nil {
		r.status = Status{}
	} else if sync {
		e.sendReceipt(e.arrived, travel{})
	}
	r.complete(err)
	return err == nil
}
