package op

import "context"

// Request is the completion of a call whose caller does not wait for it.
type Request struct {
	Done   chan struct{}
	Err    error                   // set before Done closes
	Cancel context.CancelCauseFunc // ends the call's context
}

func NewRequest(cancel context.CancelCauseFunc) Request {
	return Request{Done: make(chan struct{}), Cancel: cancel}
}

// Finish must be called exactly once.
func (r *Request) Finish(err error) {
	r.Err = err
	close(r.Done)
}

func (r *Request) Ended() bool { return IsClosed(r.Done) }

// IsClosed is for a channel on which nothing is ever sent.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// ClosedChannel stands for an event that has already happened.
var ClosedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()
