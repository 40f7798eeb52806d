package ucp

import (
	"github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// This is the receiving side of the path in eager_fast_send.go, with the same budget.

func (p protocolID) isEagerOnly() bool { return p == protoEagerShort || p == protoEagerCopy }

// inlineRecv is a receive that is in no queue. It exists only while its caller holds
// the lock, so it is younger than every posted one.
type inlineRecv struct {
	msgClass       msgClass
	key, mask      uint64
	buffer         []byte // nil when nothing is awaited
	hasPostedRecvs bool   // other receives are posted
	protocol       protocolID
	uncounted      bool
	length         int // of the message that it took, or -1
}

// receiveInline takes a whole message that needs no receipt or guard, if it matches,
// fits, and has no older receive.
func (e *Endpoint) receiveInline(h uct.Header, payload []byte) {
	a := &e.rx.inlineRecv
	if a.msgClass != msgClassOf(h) || (a.key^h.Key)&a.mask != 0 || len(payload) > len(a.buffer) ||
		a.hasPostedRecvs && e.findReceive(a.msgClass, Tag(h.Key)) != nil {
		e.receivePosted(h, payload)
		return
	}
	a.key, a.protocol, a.length, a.uncounted = h.Key, protocolOf(h), len(payload), true
	e.rx.lastArrivedID++
	if e.channels[a.msgClass].account.deferCredit(chargeFor(len(payload))) || recording.Load() != nil {
		e.reportInline(h, len(payload))
	}
	copy(a.buffer, payload)
}

// receivePosted takes such a message if its receive is plain and has room.
func (e *Endpoint) receivePosted(h uct.Header, payload []byte) {
	if msgClassOf(h) != classTag || e.life.state == stateFINSent {
		e.receive(h, payload)
		return
	}
	own, shared := &e.channels[classTag].posted, &e.w.anyPeer[classTag].posted
	r := own.listed.Front()
	if r == nil || !r.matches(Tag(h.Key)) || len(own.tables) > 0 || !shared.empty() {
		r = e.findReceive(classTag, Tag(h.Key))
	}
	if r == nil || !r.fastPathOK || len(payload) > r.buffer.Len() {
		e.receive(h, payload)
		return
	}
	room := r.buffer.Bytes()
	r.link.Remove()
	r.buffer = ucm.Buffer{}
	r.completeInline(e, Tag(h.Key), len(payload))
	e.rx.expectsMore = !own.empty() || !shared.empty()
	e.rx.lastArrivedID++
	e.counts.eagerOnlyCount(opRecv, protocolOf(h)).add(1, uint64(len(payload)))
	if e.channels[classTag].account.deferCredit(chargeFor(len(payload))) || recording.Load() != nil {
		e.reportInline(h, len(payload))
	}
	copy(room, payload) // last, so that nothing has to be saved across the call
}

// countInlineRecv counts the last awaited message. That is put off until the next wait, so that
// it delays no reply, or until the counts are read or the endpoint ends.
func (e *Endpoint) countInlineRecv() {
	if a := &e.rx.inlineRecv; a.uncounted {
		a.uncounted = false
		e.counts.eagerOnlyCount(opRecv, a.protocol).add(1, uint64(a.length))
	}
}

// reportInline is what few messages need that are received as they come. Such a one is kept
// for no time, so its credit is owed at once.
func (e *Endpoint) reportInline(h uct.Header, n int) {
	if t := recording.Load(); t != nil {
		t.addEagerOnly(e, opRecv, protocolOf(h), h.Key, n)
	}
	e.sendCreditIfDue(msgClassOf(h))
}

// canPostDirectly reports whether a tagged receive has only to join the queue.
func (e *Endpoint) canPostDirectly() bool {
	return e.channels[classTag].unmatched.all.Empty() && e.slot >= 0 && e.life.recvErr == nil && !e.w.closed
}

// hasOlder reports whether a receive must look at something before the next frame.
// Chores can change that, since they read ahead on a stream.
func (e *Endpoint) hasOlder(s msgClass) bool {
	return !e.channels[s].unmatched.all.Empty() || s == classStream && !e.stream.idle()
}

// pollsPerRelax is how many polls take as long as fence.Relax.
const pollsPerRelax = 2

// recvNext is a whole receive, if e is all that the worker has to poll, and the
// next frame comes soon and is the message. It returns its key and length.
func (e *Endpoint) recvNext(s msgClass, key, mask uint64, buffer []byte) (uint64, int, bool) {
	w, a := e.w, &e.rx.inlineRecv
	if w.polling || e.slot != 0 || e.hasOlder(s) { // a caller that will not poll must not take the lease
		return 0, 0, false
	}
	// Chores come before the wait, when a reply cannot be here yet, and not within it.
	w.markCallerActive()
	if w.pollBudget <= 0 {
		e.usedSinceSweep = true
		w.housekeeping(now())
		if e.hasOlder(s) {
			return 0, 0, false
		}
	}
	w.coverSleepers() // now, since the lock is held to the end
	if len(w.active) != 1 || e.slot != 0 || !w.copying.Empty() || e.life.state != stateOpen ||
		e.tx.hasPending || e.protocolErr != nil || !e.rx.discards.empty() {
		return 0, 0, false
	}
	e.countInlineRecv()
	a.msgClass, a.key, a.mask, a.buffer, a.length = s, key, mask, buffer, -1
	a.hasPostedRecvs = !e.channels[s].posted.empty() || !w.anyPeer[s].posted.empty()
	var (
		moved bool
		err   error
	)
	for last := w.pollBudget - 2*w.pollsPerHousekeeping(); w.pollBudget > last && !w.mu.Wanted(); w.pollBudget -= pollsPerRelax {
		w.pollBudget--
		moved, err = e.messenger.Poll((*frameReceiver)(e))
		if moved || err != nil {
			break
		}
		fence.Relax()
	}
	a.buffer, e.usedSinceSweep = nil, true
	if err != nil {
		e.losePeer(err)
	}
	return a.key, a.length, a.length >= 0
}
