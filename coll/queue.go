package coll

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/diag/commlog"
)

// callQueue runs the collectives of a Comm in the order in which they were made. A blocking call
// runs on its caller's goroutine, unless posted calls are ahead of it. Posted calls run on a
// goroutine that exists while there are any.
//
// monitor.Mu guards the fields. The callers of methods whose names end in Locked hold it.
type callQueue struct {
	comm     *Comm
	monitor  *fault.Monitor
	executor *executor
	log      *commlog.Log // for metrics and weft status
	recorder recorder

	blockingCall bool // a blocking call has not returned yet
	// executorBusy is set while a goroutine owns the executor. When that goroutine is done, it
	// calls handOverExecutorLocked, so that the waiting calls run.
	executorBusy bool
	waiting      []*queuedCall
	running      *queuedCall // the call that drain is running, if any
	// stagedCalls counts the calls in waiting and running that depend on a GPU stream.
	stagedCalls int
	// executorWaiters counts the callers that wait to own the executor.
	executorWaiters int
}

type queuedCall struct {
	request   *request
	scope     fault.CancelScope // the context of this call alone
	call      op.Call
	opts      []CallOption
	begun     bool         // its caller has already called begin for it
	pipelined bool         // peer.Backend.BeginPipelined has counted it
	launch    *peer.Launch // nil unless its peer kernel has been launched
}

var errOverlap = errors.New("another call is running on this Comm: " +
	"collectives match in call order, so make them one at a time, post them, or Split a Comm for each goroutine")

func (q *callQueue) idleLocked() bool { return !q.executorBusy }

// do makes a blocking call.
func (q *callQueue) do(ctx context.Context, k *op.Call, opts []CallOption) error {
	m := q.monitor
	m.Mu.Lock()
	err := m.RefusalLocked()
	if err == nil && q.blockingCall {
		err = fmt.Errorf("%s: %w", k.Name(), errOverlap)
	}
	if err != nil {
		m.Mu.Unlock()
		return err
	}
	q.blockingCall = true
	made := false
	if q.executor.peer.Ready() {
		made, err = q.doByPeerKernelLocked(ctx, k, opts)
	}
	switch {
	case made || err != nil:
	case q.executorBusy:
		err = q.doInOrderLocked(ctx, k, opts)
	default:
		q.executorBusy = true
		err = q.runLocked(ctx, k, opts)
		q.handOverExecutorLocked()
	}
	q.blockingCall = false
	m.Mu.Unlock()
	return err
}

// doInOrderLocked makes a blocking call behind posted ones. It releases Mu while it waits.
func (q *callQueue) doInOrderLocked(ctx context.Context, k *op.Call, opts []CallOption) error {
	m := q.monitor
	var algorithm string // stands in for the caller's variable, which must not escape to the heap
	queued := q.newQueuedCall(k, []CallOption{ReportAlgorithm(&algorithm)})
	applyOptions(&queued.call, opts)
	if queued.call.Stream.Ordered {
		m.Mu.Unlock()
		staged.RecordEvent(m, &queued.call)
		m.Mu.Lock()
	}
	q.appendLocked(queued)
	m.Mu.Unlock()
	defer m.Mu.Lock()
	err := Request{queued.request}.Wait(ctx)
	reportAlgorithm(opts, algorithm)
	return err
}

// doLocally runs f with the executor, after the calls that are queued. It is not a collective, and
// does nothing if the Comm is closed.
func (q *callQueue) doLocally(f func()) {
	m := q.monitor
	m.Mu.Lock()
	defer m.Mu.Unlock()
	for q.executorBusy {
		changed := m.ChangedLocked()
		q.executorWaiters++
		m.Mu.Unlock()
		<-changed
		m.Mu.Lock()
		q.executorWaiters--
	}
	if m.ClosedLocked() {
		return
	}
	q.executorBusy = true
	m.Mu.Unlock()
	f()
	m.Mu.Lock()
	q.handOverExecutorLocked()
}

// post starts a call, and does not wait for it to end.
func (q *callQueue) post(k *op.Call, opts []CallOption) Request {
	applyOptions(k, opts)
	if k.Stream.Ordered {
		return postOnStream(q.newStreamCollective(k, opts), opts)
	}
	queued := q.newQueuedCall(k, slices.Clone(opts))
	launched := q.launchPosted(queued)
	if launched {
		return Request{queued.request}
	}
	q.monitor.Mu.Lock()
	defer q.monitor.Mu.Unlock()
	q.appendLocked(queued)
	return Request{queued.request}
}

func (q *callQueue) newQueuedCall(k *op.Call, opts []CallOption) *queuedCall {
	queued := new(queuedCall)
	q.initQueuedCall(queued, k)
	queued.opts = opts
	return queued
}

func (q *callQueue) initQueuedCall(queued *queuedCall, k *op.Call) {
	queued.call = *k
	queued.scope = fault.NewCancelScope()
	queued.request = newRequest(queued.scope.Cancel)
	queued.request.peer = q.executor.peer
	queued.request.queue = q
	queued.request.queued = queued
}

// cancelAhead passes the cancellation of a waiting call on to the calls ahead of it, so that it
// ends soon. It does nothing once the call has left the queue, so it never affects a later call.
func (q *callQueue) cancelAhead(queued *queuedCall) {
	q.monitor.Mu.Lock()
	defer q.monitor.Mu.Unlock()
	position := slices.Index(q.waiting, queued)
	if position < 0 {
		return
	}
	cause := context.Cause(queued.scope.Ctx)
	if q.running != nil {
		q.running.scope.Cancel(cause)
	}
	for _, ahead := range q.waiting[:position] {
		ahead.scope.Cancel(cause)
	}
}

// appendLocked adds a call to the queue, or ends its request if the Comm takes no more calls.
func (q *callQueue) appendLocked(queued *queuedCall) {
	if err := q.monitor.RefusalLocked(); err != nil && queued.launch == nil && !queued.begun { // a launched call ends with its kernel
		queued.request.Finish(err)
		return
	}
	if queued.call.Stream.Dependency != nil {
		q.countStagedLocked(&queued.call)
	}
	if queued.begun { // it has its number, and the caller still owns the executor
		q.waiting = slices.Insert(q.waiting, 0, queued)
		q.handOverExecutorLocked()
		return
	}
	q.waiting = append(q.waiting, queued)
	if !q.executorBusy {
		q.executorBusy = true
		go q.drain()
	}
}

// countStagedLocked records that a call which depends on a stream enters the queue.
func (q *callQueue) countStagedLocked(k *op.Call) {
	k.Stream.Dependency.AssignLocked()
	q.stagedCalls++
	if q.executorWaiters > 0 {
		q.monitor.NotifyChangedLocked()
	}
}

// drain owns the executor. It runs the waiting calls, and then releases it.
func (q *callQueue) drain() {
	m := q.monitor
	m.Mu.Lock()
	defer m.Mu.Unlock()
	for len(q.waiting) > 0 {
		next := q.waiting[0]
		q.waiting[0] = nil
		q.waiting = q.waiting[1:]
		q.running = next
		if next.launch != nil {
			q.confirmLocked(next)
			continue
		}
		k := &next.call
		err := m.RefusalLocked()
		if next.begun || err == nil {
			err = q.endAndLock(k, next.opts, q.runQueuedAndUnlock(next))
		}
		if next.pipelined {
			q.executor.peer.EndPipelined()
		}
		if k.Stream.Dependency != nil {
			q.stagedCalls--
			m.Mu.Unlock()
			k.Stream.Finish(&next.request.Request, err)
			m.Mu.Lock()
		} else {
			next.request.Finish(err)
		}
	}
	q.running = nil
	q.releaseExecutorLocked()
}

// handOverExecutorLocked passes the executor to a new goroutine if calls are waiting, and else releases it.
// It is for a caller that has run a call on its own goroutine.
func (q *callQueue) handOverExecutorLocked() {
	if len(q.waiting) > 0 {
		go q.drain()
	} else {
		q.releaseExecutorLocked()
	}
}

func (q *callQueue) releaseExecutorLocked() {
	q.executorBusy = false
	if q.monitor.ClosedLocked() || q.executorWaiters > 0 {
		q.monitor.NotifyChangedLocked()
	}
}

// runLocked runs the next call. The caller owns the executor. Mu is released meanwhile.
func (q *callQueue) runLocked(ctx context.Context, k *op.Call, opts []CallOption) error {
	err := q.beginAndUnlock(ctx, k, opts)
	if err == nil {
		err = q.executor.run(k)
	}
	return q.endAndLock(k, opts, err)
}

// runQueuedAndUnlock begins a call, unless its caller has, and runs it. endAndLock must follow.
func (q *callQueue) runQueuedAndUnlock(queued *queuedCall) error {
	if queued.begun {
		q.monitor.Mu.Unlock()
	} else if err := q.beginAndUnlock(queued.scope.Ctx, &queued.call, queued.opts); err != nil {
		return err
	}
	return q.executor.run(&queued.call)
}

// beginAndUnlock numbers, checks and records a call. The caller holds Mu, and owns the executor.
func (q *callQueue) beginAndUnlock(ctx context.Context, k *op.Call, opts []CallOption) error {
	m := q.monitor
	m.BeginCallLocked()
	applyOptions(k, opts)
	err := q.executor.prepare(ctx, k)
	q.recorder.begin(m.CallNumber, &k.Signature)
	m.Mu.Unlock()
	q.log.Begin()
	return err
}

// endAndLock records the end of the running call, and returns the error for its caller. After an
// error, it fails the Comm on all ranks. It returns with Mu held.
func (q *callQueue) endAndLock(k *op.Call, opts []CallOption, err error) error {
	m, r := q.monitor, q.executor.runner
	reportAlgorithm(opts, r.Algorithm)
	if err != nil {
		err = r.Abort(err)
		if m.CallNumber > 0 { // Join, Split and Shrink add their own text to an error of the set-up
			err = fmt.Errorf("%s: %w", m.CallName(k.Name(), m.CallNumber), err)
		}
	}
	if q.executor.peer != nil && err == nil {
		q.executor.peer.CallSucceeded()
	}
	q.log.End(m.CallNumber, k.Name(), r.Algorithm, k.Longest, err)

	m.Mu.Lock()
	m.CallRunning = false
	q.recorder.end(r.Algorithm, err)
	if err != nil {
		m.FailLocked(err)
		return r.Busy.Wrap(err)
	}
	return nil
}
