package ucp

import (
	"errors"
	"fmt"
	"time"
)

// bufferHold is memory of ours that somebody else may be in the middle of using.
type bufferHold interface {
	// release takes it back. It reports false while a copy is under way that it
	// cannot stop, and is then called again.
	release() bool
}

// bufferHold returns what keeps r's buffer beyond its end, or nil.
func (r *request) bufferHold() bufferHold {
	switch {
	case r.zcopy != nil:
		return r.zcopy
	case r.staged != nil:
		return r.staged
	}
	return nil
}

// finishWhenReleased completes r with result once l is released.
func (r *request) finishWhenReleased(l bufferHold, result error) {
	if l.release() {
		r.complete(result)
		if d, ok := l.(*zcopyTransfer); ok {
			d.recycle()
		}
		return
	}
	r.phase = phaseReleasing
	go r.w.awaitRelease(r, l, result)
}

// busyAfter is how long an operation waits for its buffer before it says BusyError.
const busyAfter = 500 * time.Millisecond

// awaitRelease keeps releasing l, and completes r, if not nil. It runs without the
// lock, and outlives the worker if it must: the memory may not be collected meanwhile.
func (w *Worker) awaitRelease(r *request, l bufferHold, result error) {
	released := make(chan struct{})
	defer close(released)
	for start, pause := now(), 50*time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		time.Sleep(pause)
		w.lock()
		free := l.release()
		switch {
		case r == nil:
		case free:
			r.complete(result)
		case now()-start >= busyAfter:
			r.complete(busyError(result, released))
			r = nil
		}
		w.unlock()
		if free {
			return
		}
	}
}

// endedBusyError is why an operation ended, and that its buffer is not free yet.
type endedBusyError struct {
	cause error
	busy  *BusyError
}

func (e *endedBusyError) Error() string   { return fmt.Sprintf("%v; %v", e.cause, e.busy) }
func (e *endedBusyError) Unwrap() []error { return []error{e.cause, e.busy} }

func busyError(cause error, released <-chan struct{}) error {
	if cause == nil {
		return &BusyError{released}
	}
	return &endedBusyError{cause, &BusyError{released}}
}

// withoutBusy returns err as it is for an operation with another buffer.
func withoutBusy(err error) error {
	if e, ok := errors.AsType[*endedBusyError](err); ok {
		return e.cause
	}
	return err
}
