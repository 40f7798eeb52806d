// Package proxy lets the host carry out a call of a stream on pinned memory, as NCCL's proxy thread does. It takes the sends
// and receives between hosts, which posted.go describes, and the calls in CUDA graphs where there are no peer kernels:
//
//	graph                                       host
//	copies the inputs to pinned memory
//	stores the number of its request     -->    polls for it, and makes the call
//	waits                                <--    stores served
//	copies the outputs from pinned memory
//
// The host's part needs no call of the driver, so a free or a lazy load cannot stall it. After a failure, the host fills the
// pinned outputs with one bits. For a collective across hosts, the graph has the kernels of package multihost between its request and
// its wait, and no copies.
//
// A queue has its own words and pinned memory. There is one for the collectives, one for the sends to each rank, and one
// for the receives from each rank. Graphs and posted calls have separate queues. The requests of a queue run one at a time, in
// the order in which they were posted, or their graphs were launched.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucp"
)

// Algorithm is the name that calls report.
const Algorithm = "graph"

// Proxy serves one rank.
type Proxy struct {
	*gpu.Device
	monitor *fault.Monitor

	mu     sync.Mutex // guards byID, and the fields of queues that the host's part does not use
	byID   map[QueueID]*queue
	queues atomic.Pointer[[]*queue] // a copy of byID's values, for the goroutine that polls

	stopped atomic.Bool
	polling sync.Once      // starts the goroutine that polls for the requests of graphs
	running sync.WaitGroup // the goroutine that polls, and those that serve requests

	busyMu sync.Mutex
	busy   fault.BusyBuffers // of failed calls; a stopped peer may still write the pinned memory
}

// openTimeout is how long OpenForGraph waits for earlier transfers that block a stream.
const openTimeout = 10 * time.Second

// OpenForGraph is Open for a call that has no other way to run.
func OpenForGraph(ctx context.Context, m *fault.Monitor, k *op.Call) (p *Proxy, err error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	gpu.Poll(0, func() bool {
		p, err = Open(m, k)
		return !errors.Is(err, accel.ErrStreamBlocked) || ctx.Err() != nil
	})
	return p, err
}

// Open returns a Proxy on the GPU of a call.
func Open(m *fault.Monitor, k *op.Call) (*Proxy, error) {
	d, err := gpu.FindDevice(k)
	if err == nil {
		err = d.Open()
	}
	if err != nil {
		return nil, err
	}
	p := &Proxy{Device: d, monitor: m, byID: map[QueueID]*queue{}}
	p.queues.Store(new([]*queue))
	d.DelayFrees(p.awaitIdle)
	return p, nil
}

// pollPeriod bounds how long poll sleeps, to a sixteenth of it. Nothing tells the host that a graph has been launched.
const pollPeriod = 16 * time.Millisecond

func (p *Proxy) poll() {
	for spin := time.Duration(0); !p.stopped.Load(); {
		start, found := time.Now(), false
		gpu.Poll(spin, func() bool {
			found = p.startRequests()
			return found || time.Since(start) > pollPeriod
		})
		spin = 0
		if found {
			spin = p.monitor.Spin
		}
	}
}

func (p *Proxy) startRequests() (found bool) {
	for _, q := range *p.queues.Load() {
		if r := q.take(); r != nil {
			found = true
			p.running.Go(func() { p.serve(q, r) })
		}
	}
	return found
}

func (p *Proxy) serve(q *queue, r *request) {
	defer q.words[requestWord].Store(served)
	q.serving.Lock()
	defer q.serving.Unlock()
	if err := r.run(p.monitor.P2PScope.Ctx); err != nil {
		p.failComm(err)
		p.holdAndFill(r, err)
	}
}

// holdAndFill ends a request that has failed.
func (p *Proxy) holdAndFill(r *request, err error) {
	p.busyMu.Lock()
	p.busy.Collect(err)
	p.busyMu.Unlock()
	if p.monitor.Failure() != nil { // the hold does not apply to a call that is refused while the Comm still works
		if resume := p.monitor.StreamHold.Resume(); resume != nil {
			<-resume
		}
	}
	if busy, ok := errors.AsType[*ucp.BusyError](err); ok {
		_ = op.AwaitRelease(busy.Released, time.Now(), nil) // after that, the stream continues in any case
	}
	r.fillOutputs()
}

// failComm records why a request has failed.
func (p *Proxy) failComm(err error) {
	const name = "a call in a CUDA graph"
	switch m := p.monitor; {
	case m.Failure() != nil:
	case errors.Is(err, context.Canceled): // another rank has reported a failure, and its report has the cause
		_ = m.FailOutsideCollective(context.Background(), fault.Interrupted(), nil, name)
	case errors.Is(err, fault.ErrSuspended): // the other ranks have not been told
		_ = m.FailOutsideCollective(context.Background(), err, nil, name)
	default:
		m.Fail(fmt.Errorf("%s: %w", name, err))
	}
}

// AwaitGraphs waits until the graphs that have been launched have passed their calls, or giveUp returns an error.
// It accepts a nil receiver.
func (p *Proxy) AwaitGraphs(giveUp func() error) error {
	if p == nil {
		return nil
	}
	isPosted := func(q *queue) bool { return q.id.isPosted }
	return awaitQueues(slices.DeleteFunc(slices.Clone(*p.queues.Load()), isPosted), giveUp)
}

// loadTimeout is how long AwaitSafeLoad waits.
const loadTimeout = time.Second

var errLoadUnsafe = errors.New("its kernels cannot be loaded while a send or receive is unfinished: call SetUpGPU first")

// AwaitSafeLoad returns nil if loading the kernels would wait for none of the Proxy's calls. Their peers may be waiting for this rank.
func (p *Proxy) AwaitSafeLoad() error {
	if p.Driver.HasLoadedKernels(p.Ordinal) {
		return nil
	}
	start := time.Now()
	return awaitQueues(*p.queues.Load(), func() error {
		if time.Since(start) > loadTimeout {
			return errLoadUnsafe
		}
		return nil
	})
}

func awaitQueues(queues []*queue, giveUp func() error) (err error) {
	for _, q := range queues {
		gpu.Poll(0, func() (idle bool) {
			if err == nil {
				idle, err = q.sequence.Idle()
			}
			if !idle && err == nil {
				err = giveUp()
			}
			return idle || err != nil
		})
	}
	return err
}

func (p *Proxy) awaitIdle() {
	_ = awaitQueues(*p.queues.Load(), func() error { return nil }) // after an error, the GPU runs nothing
}

// Close must follow Monitor.StopCalls. It may return before the memory is freed. It accepts a nil receiver.
func (p *Proxy) Close() error {
	if p == nil {
		return nil
	}
	p.Users.Go(p.awaitIdle) // closing the engine unpins the memory, and does not wait if a stream is capturing
	return p.CloseAndFree(func() (err error) {
		p.stopped.Store(true)
		p.running.Wait()
		p.busy.Wait()
		for _, q := range p.byID {
			err = errors.Join(err, q.free())
		}
		return err
	})
}

// Runner makes calls, and returns when they have ended. It must not call the driver.
type Runner func(ctx context.Context, calls []*op.Call) error
