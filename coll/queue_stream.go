package coll

import (
	"context"
	"time"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/op"
)

// streamCollective is a collective that is posted on a stream. If it can run as kernels on one host,
// its caller enqueues them. Otherwise it joins the callQueue, since the host has a part in it.
type streamCollective struct {
	queuedCall
	queue    *callQueue
	enqueued bool // enqueue does nothing the second time
	// inParallel is set while a Group enqueues the calls of several Comms at the same time. A call whose Comm gets its peer
	// kernels meanwhile is left to launchPeerKernels, which keeps an order among the Comms.
	inParallel bool
}

func (q *callQueue) newStreamCollective(k *op.Call, opts []CallOption) *streamCollective {
	s := &streamCollective{queue: q}
	q.initQueuedCall(&s.queuedCall, k)
	s.request.kernels = q.executor.kernels
	for i := range opts {
		if opts[i].algorithm != nil { // the other options are in k already
			s.opts = append(s.opts, opts[i])
		}
	}
	return s
}

func (s *streamCollective) parts() streamCallParts {
	c := s.queue.comm
	return streamCallParts{comm: c, call: &s.call, output: s.call.Output(c.Rank()), request: s.request, queue: s.queue}
}

func (s *streamCollective) begin() {}

func (s *streamCollective) enqueue() {
	if s.enqueued {
		return
	}
	e := s.queue.executor
	mayBeKernel := s.call.Stream.Dependency == nil
	if mayBeKernel && !e.peer.Ready() && e.kernels.CollectivesEnabled() {
		s.enqueued = s.enqueueSharedKernels() // this may set up the peer kernels instead
	}
	if s.enqueued || s.inParallel && e.peer.Ready() {
		return
	}
	s.enqueued = true
	if mayBeKernel && s.queue.launchPosted(&s.queuedCall) {
		return
	}
	failed := s.setUpMultihost()
	if !failed {
		s.enqueueForHost()
	}
}

// enqueueSharedKernels reports whether the call is on the GPU, or has failed. Otherwise the call may have begun, and
// then the caller owns the executor.
func (s *streamCollective) enqueueSharedKernels() (ended bool) {
	q := s.queue
	q.monitor.Mu.Lock()
	defer q.monitor.Mu.Unlock()
	acquired := s.acquireExecutorLocked()
	if !acquired {
		return false
	}
	declined := s.enqueueKernelsLocked()
	s.begun = declined
	if !declined {
		q.handOverExecutorLocked()
	}
	return !declined
}

// enqueueForHost adds the call to the callQueue.
func (s *streamCollective) enqueueForHost() {
	q, e, m := s.queue, s.queue.executor, s.queue.monitor
	s.pipelined = e.peer.BeginPipelined(&s.call)
	if !s.pipelined { // a late launch needs this kind of dependency
		staged.RecordEvent(m, &s.call)
	}
	e.multihost.AddDependency(&s.call)
	e.staged.AddDependency(&s.call)
	m.Mu.Lock()
	defer m.Mu.Unlock()
	context.AfterFunc(s.scope.Ctx, func() { q.cancelAhead(&s.queuedCall) })
	if err := m.RefusalLocked(); err != nil && !s.begun {
		e.multihost.ForgetPosted(&s.call)
		s.failLocked(err)
		return
	}
	q.appendLocked(&s.queuedCall)
}

// setUpMultihost begins the call if it may set up the kernels across hosts. The caller then still owns
// the executor, unless the call has failed.
func (s *streamCollective) setUpMultihost() (failed bool) {
	q, k := s.queue, &s.call
	m := q.monitor
	if !q.executor.multihost.WantsSetUp(k) {
		return false
	}
	m.Mu.Lock()
	acquired := s.acquireExecutorLocked()
	if !acquired {
		m.Mu.Unlock()
		return false
	}
	if err := q.beginAndUnlock(s.scope.Ctx, k, s.opts); err != nil {
		s.failLocked(q.endAndLock(k, s.opts, err))
		q.handOverExecutorLocked()
		m.Mu.Unlock()
		return true
	}
	s.begun = true
	q.executor.multihost.SetUpForPost(k)
	return false
}

// failLocked ends a failed call that has put no wait on its stream. It releases Mu meanwhile.
func (s *streamCollective) failLocked(err error) {
	m := s.queue.monitor
	m.Mu.Unlock()
	defer m.Mu.Lock()
	staged.UseEvent(m, &s.call)
	s.call.Stream.Finish(&s.request.Request, err)
}

// acquireExecutorLocked waits for the calls ahead, and releases Mu meanwhile. It gives up if one of
// them waits for a stream, since a Post must not wait for the GPU.
func (s *streamCollective) acquireExecutorLocked() bool {
	q := s.queue
	m := q.monitor
	var timeout <-chan time.Time
	if q.executorBusy && s.call.Stream.Ungrouped {
		timeout = time.After(q.executor.kernels.Policy.PostTimeout)
	}
	timedOut := false
	for !timedOut && q.executorBusy && q.stagedCalls == 0 && m.RefusalLocked() == nil && s.scope.Ctx.Err() == nil {
		changed := m.ChangedLocked()
		q.executorWaiters++
		m.Mu.Unlock()
		select {
		case <-changed:
		case <-s.scope.Ctx.Done():
		case <-timeout:
			timedOut = true
		}
		m.Mu.Lock()
		q.executorWaiters--
	}
	if q.executorBusy || m.RefusalLocked() != nil {
		return false
	}
	q.executorBusy = true
	return true
}

// enqueueKernelsLocked begins the call, and tries to run it as kernels. Unless it returns true, the
// call is then on the GPU or has failed. It releases Mu meanwhile.
func (s *streamCollective) enqueueKernelsLocked() (declined bool) {
	q, k := s.queue, &s.call
	kernels, r := q.executor.kernels, q.executor.runner
	var o *gpu.Op
	err := q.beginAndUnlock(s.scope.Ctx, k, s.opts)
	if err == nil && !k.KernelsDeclined {
		o = kernels.Post(k)
		err = r.Err
	}
	switch {
	case k.KernelsDeclined:
		q.monitor.Mu.Lock()
		return true
	case o == nil:
		s.failLocked(q.endAndLock(k, s.opts, err))
	default:
		s.watchAndLock(o)
	}
	return false
}

// watchAndLock replaces endAndLock for a call whose kernels are enqueued. The call is recorded as
// ended only when they end.
func (s *streamCollective) watchAndLock(o *gpu.Op) {
	q := s.queue
	reportAlgorithm(s.opts, shared.Algorithm) // this must come before the request can end
	o.Request = &s.request.Request
	o.Stream = &s.call.Stream
	o.Timing = q.log.Queue(o.Number, o.Collective, shared.Algorithm, s.call.Longest)
	scheduler := q.executor.kernels.Scheduler()
	scheduler.Watch(&scheduler.Collectives, o)

	q.monitor.Mu.Lock()
	q.monitor.CallRunning = false
	q.recorder.endWith(&s.request.Request, shared.Algorithm)
}
