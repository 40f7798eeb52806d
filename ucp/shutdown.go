package ucp

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/weft/weft/uct"
)

// An endpoint closes when each side has sent a goodbye, its last frame, and has
// read the other's. A goodbye counts the messages that had arrived, so its reader
// knows which of its own did not.
type state uint8

const (
	stateOpen     state = iota
	stateDraining       // Shutdown waits for the transfers under way
	stateFINSent        // our goodbye is queued or sent; all else is ignored
	stateDown
)

type lifecycle struct {
	state        state
	closedHere   bool // the user has called Shutdown, Close or Abort
	peerDraining bool
	receivedFIN  bool
	peerExited   bool
	peerAborted  bool
	readToTheEnd bool  // the peer exited, and all that it had sent has arrived
	unreported   bool  // nobody asks for the result of closing
	sendErr      error // what sends fail with; nil while the endpoint is open
	recvErr      error // what receives fail with when no message is left
	unfinished   int   // sends that the closing failed, beyond those counted as unconfirmed
	result       error // of Shutdown
	done         chan struct{}
	refs         int // the endpoint itself and its direct copies, which keep the lanes open

	linger         *linger // nil until Close
	steps          uint64  // counts the pieces of transfers that have moved, to tell a slow peer from a stopped one
	arrivedAtClose uint64
}

// Done returns a channel that closes when the endpoint has ended, for any reason.
// Messages that had arrived from a closed or lost peer can still be received.
func (e *Endpoint) Done() <-chan struct{} { return e.done }

// Err returns nil while the endpoint is open, and then the reason that it is not:
// ErrPeerLost, or ErrClosed if either side closed it.
func (e *Endpoint) Err() error {
	e.w.lock()
	defer e.w.unlock()
	if e.sendErr == nil {
		return nil
	}
	return &OpError{Op: "endpoint", Peer: e.peer.String(), Err: e.sendErr}
}

// Shutdown delivers what was sent and closes the endpoint. The peer can receive
// all of it, and then gets io.EOF. Sends that wait to be matched are waited for.
// If ctx ends first, the endpoint is aborted. The error says how many messages
// may not have been delivered; every call returns the same one.
func (e *Endpoint) Shutdown(ctx context.Context) error {
	e.w.lock()
	defer e.w.unlock()
	e.beginShutdown()
	e.awaitShutdown(ctx)
	return e.result
}

// Close is Shutdown, which gives up when nothing has moved for the worker's linger time.
func (e *Endpoint) Close() error {
	e.w.lock()
	defer e.w.unlock()
	e.beginShutdown()
	e.startLinger()
	e.awaitShutdown(context.Background())
	return e.result
}

// closeInBackground is a Close that does not wait. It runs without the lock.
func (e *Endpoint) closeInBackground() {
	e.w.lock()
	defer e.w.unlock()
	e.unreported = true
	e.beginShutdown()
	e.startLinger()
}

// awaitShutdown returns when the endpoint is down. It may let go of the lock.
func (e *Endpoint) awaitShutdown(ctx context.Context) {
	w := e.w
	if e.state != stateDown {
		w.sleepers++
		w.handOffProgress()
		w.unlock()
		select {
		case <-e.done:
		case <-ctx.Done():
		}
		w.lock()
		w.dropSleeper()
	}
	if e.state != stateDown {
		e.terminate(contextError(ctx))
	}
}

// Abort closes the endpoint at once. Its operations fail with ErrClosed, and the
// peer's with ErrPeerLost.
func (e *Endpoint) Abort() error {
	e.w.lock()
	defer e.w.unlock()
	e.closedHere = true
	if e.state != stateDown {
		e.terminate(errEndpointClosed)
	}
	e.dropUnmatched()
	return nil
}

func (e *Endpoint) beginShutdown() {
	e.closedHere = true
	if e.state == stateDown {
		e.dropUnmatched()
	}
	if e.state == stateOpen {
		e.state, e.sendErr, e.arrivedAtClose = stateDraining, errEndpointClosed, e.lastArrivedID
		e.unpair()
		e.advanceShutdown()
		if e.state == stateDraining {
			e.sendControl(uct.Header{Kind: frameDraining}, nil)
		}
	}
	e.refuseWaiting()
}

func (e *Endpoint) onDraining() {
	e.peerDraining = true
	e.refuseWaiting()
}

// refuses reports whether a sender would wait in vain for m to be matched: nothing
// can be received any more, or each side is waiting for the other to go first.
func (e *Endpoint) refuses(m *recvDesc) bool {
	return (m.rendezvous || m.sync) && e.state == stateDraining && (e.w.closed || e.peerDraining)
}

func (e *Endpoint) refuseWaiting() {
	for s := range e.channels {
		for m := range e.channels[s].unmatched.all.All() {
			if m.err == nil && e.refuses(m) {
				m.refuse()
			}
		}
	}
}

func (m *recvDesc) refuse() {
	m.e.sendNACK(m.id)
	m.sync = false
	m.fail(errEndpointClosed)
}

func (e *Endpoint) canAdvanceShutdown() bool {
	switch e.state {
	case stateDraining:
		return !e.hasBacklog() && e.sends.Empty() && e.receiving == 0 && e.accesses == 0 && !e.stream.writing()
	case stateFINSent:
		return e.receivedFIN && !e.hasPending
	default:
		return false
	}
}

// advanceShutdown must not be called from within Poll, as it may close the lanes.
func (e *Endpoint) advanceShutdown() bool {
	switch {
	case !e.canAdvanceShutdown():
		return false
	case e.state == stateDraining:
		e.sendFIN(errEndpointClosed, errEndpointClosed)
	default:
		e.terminate(errPeerClosed)
	}
	return true
}

func (e *Endpoint) onFIN(h uct.Header) {
	e.receivedFIN, e.confirmedID = true, min(h.Key, e.lastSentID)
	if e.state != stateFINSent {
		e.sendFIN(errPeerClosed, io.EOF)
	}
}

func (e *Endpoint) sendFIN(sendErr, recvErr error) {
	e.endOperations(sendErr, recvErr)
	e.sendControl(uct.Header{Kind: frameFIN, Key: e.lastArrivedID}, nil)
	e.state = stateFINSent
}

// endOperations fails all that is under way, and all that will be asked.
func (e *Endpoint) endOperations(sendErr, recvErr error) {
	e.sendErr, e.recvErr = sendErr, recvErr
	e.unfinished += e.accesses
	e.endAccesses(sendErr)
	e.endAttachments()
	if e.stream != nil {
		e.unfinished += e.stream.failWrites(sendErr)
	}
	for s := range e.channels {
		for r := e.channels[s].backlog.Front(); r != nil; r = e.channels[s].backlog.Front() {
			if r.phase == phaseQueued {
				e.unfinished++
			}
			r.finish(sendErr)
		}
	}
	for r := range e.sends.All() {
		if r.id <= e.confirmedID {
			e.unfinished++
		}
		r.finish(sendErr)
	}
	for m := range e.incomplete.All() {
		m.fail(sendErr)
	}
	e.endStaging()
	e.channels[classTag].posted.fail(recvErr)
	if e.stream != nil {
		e.stream.abortUncommitted()
		e.stream.advance(false)
	}
	e.resumeDispatch()
	e.unpair()
}

// terminate ends the endpoint, for the given reason unless it was closing in order.
// It must not be called from within Poll.
func (e *Endpoint) terminate(cause error) {
	if e.state != stateFINSent {
		err := cause
		if e.closedHere && !errors.Is(cause, ErrPeerLost) {
			err = errEndpointClosed
		}
		e.endOperations(err, err)
		e.sendReset()
	}
	if e.receivedFIN {
		cause = errPeerClosed
	}
	if n := e.unfinished + int(e.lastSentID-e.confirmedID); n > 0 && !e.unreported {
		e.result = &OpError{Op: "close", Peer: e.peer.String(), Err: fmt.Errorf("%s may not have been delivered: %w", countOf(n, "message"), cause)}
	}
	e.w.log.Debug("weft: endpoint ended", "peer", e.peer.String(), "cause", cause)

	if e.slot >= 0 {
		e.leaveActive()
	}
	e.state, e.control = stateDown, nil
	e.w.poller.Forget(e.messenger.FD())
	e.w.poller.Forget(e.pidfd)
	e.countInlineRecv()
	delete(e.w.endpoints, e)
	if e.linger != nil {
		e.linger.timer.Stop()
	}
	if e.closedHere {
		e.dropUnmatched()
	}
	e.updateReservation()
	close(e.done)
	e.w.wokeGoroutine = true
	e.release()
}

// sendReset lets the peer tell an abort from an exit, if the transport has room for that.
func (e *Endpoint) sendReset() {
	if e.closedHere || e.protocolErr != nil {
		e.messenger.Send(uct.Header{Kind: frameReset}, nil)
		e.messenger.Flush()
	}
}

func countOf(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// dropUnmatched ends receiving, once the user has closed the endpoint.
func (e *Endpoint) dropUnmatched() {
	e.sendErr, e.recvErr = errEndpointClosed, errEndpointClosed
	for s := range e.channels {
		e.channels[s].dropUnmatched()
	}
	if e.stream != nil {
		e.stream.stopReading()
	}
}

// release closes the lanes with the last hold.
func (e *Endpoint) release() {
	e.refs--
	if e.refs > 0 {
		return
	}
	e.logRelease(errors.Join(e.closeLanes(), e.w.release()))
}
