package ucp

import (
	"errors"
	"syscall"
	"time"
)

// exitCheckInterval is how long a transport with a send queue may stay silent after the
// peer's process has exited. Mostly its connection ends sooner, unless a child of that
// process has inherited it.
const exitCheckInterval = 50 * time.Millisecond

// notifyExit is called when the peer's pidfd is ready.
func (e *Endpoint) notifyExit() {
	e.w.poller.Forget(e.path.pidfd)
	e.activate()
	if e.sendQueue == nil {
		e.life.peerExited = true
		return
	}
	e.awaitLastFrames(0)
}

// awaitLastFrames goes on reading what the peer's kernel still sends. A stream that has
// not ended waits longer, since its writer was told that those bytes would arrive.
func (e *Endpoint) awaitLastFrames(silence time.Duration) {
	heard := e.rx.lastArrivedID + e.life.steps
	time.AfterFunc(exitCheckInterval, func() {
		e.w.lock()
		defer e.w.unlock()
		switch streaming := e.stream != nil && e.stream.readErr == nil; {
		case e.life.state == stateDown:
		case e.rx.lastArrivedID+e.life.steps != heard:
			e.awaitLastFrames(0)
		case streaming && silence < e.w.settings.Keepalive:
			e.awaitLastFrames(silence + exitCheckInterval)
		default:
			e.life.peerExited = true
			e.activate()
		}
	})
}

// drainTransport reads what has arrived, before a frame that the peer has not asked for.
// If the peer has exited, that frame resets a TCP connection, and its kernel drops the rest.
func (e *Endpoint) drainTransport() {
	const maxFrames = 1024
	e.activate()
	for i := 0; i < maxFrames && e.sendQueue != nil && e.life.state != stateDown && e.progress(); i++ {
	}
}

// exchanged counts what has crossed an endpoint, in both directions.
type exchanged struct {
	known                     bool
	lastArrivedID, lastSentID uint64
	sentEnd                   bool
}

func (s *stream) exchanged() exchanged {
	return exchanged{true, s.e.rx.lastArrivedID, s.e.tx.lastSentID, s.sentEnd}
}

// resetByAnswer reports whether err only means that the writer exited before it had read
// our answer to its request for credit. All that it had written came before that request.
// It accepts nil.
func (s *stream) resetByAnswer(err error) bool {
	return s != nil && errors.Is(err, syscall.ECONNRESET) && s.answeredAt == s.exchanged()
}
