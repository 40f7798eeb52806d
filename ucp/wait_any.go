package ucp

import (
	"context"
	"reflect"
	"slices"
)

// WaitAny waits for the first of the requests to end, consumes it, and returns its index and
// result. It skips zero Requests and those that were waited for, so it can be called again
// with the same slice; with none left it returns -1 and ErrClosed. If ctx ends first it
// returns -1, and cancels nothing.
//
// Calling it until n requests have ended takes time close to linear in n.
func WaitAny(ctx context.Context, requests ...Request) (int, Status, error) {
	for {
		i, pending := findEnded(ctx, requests)
		switch {
		case i >= 0:
			status, consumed, err := requests[i].consume()
			if consumed {
				return i, status, err
			}
		case !pending:
			return -1, Status{}, &OpError{Op: "wait", Err: errRequestClosed}
		case ctx.Err() != nil:
			return -1, Status{}, &OpError{Op: "wait", Err: contextError(ctx)}
		default:
			awaitAny(ctx, requests)
		}
	}
}

// findEnded returns the index of a live request that has ended, or -1 and whether any
// is live. It runs without a lock.
func findEnded(ctx context.Context, requests []Request) (index int, pending bool) {
	if len(requests) >= minTracked {
		return findTracked(ctx, requests)
	}
	index = -1
	eachLive(requests, func(i int, r Request) bool {
		pending = true
		if r.ended() {
			index = i
		}
		return index < 0
	})
	return index, pending
}

// eachLive calls visit for each live request, until visit reports false. It is called without
// a lock, and holds the lock of the request's worker during visit.
func eachLive(requests []Request, visit func(i int, r Request) bool) {
	var locked *Worker
	for i, r := range requests {
		if r.r == nil {
			continue
		}
		if r.r.w != locked {
			if locked != nil {
				locked.unlock()
			}
			locked = r.r.w
			locked.lock()
		}
		if r.live() && !visit(i, r) {
			break
		}
	}
	if locked != nil {
		locked.unlock()
	}
}

// consume is Wait for a request that has ended. It reports false if another goroutine has
// consumed the request. It runs without the lock.
func (r Request) consume() (_ Status, consumed bool, _ error) {
	w := r.r.w
	w.lock()
	defer w.unlock()
	if !r.live() {
		return Status{}, false, nil
	}
	status, err := w.wait(context.Background(), r)
	return status, true, err
}

// awaitAny returns when one of the requests or ctx has ended. It runs without a lock.
func awaitAny(ctx context.Context, requests []Request) {
	waiters := make([]Request, 0, 4) // one for each worker; any request of that worker ends it
	ended := false
	eachLive(requests, func(_ int, r Request) bool {
		ended = r.ended()
		if ended {
			return false
		}
		i := slices.IndexFunc(waiters, func(waiter Request) bool { return waiter.r.w == r.r.w })
		if i < 0 {
			i = len(waiters)
			waiters = append(waiters, r.r.w.newWait(nil).handle())
		}
		r.r.anyOf = append(slices.DeleteFunc(r.r.anyOf, Request.ended), waiters[i])
		r.r.fastPathOK = false
		return true
	})
	switch {
	case ended || len(waiters) == 0:
	case len(waiters) == 1:
		_, _ = waiters[0].Wait(ctx) // the caller finds out why it ended
		return
	default:
		selectDone(ctx, waiters)
	}
	for _, waiter := range waiters {
		waiter.Cancel()
		_, _ = waiter.Wait(ctx)
	}
}

// selectDone sleeps until one of the requests or ctx has ended.
func selectDone(ctx context.Context, requests []Request) {
	cases := []reflect.SelectCase{{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(ctx.Done())}}
	for _, r := range requests {
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(r.Done())})
	}
	reflect.Select(cases)
}
