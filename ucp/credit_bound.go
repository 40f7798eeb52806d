package ucp

import "github.com/weft/weft/internal/settings"

// A worker bounds the memory of all its unmatched messages by WEFT_UNMATCHED_TOTAL. It
// reserves each window when it grants it, so whatever a sender has credit for can be
// kept. An endpoint that has ended reserves what it still holds.

// unmatchedBound is a worker's account of that memory.
type unmatchedBound struct {
	reservedBytes int
	departed      map[*Endpoint]struct{} // that have ended, and hold messages
	boundLogged   bool
}

const (
	// recordSize is the memory of a message besides its payload and an active message's header.
	recordSize = 512
	// departedSize is the memory of an endpoint that has ended.
	departedSize = 16 << 10
)

// memoryFor returns the memory that messages with this credit may take.
func memoryFor(s msgClass, c credit) int {
	if s == classActive {
		return c.bytes + c.messages*(recordSize+MaxHeader)
	}
	return c.bytes + c.messages*recordSize
}

// windowMemory is memoryFor without the messages that every live endpoint is granted. Those
// count as part of the endpoint, as its ring does.
func windowMemory(s msgClass, window credit) int {
	window.messages = max(window.messages-minWindowMessages, 0)
	return memoryFor(s, window)
}

func (w *Worker) unreserved() int { return w.settings.UnmatchedTotal - w.bound.reservedBytes }

// hasSpareRoom reports whether a window may grow before its sender asks for that.
func (w *Worker) hasSpareRoom() bool { return w.bound.reservedBytes < w.settings.UnmatchedTotal/2 }

// firstWindow returns the window of a new endpoint. These are never taken back, so they
// get smaller with each endpoint, and together take at most a quarter of the bound.
func (w *Worker) firstWindow() credit {
	const shares, bytesPerMessage = 256, 1 << 10
	bytes := min(w.settings.UnmatchedTotal/4-w.bound.reservedBytes, 64<<20) / shares
	if bytes < minWindowBytes {
		bytes = 0
	}
	return credit{max(bytes/bytesPerMessage, minWindowMessages), bytes}
}

// affordableWindow returns the window nearest to wanted that is no larger than what then
// stays unreserved. So busy senders get equal shares, and leave room for one more.
func (e *Endpoint) affordableWindow(s msgClass, wanted credit) credit {
	l := &e.channels[s].account
	share := (e.w.unreserved() + windowMemory(s, l.granted)) / 2
	// The window cannot shrink by more than is owed.
	least := l.granted.minus(l.owed).atLeast(credit{minWindowMessages, 0}).atMost(windowCap(s, e.w.maxWindow()))
	window := wanted.atMost(windowCap(s, e.w.maxWindow())).atLeast(least)
	for window != least && windowMemory(s, window) > share {
		excess := window.minus(least)
		window = least.plus(credit{excess.messages * 3 / 4, excess.bytes * 3 / 4})
	}
	if window.bytes < minWindowBytes && window.bytes < wanted.bytes && windowMemory(s, wanted) > share {
		window.bytes = least.bytes
	}
	return window
}

// updateReservation follows each change of a window, and each change of what an endpoint
// holds once it has ended.
func (e *Endpoint) updateReservation() {
	w, memory := e.w, 0
	for s := range classCount {
		l := &e.channels[s].account
		memory += memoryFor(s, l.requeued)
		if e.life.state == stateDown {
			memory += memoryFor(s, l.held)
		} else {
			memory += windowMemory(s, l.granted)
		}
	}
	switch {
	case e.life.state != stateDown:
	case memory > 0:
		memory += departedSize + e.rx.failedMessages*recordSize
		if w.bound.departed == nil {
			w.bound.departed = map[*Endpoint]struct{}{}
		}
		w.bound.departed[e] = struct{}{}
	default:
		delete(w.bound.departed, e)
		e.unpair()
	}
	w.bound.reservedBytes += memory - e.rx.reserved
	e.rx.reserved = memory
}

// warnAtBound counts that e's sender is held back, and logs that once.
func (e *Endpoint) warnAtBound() {
	w := e.w
	w.counters.fellBack("credit", 1)
	if w.bound.boundLogged {
		return
	}
	w.bound.boundLogged = true
	w.log.Warn("weft: senders are held back, since unmatched messages have reached "+settings.UnmatchedTotal,
		"bound", w.settings.UnmatchedTotal, "peer", e.peer.String(), "departed_peers", len(w.bound.departed))
}
