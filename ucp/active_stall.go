package ucp

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/uct"
)

// A handler runs one message at a time, so a call in it that waits for the message's
// sender holds up every other peer. Such a call pings the peer. If that stays silent, it is
// taken for stopped: its messages are not dispatched until it answers, and the call is
// cancelled as soon as another peer's message waits for the handler.

const (
	pingInterval = 25 * time.Millisecond
	// stoppedAfter is the silence after which a peer is taken for stopped. Intervals are
	// counted, and time is not, so that a pause of this process is not held against the peer.
	stoppedAfter = 300 * time.Millisecond
)

var errPeerStopped = fmt.Errorf("%w: the peer has been silent for %s, and other peers wait for this handler", context.DeadlineExceeded, stoppedAfter)

// peerLiveness is what an endpoint knows of whether its peer runs.
type peerLiveness struct {
	pinged   bool // a pong is awaited
	owesPong bool
	stopped  bool
	pongs    uint64
}

// inHandler reports whether a handler is running for a message of e's. It accepts nil.
func (e *Endpoint) inHandler() bool { return e != nil && e.rx.handling > 0 }

// awaitInHandler is await for a request on an endpoint for which a handler is running. It
// returns why h is to be cancelled, or nil if it has ended. It may let go of the lock.
func (w *Worker) awaitInHandler(ctx context.Context, h Request) error {
	e := h.r.e
	// Most calls end before it is worth finding out whether they are the handler's.
	if !e.liveness.stopped && w.awaitInterval(ctx, h) {
		return nil
	}
	d := w.callingDispatcher(e)
	if d == nil {
		return w.awaitContext(ctx, h)
	}
	silence := pingInterval
	for ctx.Err() == nil {
		if silence >= stoppedAfter {
			e.takeForStopped()
		}
		if e.liveness.stopped && w.anyPeer[classActive].unmatched.find(Tag(d.id), Exact) != nil {
			w.warnOnce("a call in a handler is cancelled, since its peer is silent and others wait", "peer", e, errPeerStopped)
			return errPeerStopped
		}
		e.ping()
		heard, outstanding := e.rx.lastArrivedID+e.life.steps+e.liveness.pongs, e.outstanding()
		if w.awaitInterval(ctx, h) {
			return nil
		}
		// On a slow link the ping waits behind our data. The host of a stopped peer takes
		// the ping itself, so a few bytes are no sign of life.
		const fewBytes = 1 << 10
		silence += pingInterval
		if e.rx.lastArrivedID+e.life.steps+e.liveness.pongs != heard || e.outstanding() < outstanding-fewBytes {
			silence = 0
		}
	}
	return contextError(ctx)
}

// awaitInterval reports whether h ended within pingInterval. It may let go of the lock.
func (w *Worker) awaitInterval(ctx context.Context, h Request) bool {
	ctx, cancel := context.WithTimeout(ctx, pingInterval)
	defer cancel()
	return w.await(ctx, h)
}

// callingDispatcher returns the dispatcher whose goroutine this is, if it is handling a
// message of e's. A call that another goroutine makes holds up no handler.
func (w *Worker) callingDispatcher(e *Endpoint) *dispatcher {
	goroutine := goroutineName()
	for _, d := range w.handlers {
		if d.serving == e && d.goroutine == goroutine {
			return d
		}
	}
	return nil
}

// goroutineName returns the start of this goroutine's stack trace, as in "goroutine 7".
func goroutineName() string {
	var trace [64]byte
	name, _, _ := bytes.Cut(trace[:runtime.Stack(trace[:], false)], []byte(" ["))
	return string(name)
}

func (e *Endpoint) ping() {
	if !e.liveness.pinged {
		e.liveness.pinged = true
		e.sendControl(uct.Header{Kind: frame.Ping}, nil)
	}
}

// sendPongIfOwed holds the pong back while frames queue, as repayIfDue does credit.
func (e *Endpoint) sendPongIfOwed() {
	if e.liveness.owesPong && len(e.tx.control) == 0 {
		e.liveness.owesPong = false
		e.sendControl(uct.Header{Kind: frame.Pong}, nil)
	}
}

func (e *Endpoint) onPong() {
	e.liveness.pinged = false
	e.liveness.pongs++
	e.resumeDispatch()
}

// takeForStopped hides e's active messages from the dispatchers.
func (e *Endpoint) takeForStopped() {
	if e.liveness.stopped || e.life.state >= stateFINSent {
		return
	}
	e.ping()
	e.liveness.stopped = true
	for m := range e.channels[classActive].unmatched.all.All() {
		m.inWorker.remove()
	}
}

// resumeDispatch undoes takeForStopped.
func (e *Endpoint) resumeDispatch() {
	if !e.liveness.stopped {
		return
	}
	e.liveness.stopped = false
	for m := range e.channels[classActive].unmatched.all.All() {
		if m.err == nil && !m.matchPosted() {
			e.w.lastArrival++
			m.arrival = e.w.lastArrival
			e.w.anyPeer[classActive].unmatched.add(&m.inWorker, m)
		}
	}
}
