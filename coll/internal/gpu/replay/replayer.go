// Package replay captures calls in CUDA graphs where there are no peer kernels, as across hosts. At each launch of such
// a graph, the host carries the call out on pinned memory:
//
//	graph                                       host
//	copies the inputs to pinned memory
//	stores the number of its request     -->    polls for it, and makes the call
//	waits                                <--    stores done
//	copies the outputs from pinned memory
//
// The host's part needs no call of the driver, so a free or a lazy load cannot stall it. After a failure, the host fills the
// pinned outputs with one bits.
//
// A *lane* is one word and its pinned memory. There is one for the collectives, one for the sends to each rank, and one
// for the receives from each rank. The requests of a lane run one at a time, in the order in which their graphs were launched.
package replay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
)

// Algorithm is the name that calls report.
const Algorithm = "graph"

// Replayer has the captured calls of one rank.
type Replayer struct {
	*gpu.Device
	monitor *fault.Monitor

	capturing sync.Mutex // held by Capture; guards byID, and the fields of lanes that the host's part does not use
	byID      map[LaneID]*lane
	lanes     atomic.Pointer[[]*lane] // a copy of byID's values, for the goroutine that polls

	stopped atomic.Bool
	running sync.WaitGroup // the goroutine that polls, and those that serve requests

	busyMu sync.Mutex
	busy   fault.BusyBuffers // of failed calls; a stopped peer may still write the pinned memory
}

// openTimeout is how long Open waits for earlier transfers that block a stream.
const openTimeout = 10 * time.Second

// Open returns a Replayer on the GPU of a call.
func Open(ctx context.Context, m *fault.Monitor, k *op.Call) (*Replayer, error) {
	d, err := gpu.FindDevice(k)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	gpu.Poll(0, func() bool {
		err = d.Open()
		return !errors.Is(err, accel.ErrStreamBlocked) || ctx.Err() != nil
	})
	if err != nil {
		return nil, err
	}
	r := &Replayer{Device: d, monitor: m, byID: map[LaneID]*lane{}}
	r.lanes.Store(new([]*lane))
	d.DelayFrees(r.awaitIdle)
	r.running.Go(r.poll)
	return r, nil
}

// pollPeriod bounds how long poll sleeps, to a sixteenth of it. Nothing tells the host that a graph has been launched.
const pollPeriod = 16 * time.Millisecond

func (r *Replayer) poll() {
	for spin := time.Duration(0); !r.stopped.Load(); {
		start, found := time.Now(), false
		gpu.Poll(spin, func() bool {
			found = r.startRequests()
			return found || time.Since(start) > pollPeriod
		})
		spin = 0
		if found {
			spin = r.monitor.Spin
		}
	}
}

func (r *Replayer) startRequests() (found bool) {
	for _, l := range *r.lanes.Load() {
		if q := l.take(); q != nil {
			found = true
			r.running.Go(func() { r.serve(l, q) })
		}
	}
	return found
}

func (r *Replayer) serve(l *lane, q *request) {
	defer l.word.Store(done)
	m := r.monitor
	err := q.run(m.P2PScope.Ctx)
	if err == nil {
		return
	}
	r.failComm(err)
	r.busyMu.Lock()
	r.busy.Collect(err)
	r.busyMu.Unlock()
	if resume := m.StreamHold.Resume(); resume != nil {
		<-resume
	}
	q.fillOutputs()
}

// failComm records why a request has failed.
func (r *Replayer) failComm(err error) {
	const name = "a call in a CUDA graph"
	switch m := r.monitor; {
	case m.Failure() != nil:
	case errors.Is(err, context.Canceled): // another rank has reported a failure, and its report has the cause
		_ = m.FailOutsideCollective(context.Background(), fault.Interrupted(), nil, name)
	case errors.Is(err, fault.ErrSuspended): // the other ranks have not been told
		_ = m.FailOutsideCollective(context.Background(), err, nil, name)
	default:
		m.Fail(fmt.Errorf("%s: %w", name, err))
	}
}

// AwaitIdle waits until the graphs that have been launched have passed their calls, or giveUp returns an error.
// It accepts a nil receiver.
func (r *Replayer) AwaitIdle(giveUp func() error) (err error) {
	if r == nil {
		return nil
	}
	for _, l := range *r.lanes.Load() {
		gpu.Poll(0, func() (idle bool) {
			if err == nil {
				idle, err = l.sequence.Idle()
			}
			if !idle && err == nil {
				err = giveUp()
			}
			return idle || err != nil
		})
	}
	return err
}

func (r *Replayer) awaitIdle() {
	_ = r.AwaitIdle(func() error { return nil }) // after an error, the GPU runs nothing
}

// Close must follow Monitor.StopCalls. It may return before the memory is freed. It accepts a nil receiver.
func (r *Replayer) Close() error {
	if r == nil {
		return nil
	}
	r.Users.Go(r.awaitIdle) // closing the engine unpins the memory, and does not wait if a stream is capturing
	return r.CloseAndFree(func() (err error) {
		r.stopped.Store(true)
		r.running.Wait()
		r.busy.Wait()
		for _, l := range r.byID {
			err = errors.Join(err, l.free())
		}
		return err
	})
}

// Runner makes calls on host memory, and returns when they have ended.
type Runner func(ctx context.Context, calls []*op.Call) error
