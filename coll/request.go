package coll

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucp"
)

// Request is a handle on a posted call, which runs whether or not anybody waits for
// it, and owns its buffers until it has ended. Collectives run one after another, in
// the order in which they were posted or called. Wait consumes the Request: after
// that every copy gives [ucp.ErrClosed], as the zero Request does.
type Request struct{ r *request }

type request struct {
	op.Request
	consumed atomic.Bool
	kernels  *shared.Backend // nil unless the call is on a stream
	peer     *peer.Backend   // nil unless the call may be a peer kernel
	// These two are nil for a send or receive.
	queue  *callQueue
	queued *queuedCall
}

var errRequestClosed = fmt.Errorf("request %w: it has been waited for", ucp.ErrClosed)

func newRequest(cancel context.CancelCauseFunc) *request {
	return &request{Request: op.NewRequest(cancel)}
}

// Wait returns the call's result. If ctx ends first, the call fails as a blocking
// one would, and so do the Comm's other calls.
func (r Request) Wait(ctx context.Context) error {
	if r.r == nil {
		return errRequestClosed
	}
	r.r.kernels.Scheduler().SpinWait(&r.r.Request, r.r.peer.Poll)
	r.r.peer.PollUntil(ctx, &r.r.Request)
	select {
	case <-r.r.Done:
	case <-ctx.Done():
		r.cancel(ctx.Err())
		<-r.r.Done
	}
	if wasConsumed := r.r.consumed.Swap(true); wasConsumed {
		return errRequestClosed
	}
	return r.r.Result()
}

// Test reports whether the call has ended, so that Wait returns at once.
func (r Request) Test() bool {
	if r.r == nil || r.r.Ended() {
		return true
	}
	r.r.kernels.Scheduler().PollCompleted()
	r.r.peer.Poll()
	return r.r.Ended()
}

// Done returns a channel that closes when the call has ended.
func (r Request) Done() <-chan struct{} {
	if r.r == nil {
		return op.ClosedChannel
	}
	r.r.kernels.Scheduler().WakeWatchdog(&r.r.Request)
	return r.r.Done
}

// Cancel fails the call, and so the Comm, unless the call has ended. Its buffers are free
// once Wait has returned.
func (r Request) Cancel() { r.cancel(context.Canceled) }

func (r Request) cancel(cause error) {
	if r.Test() {
		return
	}
	r.r.Cancel(cause)
	if r.r.queue != nil {
		r.r.queue.cancelAhead(r.r.queued)
	}
}

// WaitAll waits for several posted calls, and returns the first of their errors.
// Sends and receives may be posted in any order. Those on GPU streams belong in a [Group].
func WaitAll(ctx context.Context, requests ...Request) error {
	var (
		first error
		busy  fault.BusyBuffers
	)
	for _, r := range requests {
		err := r.Wait(ctx)
		first = cmp.Or(first, err)
		busy.Collect(err)
	}
	return busy.Wrap(first)
}
