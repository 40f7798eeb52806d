package ucp

import (
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/uct"
)

// This is the receiver's side of flow control. credit.go shows the frames, and
// credit_bound.go decides how large a window the worker can afford.

const (
	// minWindowMessages is granted even at the worker's bound, so that a sender can
	// offer messages to receives that are posted.
	minWindowMessages = 16
	// minWindowBytes is the smallest window that is worth granting.
	minWindowBytes = 4 << 10
	// minStreamWindow is granted to a stream whose reader waits, whatever the bounds.
	minStreamWindow = 64 << 10
	// windowGrowth is the factor by which a window that is in use grows.
	windowGrowth = 4
)

// windowCap returns the largest window in a space, for a worker with these settings.
func windowCap(s msgClass, room credit) credit {
	if s == classStream {
		return room.atLeast(credit{minWindowMessages, minStreamWindow})
	}
	return room
}

// creditAccount is the receiver's account of one window.
type creditAccount struct {
	granted  credit // the size of the window
	held     credit // by messages that are not matched
	owed     credit // for those that are, until the sender is told
	requeued credit // by messages that a cancelled receive gave back; they are outside the window

	requested bool   // the sender waits for an answer
	lacking   credit // what it asked for
	atBound   bool   // the worker could not afford the window that the last request called for
	// onRequestOnly is set for the stream. The writer sends nothing while it waits for an
	// answer, so no credit frame can reset its TCP connection after it has exited.
	onRequestOnly bool
	// heldAtRelease counts the segments that were held when the writer gave its window back.
	// Each leaves the window when it is read, since an idle writer would never ask for it.
	heldAtRelease int
}

// left returns what the sender may still spend.
func (l *creditAccount) left() credit { return l.granted.minus(l.held).minus(l.owed) }

// grantFirstWindows lets the peer of a new endpoint send.
func (e *Endpoint) grantFirstWindows() {
	e.channels[classStream].account.onRequestOnly = true
	first := e.w.firstWindow()
	e.w.corked = true
	for s := range classCount {
		e.sendCredit(s, first.atMost(windowCap(s, e.w.maxWindow())), creditAnswers)
	}
	e.w.uncork()
}

// admit charges the peer for a new message, and reports whether it had the credit.
func (e *Endpoint) admit(s msgClass, bytes int) bool {
	l := &e.channels[s].account
	if !l.left().covers(credit{1, bytes}) {
		e.protocolError("it sent more than its credit")
		return false
	}
	l.held.add(bytes)
	e.rx.lastArrivedID++
	if l.left().messages == 0 {
		e.sendCreditIfDue(s)
	}
	return true
}

// returnCredit frees the credit of a message that has been matched.
func (e *Endpoint) returnCredit(s msgClass, bytes int) {
	l := &e.channels[s].account
	l.held = l.held.minus(credit{1, bytes})
	switch {
	case e.life.state == stateDown:
		e.updateReservation()
	case l.heldAtRelease > 0:
		l.heldAtRelease--
		l.granted = l.granted.minus(credit{1, bytes})
		e.updateReservation()
	case l.deferCredit(bytes):
		e.sendCreditIfDue(s)
	}
}

// deferCredit adds a matched message to the debt, and reports whether that is due.
func (l *creditAccount) deferCredit(bytes int) bool {
	l.owed.add(bytes)
	return l.due() && (!l.onRequestOnly || l.requested)
}

// due has credit go back in large steps, or at once to a sender that has none.
func (l *creditAccount) due() bool {
	return 4*l.owed.messages > l.granted.messages || 4*l.owed.bytes > l.granted.bytes ||
		l.held.messages+l.owed.messages == l.granted.messages && l.owed.messages > 0
}

// sendCreditIfDue answers a request, or returns credit unasked.
func (e *Endpoint) sendCreditIfDue(s msgClass) {
	switch l := &e.channels[s].account; {
	case len(e.tx.control) > 0 || e.life.state >= stateFINSent:
		// Holding credit back while frames queue bounds that queue for a peer that never reads.
	case l.requested:
		e.answerRequest(s)
	case l.due() && !l.onRequestOnly:
		wanted := l.granted
		if 4*l.owed.messages > l.granted.messages {
			wanted.messages *= windowGrowth
		}
		if 4*l.owed.bytes > l.granted.bytes {
			wanted.bytes *= windowGrowth
		}
		if !e.w.hasSpareRoom() {
			wanted = l.granted
		}
		e.sendCredit(s, e.affordableWindow(s, wanted), 0)
	}
}

func (e *Endpoint) onCreditRequest(s msgClass, h uct.Header) {
	l, limit := &e.channels[s].account, windowCap(s, e.w.maxWindow())
	l.lacking = credit{int(min(h.Key, uint64(limit.messages))), int(min(h.Arg, uint64(limit.bytes)))}
	if s == classStream {
		l.heldAtRelease = 0
		e.byteStream().abortUncommitted()
	}
	l.requested = true
	e.sendCreditIfDue(s)
}

func (e *Endpoint) answerRequest(s msgClass) {
	l := &e.channels[s].account
	wanted := l.granted
	if l.lacking.messages > 0 {
		wanted.messages = max(windowGrowth*wanted.messages, wanted.messages+minWindowMessages)
	}
	if l.lacking.bytes > 0 {
		wanted.bytes = max(windowGrowth*wanted.bytes, wanted.bytes+l.lacking.bytes, minWindowBytes)
	}
	wanted = wanted.atMost(windowCap(s, e.w.maxWindow()))
	window, flags := e.affordableWindow(s, wanted), uint8(creditAnswers)
	l.atBound = !window.covers(wanted)
	if l.atBound && !window.minus(l.held).covers(l.lacking) {
		flags |= creditLimited
		e.warnAtBound()
	}
	if s == classStream {
		if e.stream.readerStarves() {
			window = window.atLeast(credit{minWindowMessages, minStreamWindow})
		}
		// The writer has no other way to send, so the answer waits until it is of use.
		free := window.minus(l.held)
		if 4*free.messages <= window.messages || 4*free.bytes <= window.bytes {
			if l.atBound {
				e.w.scheduleIdleWork() // for retryStreamRequest
			}
			return
		}
		e.stream.answeredAt = e.stream.exchanged()
	}
	l.requested = false
	e.sendCredit(s, window, flags)
}

// retryStreamRequest answers a writer that waits at the worker's bound, if other endpoints
// have made room. If they have not, answerRequest schedules the next try.
func (e *Endpoint) retryStreamRequest() {
	l := &e.channels[classStream].account
	if l.requested && l.atBound {
		e.sendCreditIfDue(classStream)
	}
}

// sendCredit returns what is owed, and changes the window. That can shrink by what is
// owed at most, since the sender may have spent the rest.
func (e *Endpoint) sendCredit(s msgClass, window credit, flags uint8) {
	l := &e.channels[s].account
	granted := l.owed.plus(window).minus(l.granted)
	l.granted, l.owed = window, credit{}
	e.updateReservation()
	e.tx.scratch = wire.Writer(e.tx.scratch[:0]).Int(granted.messages).Int(granted.bytes).Int(window.messages).Int(window.bytes)
	e.sendControl(uct.Header{Kind: frame.Credit, Flags: flagsOf(s, 0) | flags, Key: e.rx.lastArrivedID}, e.tx.scratch)
}

// onCreditRelease shrinks the window by what the sender gives back, and by what it is owed.
func (e *Endpoint) onCreditRelease(s msgClass, h uct.Header) {
	l := &e.channels[s].account
	released := credit{int(min(h.Key, wire.MaxInt)), int(min(h.Arg, wire.MaxInt))}
	if !l.left().covers(released) {
		e.protocolError("it released credit that it did not have")
		return
	}
	l.granted, l.owed = l.granted.minus(released).minus(l.owed), credit{}
	if l.onRequestOnly {
		l.heldAtRelease = l.held.messages
	}
	e.updateReservation()
}
