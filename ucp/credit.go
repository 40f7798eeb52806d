package ucp

import (
	"fmt"
	"time"

	"github.com/weft/weft/internal/bufpool"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/uct"
)

// credit is an amount of room for unmatched messages. A sender spends it on each
// message, and the receiver gives it back once the message is matched. Frames of
// other kinds need none, so the receiver can always drain its transport.
type credit struct{ messages, bytes int }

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

// ledger is the receiver's account of the credit that it granted.
type ledger struct {
	granted credit
	held    credit // by messages that are not matched
	owed    credit // for those that are, until the sender is told
}

// left returns what the sender may still spend.
func (l *ledger) left() credit {
	return credit{l.granted.messages - l.held.messages - l.owed.messages, l.granted.bytes - l.held.bytes - l.owed.bytes}
}

// spend accounts for a message whose first frame has gone out.
func (e *Endpoint) spend(c *channel, payload int) {
	e.announced++
	c.credit.messages--
	c.credit.bytes -= chargeFor(payload)
}

// admit charges the peer for a new message, and reports whether it had the credit.
func (e *Endpoint) admit(s space, bytes int) bool {
	l := &e.channels[s].ledger
	l.held.add(bytes)
	left := l.left()
	if left.messages < 0 || left.bytes < 0 {
		e.violate("it sent more than its credit")
		return false
	}
	e.arrived++
	if left.messages == 0 {
		e.repayIfDue(s)
	}
	return true
}

// repay frees the credit of a message that has been matched.
func (e *Endpoint) repay(s space, bytes int) {
	l := &e.channels[s].ledger
	l.held = credit{l.held.messages - 1, l.held.bytes - bytes}
	if l.owe(bytes) {
		e.repayIfDue(s)
	}
}

// owe adds a matched message to the debt, and reports whether that is due.
func (l *ledger) owe(bytes int) bool {
	l.owed.add(bytes)
	return l.due()
}

// due has credit go back in large steps, or at once to a sender that has none.
func (l *ledger) due() bool {
	return 4*l.owed.messages > l.granted.messages || 4*l.owed.bytes > l.granted.bytes ||
		l.held.messages+l.owed.messages == l.granted.messages && l.owed.messages > 0
}

func (e *Endpoint) repayIfDue(s space) {
	l := &e.channels[s].ledger
	// Holding it back while frames queue bounds that queue for a peer that never reads.
	if !l.due() || len(e.control) > 0 {
		return
	}
	owed := l.owed
	l.owed = credit{}
	e.sendControl(uct.Header{Kind: frameCredit, Flags: flagsOf(s, 0), Key: uint64(owed.messages), Arg: uint64(owed.bytes)}, nil)
}

func (e *Endpoint) onCredit(s space, h uct.Header) {
	left := &e.channels[s].credit
	if h.Key > uint64(e.peerRoom.messages-left.messages) || h.Arg > uint64(e.peerRoom.bytes-left.bytes) {
		e.violate("it returned credit that was not spent")
		return
	}
	left.messages += int(h.Key)
	left.bytes += int(h.Arg)
	e.channels[s].stalledAt = 0
	e.repaid += h.Key
	e.confirmed = max(e.confirmed, e.repaid)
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
	for s := range spaceStream { // for a stream that is plain back-pressure
		switch c := &e.channels[s]; {
		case c.stalledAt == 0 || c.stallLogged:
		case t-c.stalledAt < stallLoggedAfter:
			again = true
		default:
			c.stallLogged = true
			e.w.log.Warn("weft: sends are stalled until the peer receives", "peer", e.peer.String(), "cause", e.stallCause())
		}
	}
	return again
}

func (e *Endpoint) stallCause() string {
	return fmt.Sprintf("the peer holds %s unmatched, which is its %s", countOf(e.peerRoom.messages, "message"), settings.UnmatchedMessages)
}
