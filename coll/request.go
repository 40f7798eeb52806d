package coll

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/weft/weft/ucp"
)

// Request is a handle on a posted call, which runs whether or not anybody waits for
// it, and owns its buffers until it has ended. Collectives run one after another, in
// the order in which they were posted or called. Wait consumes the Request: after
// that every copy gives [ucp.ErrClosed], as the zero Request does.
type Request struct{ r *request }

type request struct {
	done     chan struct{}
	err      error // set before done closes
	cancel   context.CancelCauseFunc
	consumed atomic.Bool
	gpu      *lazy[gpu] // of a call on a stream
}

var errRequestClosed = fmt.Errorf("request %w: it has been waited for", ucp.ErrClosed)

func newRequest(cancel context.CancelCauseFunc) *request {
	return &request{done: make(chan struct{}), cancel: cancel}
}

// runsOn returns nil unless a GPU may end the call.
func (r *request) runsOn() *gpu {
	if r.gpu == nil {
		return nil
	}
	return r.gpu.Load()
}

func (r *request) finish(err error) {
	r.err = err
	close(r.done)
}

// Wait returns the call's result. If ctx ends first, the call fails as a blocking
// one would, and so do the Comm's other calls.
func (r Request) Wait(ctx context.Context) error {
	if r.r == nil {
		return errRequestClosed
	}
	r.r.runsOn().hurry(r.r)
	select {
	case <-r.r.done:
	case <-ctx.Done():
		r.stop(ctx.Err())
		<-r.r.done
	}
	if r.r.consumed.Swap(true) {
		return errRequestClosed
	}
	return r.r.err
}

// Test reports whether the call has ended, so that Wait returns at once.
func (r Request) Test() bool {
	if r.r == nil || isClosed(r.r.done) {
		return true
	}
	r.r.runsOn().reap()
	return isClosed(r.r.done)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done returns a channel that closes when the call has ended.
func (r Request) Done() <-chan struct{} {
	if r.r == nil {
		return closedChannel
	}
	r.r.runsOn().urge(r.r)
	return r.r.done
}

// Cancel fails the call, and so the Comm, unless it has ended. Its buffers are free
// once Wait has returned.
func (r Request) Cancel() { r.stop(context.Canceled) }

func (r Request) stop(cause error) {
	if !r.Test() {
		r.r.cancel(cause)
	}
}

// WaitAll waits for a group of posted calls, and returns the first of their errors.
// Sends and receives may be posted in any order. Those on GPU streams belong in a [Group].
func WaitAll(ctx context.Context, requests ...Request) error {
	var (
		first error
		busy  busyBuffers
	)
	for _, r := range requests {
		err := r.Wait(ctx)
		first = cmp.Or(first, err)
		busy.note(err)
	}
	return busy.addTo(first)
}
