package ucp

import (
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// A small message mostly finds nothing in its way, and then needs no request. The
// budget of this path, for each side: one lock, one call into the transport, and
// no allocation or channel operation. Over shared memory it has no system call.
// Anything unusual declines it, and takes the general path.

// eagerOnlyLimits says up to which sizes contiguous memory of the Go heap goes by
// eagerShort, and by either that or eagerCopy. They do not change.
type eagerOnlyLimits struct{ shortUpTo, copyUpTo int }

func (p *path) findEagerOnlyLimits() (l eagerOnlyLimits) {
	table := p.senderThresholds(ucm.Class{Type: memtype.Host}, false)
	goesBy := func(id protocolID) bool {
		return len(table) > 0 && table[0].plan != nil && table[0].plan.protocol == id
	}
	if goesBy(protoEagerShort) {
		l, table = eagerOnlyLimits{table[0].upTo, table[0].upTo}, table[1:]
	}
	if goesBy(protoEagerCopy) {
		l.copyUpTo = table[0].upTo
	}
	return l
}

// fitsEagerOnly reports whether sendWhole is the choice for size bytes, most of which are
// data. It needs no lock.
func (l *eagerOnlyLimits) fitsEagerOnly(data []byte, size int) bool {
	return size > 0 && size <= l.copyUpTo && (size <= lookUpSharedAbove || !isShared(data))
}

//go:noinline
func isShared(data []byte) bool { return ucm.Bytes(data).Class().Shared }

// sendEagerOnly is a whole send, if nothing makes it wait. It leaves the accounts until
// the frame is on its way.
func (e *Endpoint) sendEagerOnly(s msgClass, key uint64, payload []byte) bool {
	e.raceSync()
	c := &e.channels[s]
	if !c.backlog.Empty() || !e.maySend(c, len(payload)) {
		return false
	}
	var sent bool
	p := protoEagerShort
	if len(payload) <= e.limits.shortUpTo {
		sent = e.messenger.Send(uct.Header{Kind: frame.EagerOnly, Flags: flagsOf(s, p), Key: key}, payload)
	} else {
		p = protoEagerCopy
		sent = e.sendFrame(uct.Header{Kind: frame.EagerOnly, Flags: flagsOf(s, p), Key: key}, payload)
	}
	if !sent {
		return false
	}
	e.flushTransport()
	e.tx.spend(c, len(payload))
	e.counts.eagerOnlyCount(opSend, p).add(1, uint64(len(payload)))
	if t := recording.Load(); t != nil {
		t.addEagerOnly(e, opSend, p, key, len(payload))
	}
	e.activate()
	e.w.noteCall()
	return true
}

func (e *Endpoint) maySend(c *channel, size int) bool {
	return e.life.sendErr == nil && c.credit.messages > 0 && c.credit.bytes >= 2*size
}

// postDeclinedSend posts a send that sendWhole has declined.
func (e *Endpoint) postDeclinedSend(t Tag, payload []byte) Request {
	r := e.w.newRequest(opSend, e, t, ucm.Bytes(payload), nil)
	if len(payload) > e.limits.shortUpTo || !e.maySend(&e.channels[classTag], len(payload)) {
		return e.postSend(r, nil)
	}
	r.fastPathOK = true
	e.holdBack(r)
	e.w.noteCall()
	return r.handle()
}
