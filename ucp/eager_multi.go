package ucp

import (
	"errors"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/uct"
)

// eagerMulti copies the message into several frames, so that the receiver copies
// one out while the sender fills the next. Two copies, at the same time.
type eagerMulti struct{}

func (eagerMulti) name() string { return "eager_multi" }

func (eagerMulti) estimate(p *path, t transfer) ([]plan, error) {
	return p.eagerFragments(t, p.copiedFragments(t))
}

func (eagerMulti) start(r *request) bool { return r.startEagerFirst() }

// memoryCopy is the price of a plain copy of host memory.
var memoryCopy = costOf(uct.Cost{Bandwidth: 20e9})

// copiedFragments is the price of data frames that the sender copies into.
func (p *path) copiedFragments(t transfer) cost {
	attrs := p.messageLane.attrs
	c := costOf(attrs.Message)
	c.fixed += float64(2*attrs.Message.Overhead) + minFragment*c.perByte // the receiver starts a fragment late
	if attrs.Abilities.Has(uct.ZeroCopy) {
		c = c.plus(memoryCopy) // its bandwidth is for sending without one
	}
	return c.plus(p.staging(t, attrs.MaxCopy))
}

// eagerFragments is the plan for data frames that do not wait for a match.
func (p *path) eagerFragments(t transfer, c cost) ([]plan, error) {
	if t.sync {
		return nil, errors.New("a synchronous send gains nothing by it")
	}
	// Some such messages arrive before their receive and are copied once more, and
	// a window of them has to fit in the peer's credit.
	const early, window = 0.08, 64
	c.perByte += early * memoryCopy.perByte
	return []plan{{cost: c, limit: p.peerBytes / window}}, nil
}

// startEagerFirst sends the begin frame, and as many data frames as there is room for. It
// reports whether all have gone; if not, r has to be at the front of its backlog.
func (r *request) startEagerFirst() bool {
	e, size := r.e, r.buffer.Len()
	if size == 0 {
		return eagerCopy{}.start(r)
	}
	if !e.sendFrame(r.firstFrame(frame.EagerFirst, uint64(size)), r.header) {
		return false
	}
	e.tx.spend(&e.channels[r.msgClass], size)
	r.phase, r.length = phaseStarted, size
	e.tx.track(r)
	return e.sendFragments(r)
}

// sendFragments sends the data frames of an eager send, and reports whether none is left.
func (e *Endpoint) sendFragments(r *request) bool {
	for h := r.handle(); !h.ended() && r.phase == phaseStarted && r.offset < r.length; {
		if !e.sendFragment(r) {
			return false
		}
	}
	return true
}

func (e *Endpoint) onEagerFirst(s msgClass, h uct.Header, payload []byte) {
	if h.Arg == 0 || h.Arg > wire.MaxInt || s == classStream {
		e.protocolError("it began a message of %d bytes", h.Arg)
		return
	}
	size := int(h.Arg)
	if !e.admit(s, chargeFor(size)) {
		return
	}
	if m, _ := e.newRecvDesc(s, h.Key, payload, chargeFor(size)); m != nil {
		m.packedRoute.protocol, m.size, m.expected = protocolOf(h), size, size
		e.rx.incomplete.Add(m.id, m)
		// A handler must not wait for the rest, since the sender may stop before that.
		m.assembling = s == classActive
		if !m.assembling {
			m.arrive()
		}
	}
}
