package ucp

import (
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/internal/pool/bufpool"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/uct"
)

// This is the sender's side of flow control. credit_grant.go has the receiver's.
//
// A receiver gives each space of an endpoint a window: room for unmatched messages. The
// sender spends credit on each message, and gets it back once the message is matched.
// Frames of other kinds need no credit, so the receiver can always drain its transport.
//
//	sender                       receiver
//	            <- credit        the first window, when the endpoint is installed
//	messages    ->
//	            <- credit        when a quarter of the window is matched
//	request     ->               the sender has too little credit
//	            <- credit        the answer: a larger window, or that the worker is at its bound
//	release     ->               the sender has not needed its window for a while

// credit is an amount of room for unmatched messages.
type credit struct{ messages, bytes int }

func (c credit) plus(d credit) credit  { return credit{c.messages + d.messages, c.bytes + d.bytes} }
func (c credit) minus(d credit) credit { return credit{c.messages - d.messages, c.bytes - d.bytes} }

func (c credit) atMost(d credit) credit {
	return credit{min(c.messages, d.messages), min(c.bytes, d.bytes)}
}

func (c credit) atLeast(d credit) credit {
	return credit{max(c.messages, d.messages), max(c.bytes, d.bytes)}
}

func (c credit) covers(d credit) bool { return c.messages >= d.messages && c.bytes >= d.bytes }

func (c *credit) add(bytes int) {
	c.messages++
	c.bytes += bytes
}

// chargeFor returns the bytes that keeping a payload takes.
func chargeFor(payload int) int {
	if payload <= 1 {
		return payload
	}
	return bufpool.Capacity(payload)
}

// Bits of a credit frame's Flags, below its space.
const (
	creditAnswers = 1 << iota // it is the first window, or answers a request
	creditLimited             // the window could not grow, since the worker is at its bound
)

// sendWindow is what a sender knows of its window in one space.
type sendWindow struct {
	credit   credit // what it may still spend
	window   credit // the size of the window, as last announced
	first    credit // the size of the first window
	answered bool   // no answer is awaited; the first window counts as one
	limited  bool   // the last answer had creditLimited
	backOff  bool   // it did so since the last idle check, so asking again has to wait
	used     bool   // a credit frame has come since the last idle check
	grown    bool   // the window may be larger than an idle sender keeps
	released bool   // since the last answer; a credit frame that crossed the release overstates the window

	stalledAt   time.Duration // when a send first found no credit, or 0
	stallLogged bool
}

// spend accounts for a message whose first frame has gone out.
func (o *outbox) spend(c *channel, payload int) {
	o.lastSentID++
	c.credit.messages--
	c.credit.bytes -= chargeFor(payload)
}

// requestCredit asks for what is lacking. The answer also returns all that is owed.
func (e *Endpoint) requestCredit(s msgClass, lacking credit) {
	e.channels[s].answered = false
	e.sendControl(uct.Header{Kind: frame.CreditRequest, Flags: flagsOf(s, 0), Key: uint64(lacking.messages), Arg: uint64(lacking.bytes)}, nil)
}

// awaitsCredit asks for a larger window if the peer may grant one. It reports whether
// an answer is on its way.
func (e *Endpoint) awaitsCredit(s msgClass, lacking credit) bool {
	c := &e.channels[s]
	atCap := lacking.messages > 0 && c.window.messages == e.tx.peerMaxWindow.messages || lacking.bytes > 0 && c.window.bytes == e.tx.peerMaxWindow.bytes
	if c.answered && !c.backOff && (!atCap || c.released) {
		e.requestCredit(s, lacking)
	}
	return !c.answered
}

// hasEagerCredit reports whether a payload may be sent before it is matched. A worker
// at its bound grants no bytes, and then does not keep empty messages either.
func (o *outbox) hasEagerCredit(c *channel, payload int) bool {
	return chargeFor(payload) <= c.credit.bytes && (c.window.bytes > 0 || o.peerMaxWindow.bytes == 0)
}

func (e *Endpoint) onCredit(s msgClass, h uct.Header, payload []byte) {
	c, in := &e.channels[s], wire.NewReader(payload)
	granted, window := credit{in.Int(), in.Int()}, credit{in.Int(), in.Int()}
	limit := windowCap(s, e.tx.peerMaxWindow)
	if in.Err() != nil || !limit.covers(window) || !limit.covers(c.credit.plus(granted)) {
		e.protocolError("it granted more credit than it has room for")
		return
	}
	c.credit, c.window = c.credit.plus(granted), window
	if c.first == (credit{}) {
		c.first = window
	}
	if h.Flags&creditAnswers != 0 {
		c.answered, c.limited = true, h.Flags&creditLimited != 0
		c.backOff, c.released = c.limited, false
	}
	if c.credit.messages > 0 {
		c.stalledAt = 0
	}
	c.used, c.grown = true, !c.idleWindow().covers(window)
	e.tx.confirmedID = max(e.tx.confirmedID, min(h.Key, e.tx.lastSentID))
	if c.backOff || c.grown {
		e.w.scheduleIdleWork()
	}
}

// idleWindow is what a sender keeps while it sends little.
func (c *sendWindow) idleWindow() credit {
	return c.first.atLeast(credit{minWindowMessages, minWindowBytes})
}

// checkIdleWindows runs a few times a second while it reports true. It lets a sender that
// was held back ask again, and gives a window that is not used back to the peer's worker.
func (e *Endpoint) checkIdleWindows() (again bool) {
	e.rx.silentChecks++
	if e.rx.lastArrivedID != e.rx.arrivedAtIdleCheck {
		e.rx.arrivedAtIdleCheck, e.rx.silentChecks = e.rx.lastArrivedID, 0
	}
	for s := range classCount {
		c := &e.channels[s]
		if c.backOff && !c.backlog.Empty() {
			e.activate()
		}
		// A write that waits for room in the transport has counted on its credit already.
		waiting := !c.backlog.Empty() || s == classStream && e.stream.writing()
		if c.grown && !c.used && c.answered && !waiting && !e.streamMayBeInFlight() {
			e.releaseCredit(s)
		}
		c.backOff, c.used = false, false
		again = again || c.grown
	}
	return again
}

// streamMayBeInFlight reports whether the kernel of a peer that has exited could still be
// sending its stream. A frame of ours would reset the TCP connection, and lose those bytes.
// One frame can take long on a slow link, so only a silence of WEFT_KEEPALIVE rules that out.
func (e *Endpoint) streamMayBeInFlight() bool {
	if e.sendQueue == nil || e.stream == nil || e.stream.readErr != nil {
		return false
	}
	return time.Duration(e.rx.silentChecks)*idleWorkInterval < e.w.settings.Keepalive
}

func (e *Endpoint) releaseCredit(s msgClass) {
	c := &e.channels[s]
	kept := c.credit.atMost(c.idleWindow())
	released := c.credit.minus(kept)
	c.credit, c.window = kept, kept
	c.grown, c.released = false, true
	e.sendControl(uct.Header{Kind: frame.CreditRelease, Flags: flagsOf(s, 0), Key: uint64(released.messages), Arg: uint64(released.bytes)}, nil)
}

// stallLoggedAfter tells a stall from a sender that is only ahead of its receiver.
const stallLoggedAfter = 200 * time.Millisecond

// noteStall is for a send that finds no credit.
func (e *Endpoint) noteStall(c *channel) {
	if c.stalledAt == 0 {
		c.stalledAt = now()
		e.w.scheduleIdleWork()
	}
}

// explainStalls logs, once, that sends have had no credit for a while. It reports
// whether it should look again.
func (e *Endpoint) explainStalls(t time.Duration) (again bool) {
	for s := range classStream { // for a stream that is plain back-pressure
		switch c := &e.channels[s]; {
		case c.stalledAt == 0 || c.stallLogged:
		case t-c.stalledAt < stallLoggedAfter:
			again = true
		default:
			c.stallLogged = true
			e.w.log.Warn("weft: sends are stalled until the peer receives", "peer", e.peer.String(), "cause", e.tx.stallCause(c))
		}
	}
	return again
}

var (
	errNoCredit    = errors.New("the peer holds its " + settings.UnmatchedBytes + " of unmatched messages")
	errPeerAtBound = errors.New("unmatched messages have reached the bound of the peer's worker, " + settings.UnmatchedTotal)
	errNoAnswer    = errors.New("the peer has not answered a request for credit")
)

// stallCause says why c has no credit for a message.
func (o *outbox) stallCause(c *channel) error {
	switch {
	case c.window.messages == o.peerMaxWindow.messages:
		return fmt.Errorf("the peer holds %s unmatched, which is its %s", countOf(o.peerMaxWindow.messages, "message"), settings.UnmatchedMessages)
	case c.limited:
		return errPeerAtBound
	}
	return errNoAnswer
}

// noBytesCause says why c has no credit for a payload.
func (o *outbox) noBytesCause(c *channel) error {
	if c.window.bytes == o.peerMaxWindow.bytes {
		return errNoCredit
	}
	return errPeerAtBound
}
