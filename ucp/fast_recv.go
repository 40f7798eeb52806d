package ucp

import (
	"github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// This is the receiving side of the path in fast_send.go, with the same budget.

func (p protocolID) isWhole() bool { return p == protoEagerShort || p == protoEagerCopy }

// awaited is a receive that is in no queue. It exists only while its caller holds
// the lock, so it is younger than every posted one.
type awaited struct {
	space     space
	key, mask uint64
	buffer    []byte // nil when nothing is awaited
	rivalled  bool   // other receives are posted
	protocol  protocolID
	uncounted bool
	length    int // of the message that it took, or -1
}

// receiveAwaited takes a whole message that needs no receipt or guard, if it matches,
// fits, and has no older receive.
func (e *Endpoint) receiveAwaited(h uct.Header, payload []byte) {
	a := &e.awaited
	if a.space != spaceOf(h) || (a.key^h.Key)&a.mask != 0 || len(payload) > len(a.buffer) ||
		a.rivalled && e.findReceive(a.space, Tag(h.Key)) != nil {
		e.receivePosted(h, payload)
		return
	}
	a.key, a.protocol, a.length, a.uncounted = h.Key, protocolOf(h), len(payload), true
	e.arrived++
	if e.channels[a.space].ledger.owe(chargeFor(len(payload))) || recording.Load() != nil {
		e.reportWhole(h, len(payload))
	}
	copy(a.buffer, payload)
}

// receivePosted takes such a message if its receive is plain and has room.
func (e *Endpoint) receivePosted(h uct.Header, payload []byte) {
	if spaceOf(h) != spaceTags || e.state == stateLeaving {
		e.receive(h, payload)
		return
	}
	own, shared := &e.channels[spaceTags].posted, &e.w.anyPeer[spaceTags].posted
	r := own.listed.Front()
	if r == nil || !r.matches(Tag(h.Key)) || len(own.tables) > 0 || !shared.empty() {
		r = e.findReceive(spaceTags, Tag(h.Key))
	}
	if r == nil || !r.plain || len(payload) > r.buffer.Len() {
		e.receive(h, payload)
		return
	}
	room := r.buffer.Bytes()
	r.link.Remove()
	r.buffer = ucm.Buffer{}
	r.endBare(e, Tag(h.Key), len(payload))
	e.expectsMore = !own.empty() || !shared.empty()
	e.arrived++
	e.wholeCount(opRecv, protocolOf(h)).add(1, uint64(len(payload)))
	if e.channels[spaceTags].ledger.owe(chargeFor(len(payload))) || recording.Load() != nil {
		e.reportWhole(h, len(payload))
	}
	copy(room, payload) // last, so that nothing has to be saved across the call
}

// countAwaited counts the last awaited message. That is put off until the next wait, so that
// it delays no reply, or until the counts are read or the endpoint ends.
func (e *Endpoint) countAwaited() {
	if a := &e.awaited; a.uncounted {
		a.uncounted = false
		e.wholeCount(opRecv, a.protocol).add(1, uint64(a.length))
	}
}

// reportWhole is what few messages need that are received as they come. Such a one is kept
// for no time, so its credit is owed at once.
func (e *Endpoint) reportWhole(h uct.Header, n int) {
	if t := recording.Load(); t != nil {
		t.addWhole(e, opRecv, protocolOf(h), h.Key, n)
	}
	e.repayIfDue(spaceOf(h))
}

// awaitsAnything reports whether a tagged receive has only to join the queue.
func (e *Endpoint) awaitsAnything() bool {
	return e.channels[spaceTags].unmatched.all.Empty() && e.slot >= 0 && e.recvErr == nil && !e.w.closed
}

// hasOlder reports whether a receive must look at something before the next frame.
// Chores can change that, since they read ahead on a stream.
func (e *Endpoint) hasOlder(s space) bool {
	return !e.channels[s].unmatched.all.Empty() || s == spaceStream && !e.stream.idle()
}

// pollsPerRelax is how many polls take as long as fence.Relax.
const pollsPerRelax = 2

// recvNext is a whole receive, if e is all that the worker has to poll, and the
// next frame comes soon and is the message. It returns its key and length.
func (e *Endpoint) recvNext(s space, key, mask uint64, buffer []byte) (uint64, int, bool) {
	w, a := e.w, &e.awaited
	if w.polling || e.slot != 0 || e.hasOlder(s) { // a caller that will not poll must not take the lease
		return 0, 0, false
	}
	// Chores come before the wait, when a reply cannot be here yet, and not within it.
	w.holdLease()
	if w.budget <= 0 {
		e.lively = true
		w.chores(now())
		if e.hasOlder(s) {
			return 0, 0, false
		}
	}
	w.leaveSleepers() // now, since the lock is held to the end
	if len(w.active) != 1 || e.slot != 0 || !w.copying.Empty() || e.state != stateOpen ||
		e.backedUp || e.violation != nil || !e.discards.empty() {
		return 0, 0, false
	}
	e.countAwaited()
	a.space, a.key, a.mask, a.buffer, a.length = s, key, mask, buffer, -1
	a.rivalled = !e.channels[s].posted.empty() || !w.anyPeer[s].posted.empty()
	var (
		moved bool
		err   error
	)
	for last := w.budget - 2*w.round(); w.budget > last && !w.mu.Wanted(); w.budget -= pollsPerRelax {
		w.budget--
		moved, err = e.messenger.Poll((*frameReceiver)(e))
		if moved || err != nil {
			break
		}
		fence.Relax()
	}
	a.buffer, e.lively = nil, true
	if err != nil {
		e.lose(err)
	}
	return a.key, a.length, a.length >= 0
}
