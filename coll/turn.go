package coll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucp"
)

// turn is the place on a stream of a call that the host carries out. The call waits for
// a mark, and if it was posted, the stream then waits for the call.
type turn struct {
	ride *ride // in the place of all the rest

	appStream
	marked bool
	mark   accel.Event // nil once the stream has reached it
	err    error       // why the call cannot have its turn

	mu      sync.Mutex
	release func() error
	over    bool
	stalled error // why stop was called
}

func (k *call) ride() *ride {
	if k.turn == nil {
		return nil
	}
	return k.turn.ride
}

// takeTurn marks the call's stream, on the calling thread, unless that is done.
func (k *call) takeTurn() {
	if k.turn != nil {
		return
	}
	runtime.LockOSThread() // a per-thread stream must be found and marked on one thread
	defer runtime.UnlockOSThread()
	t := new(turn)
	t.appStream, t.err = k.findStream(0)
	if t.err == nil {
		t.mark, t.err = t.orderer.RecordEvent(t.id)
	}
	k.turn, t.marked = t, t.err == nil
}

// await waits for the stream to reach the call, for as long as that is alive.
func (t *turn) await(spin time.Duration, alive func() bool) error {
	poll(spin, func() bool {
		if t.mark != nil {
			var reached bool
			reached, t.err = t.mark.Done()
			if reached {
				t.mark = nil
			}
		}
		return t.mark == nil || !alive()
	})
	if t.err != nil {
		return fmt.Errorf("wait for the GPU stream: %w", t.err)
	}
	return nil
}

// hold makes the stream wait for pass. Where a stream cannot, the caller waits in its place.
func (t *turn) hold(c *Comm, r *request) {
	if t == nil {
		return
	}
	if t.ride != nil {
		t.ride.queue()
		return
	}
	var err error
	t.mu.Lock()
	if !t.over && t.marked {
		t.release, err = t.orderer.BlockStream(t.id, func(cause error) { t.stop(c, r, cause) })
	}
	t.mu.Unlock()
	if err != nil {
		c.warnOnce("a call posted on a stream returns only when it has ended, since the stream cannot be held", err)
	}
	if err != nil || !t.marked {
		<-r.done
	}
}

// stop fails a call whose stream keeps the driver from working.
func (t *turn) stop(c *Comm, r *request, cause error) {
	t.mu.Lock()
	t.stalled = cause
	t.mu.Unlock()
	_ = c.failWith(fmt.Errorf("a call on a stream, on rank %d: %w", c.rank, cause))
	r.cancel(cause)
}

// pass lets the stream go on once the buffers are free, and returns the call's result.
// It accepts nil. The caller does not hold Comm.mu.
func (t *turn) pass(c *Comm, result error) error {
	if t == nil {
		return result
	}
	if t.ride != nil {
		return t.ride.finish(result)
	}
	t.mu.Lock()
	release := t.release
	t.over = true
	if result != nil {
		result = withDetail(result, t.stalled)
	}
	t.mu.Unlock()
	if release == nil {
		return result
	}
	if busy, ok := errors.AsType[*ucp.BusyError](result); ok {
		go func() {
			<-busy.Released
			_ = release() // the call has failed already
		}()
		return result
	}
	stalled := release()
	if result == nil && stalled != nil {
		stalled = c.failApart(context.Background(), stalled, nil, fmt.Sprintf("a call on a stream, on rank %d", c.rank))
	}
	return cmp.Or(result, stalled)
}
