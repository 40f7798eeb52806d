package ucp

import (
	"errors"

	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// eagerShort sends the message as one short frame, which the transport keeps
// beside its header. One frame; two copies, one after the other.
type eagerShort struct{}

func (eagerShort) name() string { return "eager_short" }

var errNeedsHostSource = errors.New("it sends from contiguous host memory only")

func (eagerShort) estimate(p *path, t transfer) ([]plan, error) {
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
	if !r.e.messenger.Send(r.eagerOnlyFrame(), r.buffer.Bytes()) {
		return false
	}
	r.sentEagerOnly()
	return true
}

func (r *request) eagerOnlyFrame() uct.Header {
	arg := r.notifyCondition << 1
	if r.sync {
		arg |= 1
	}
	return r.firstFrame(frame.EagerOnly, arg)
}

func (r *request) sentEagerOnly() {
	r.e.markStarted(r, len(r.header)+r.buffer.Len())
	if r.sync {
		r.e.tx.track(r)
	} else {
		r.finish(nil) // an earlier try may have prepared a rendezvous
	}
}

func (e *Endpoint) onEagerOnly(s msgClass, h uct.Header, payload []byte) {
	charge := chargeFor(len(payload))
	if !e.admit(s, charge) {
		return
	}
	if s == classStream {
		e.byteStream().onFrame(h, payload)
		return
	}
	r := e.findReceive(s, Tag(h.Key))
	sync, condition := h.Arg&1 != 0, h.Arg>>1
	switch {
	case condition != 0 && !e.target.writesLanded(condition):
		if sync { // it is dropped, as it would tell of a put that did not land
			e.sendNACK(e.rx.lastArrivedID)
		}
	case r == nil || r.op == opProbe || r.awaitsStream || !e.deliverEagerOnly(r, h, payload, sync):
		if m, payload := e.newRecvDesc(s, h.Key, payload, charge); m != nil {
			m.packedRoute.protocol, m.sync = protocolOf(h), sync
			m.copyPayload(payload)
			m.arrive()
		}
		return
	}
	e.returnCredit(s, charge)
}

// deliverEagerOnly ends r, and reports whether its buffer took the message.
func (e *Endpoint) deliverEagerOnly(r *request, h uct.Header, payload []byte, sync bool) bool {
	r.link.Remove()
	r.e, r.status, r.packedRoute.protocol = e, Status{Tag(h.Key), len(payload), e}, protocolOf(h)
	err := r.storeStart(payload)
	if err != nil {
		r.status = Status{}
	} else if sync {
		e.sendATS(e.rx.lastArrivedID, packedRoute{})
	}
	r.complete(err)
	return err == nil
}
