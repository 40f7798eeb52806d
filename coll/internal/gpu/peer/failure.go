package peer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucp"
)

// failure is what the watchdog knows when it finds that a call cannot succeed.
type failure struct {
	call   Confirmation // has only Ctx and Partner if the kernel is a graph's, or its call is not confirmed yet
	cause  error
	detail error
	// fromKernel is set if the kernel has found the cause. The host's part of the call may then describe it better.
	fromKernel bool
}

// detectFailureLocked aborts the kernels if the Comm has failed, or a call has. In the second case, it also starts a diagnosis.
func (w *watchdog) detectFailureLocked(now time.Time) {
	commHasFailed := w.monitor.P2PScope.Ctx.Err() != nil || w.monitor.IsClosing()
	var found *failure
	if w.diagnosed == nil && (commHasFailed || !w.executorDiagnoses) {
		found = w.findFailureLocked(commHasFailed)
	}
	if w.pending > 0 && w.device.CheckFault(w.progressAt) != nil {
		w.faulted = true
	}
	if commHasFailed || found != nil {
		w.abortLocked(now)
	}
	if found != nil {
		w.diagnosed = make(chan struct{})
		go w.diagnose(found)
	}
}

func (w *watchdog) abortLocked(now time.Time) {
	if w.abortedAt.IsZero() {
		w.abortedAt = now
		w.resume = w.monitor.StreamHold.Resume()
		w.words.Abort.Store(1)
		close(w.aborted)
	}
}

// abortForExecutor aborts the kernels, because a late launch has failed. The executor then fails the
// Comm. It returns the detail for that error.
func (w *watchdog) abortForExecutor(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.abortLocked(time.Now())
	w.executorDiagnoses = true
	return w.deadlineDetailLocked(ctx, accel.PeerCollectives)
}

// deadlineDetailLocked returns nil unless the deadline of ctx has passed.
func (w *watchdog) deadlineDetailLocked(ctx context.Context, queue int) error {
	if !errors.Is(fault.ContextError(ctx), context.DeadlineExceeded) {
		return nil
	}
	return w.lateStreamsLocked(queue)
}

// findFailureLocked returns nil if no call has failed.
func (w *watchdog) findFailureLocked(commHasFailed bool) *failure {
	isUnfinished := func(l *Launch) bool { return l.confirmed && !w.hasSucceededLocked(l) }
	if l := w.findLocked(func(l *Launch) bool { return isUnfinished(l) && l.call.Ctx.Err() != nil }); l != nil {
		return &failure{call: l.call, cause: fault.Interrupted(), detail: w.deadlineDetailLocked(l.call.Ctx, l.queue)}
	}
	if reported := accel.PeerFailure(w.words.Failure.Load()); reported != 0 {
		f := &failure{call: Confirmation{Ctx: context.Background()}, cause: w.causeOf(reported), fromKernel: true}
		if reported.Queue() != accel.PeerCollectives {
			f.call.Partner = w.monitor.Peers[reported.Rank()]
		}
		if l := w.findLocked(func(l *Launch) bool { return isUnfinished(l) && l.queue == reported.Queue() }); l != nil {
			f.call = l.call
		}
		return f
	}
	l := w.findLocked(isUnfinished)
	switch {
	case l != nil && w.faulted:
		return &failure{call: l.call, cause: w.device.CheckFault(time.Time{})}
	case l != nil && commHasFailed:
		return &failure{call: l.call, cause: fault.Interrupted()}
	}
	return nil
}

func (w *watchdog) causeOf(f accel.PeerFailure) error {
	switch f.Cause() {
	case accel.PeerGone:
		return w.monitor.Peers[f.Rank()].WaitError(ucp.ErrPeerLost)
	case accel.PeerMismatch:
		return fmt.Errorf("%w: the kernel of rank %d has other arguments; all ranks must launch their graphs and make their calls in the same order",
			fault.ErrMismatch, f.Rank())
	}
	return fault.Interrupted()
}

// diagnose fails the Comm, and tells the other ranks. It runs on its own goroutine, since it may wait for the worker's lock.
func (w *watchdog) diagnose(f *failure) {
	m := w.monitor
	if f.fromKernel {
		w.awaitConfirmsOrFailure()
	}
	if m.Failure() == nil {
		c := &f.call
		number := m.NextCallNumber() // so that a report on any call so far explains the failure
		name := fmt.Sprintf("a call in a CUDA graph, on rank %d", m.Rank)
		switch {
		case c.P2P != nil:
			name = c.P2P.String()
		case c.Collective != "":
			name = m.CallName(c.Collective, c.Number)
			if c.Ctx.Err() != nil {
				number = c.Number
			}
		}
		m.Fail(fmt.Errorf("%s: %w", name, fault.WithDetail(m.Diagnose(c.Ctx, f.cause, number, c.Partner), f.detail)))
	}
	err := m.Failure()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = err
	close(w.diagnosed)
	w.completeAllLocked()
}

// awaitConfirmsOrFailure gives the host's parts of the launched calls some time to fail.
func (w *watchdog) awaitConfirmsOrFailure() {
	start := time.Now()
	gpu.Poll(0, func() bool {
		w.mu.Lock()
		unconfirmed := w.unconfirmed
		w.mu.Unlock()
		return unconfirmed == 0 || w.monitor.Failure() != nil || time.Since(start) > confirmTimeout
	})
}

// awaitDiagnosis returns at once if none has started.
func (w *watchdog) awaitDiagnosis() {
	w.mu.Lock()
	diagnosed := w.diagnosed
	w.mu.Unlock()
	if diagnosed != nil {
		<-diagnosed
	}
}
