package gpu

import (
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/op"
)

// exitGrace is how long a kernel may still run after its process is reported dead.
const exitGrace = 50 * time.Millisecond

// Abort keeps the kernels of the ops from starting, waits for those that have started, and then
// releases this rank's streams. It returns a BusyError if that takes too long.
func (s *Scheduler) Abort(ops ...*Op) error {
	var all Op
	for _, o := range ops {
		all.Leaders = append(all.Leaders, o.Leaders...)
		all.waits = append(all.waits, o.waits...)
		all.Refs = append(all.Refs, o.Refs...)
	}
	for _, leader := range all.Leaders {
		leader.Slot.Aborted.Store(1)
		if leader.Peer.Rank == s.monitor.Rank && s.fault.Load() != nil {
			leader.Slot.Stopped.Store(1) // a GPU that has faulted cannot report that itself
		}
	}
	start := time.Now()
	mayBeRunning := func(l Leader) bool {
		return !l.Slot.Quiesced() && (!l.Peer.HasLeft(start) || time.Since(start) < exitGrace)
	}
	return s.AwaitRelease(ReleaseTimeout, func() {
		Poll(0, func() bool { return !slices.ContainsFunc(all.Leaders, mayBeRunning) })
		s.waiters.Go(func() { s.keepSignaled(all.waits) })
		CloseRefs(all.Refs)
	})
}

// keepSignaled signals the semaphores again and again until the Comm has closed, because a peer's
// stream may still write an earlier count over them.
func (s *Scheduler) keepSignaled(semaphores []Semaphore) {
	if len(semaphores) == 0 {
		return
	}
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 100*time.Millisecond) {
		for _, semaphore := range semaphores {
			semaphore.Signal()
		}
		select {
		case <-s.drained:
			return
		case <-time.After(pause):
		}
	}
}

// recordWait tells the watchdog of a wait before it is enqueued. The caller may then block in the
// driver behind that very wait, and only the watchdog could release the stream.
func (s *Scheduler) recordWait(o *Op, semaphore Semaphore) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.waits = append(o.waits, semaphore)
	if !slices.Contains(s.enqueuing, o) {
		s.enqueuing = append(s.enqueuing, o)
	}
	s.startWatchdogLocked(o)
}

// DoneEnqueuing must follow Begin, WaitOnStream and End, once the caller has left the driver.
func (s *Scheduler) DoneEnqueuing(o *Op) {
	if len(o.waits) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueuing = slices.DeleteFunc(s.enqueuing, func(other *Op) bool { return other == o })
}

// abortEnqueuing releases the streams of ops that fail while their callers are still enqueuing
// them. It leaves the errors and the buffer references to those callers.
func (s *Scheduler) abortEnqueuing() {
	var failed Op
	s.mu.Lock()
	s.enqueuing = slices.DeleteFunc(s.enqueuing, func(o *Op) bool {
		if s.checkFailure(o) == nil {
			return false
		}
		for i := range o.Leaders { // the caller may be writing LastLaunch
			failed.Leaders = append(failed.Leaders, Leader{Peer: o.Leaders[i].Peer, Slot: o.Leaders[i].Slot})
		}
		failed.waits = append(failed.waits, o.waits...)
		return true
	})
	s.mu.Unlock()
	if failed.waits != nil {
		_ = s.Abort(&failed)
	}
}

// watchedOps yields the ops of all active queues. The caller holds mu.
func (s *Scheduler) watchedOps(yield func(*Op) bool) {
	for _, q := range s.active {
		for o := q.first; o != nil; o = o.next {
			if !yield(o) {
				return
			}
		}
	}
}

// findFailure returns a watched op that may never finish, and the cause. If it finds one, it
// moves all watched ops to failing.
func (s *Scheduler) findFailure() (*Op, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for o := range s.watchedOps {
		if _, cause := s.CheckOp(o); cause != nil {
			s.failing = slices.Collect(s.watchedOps)
			for _, q := range s.active {
				q.first = nil
			}
			s.active = nil
			return o, cause
		}
	}
	return nil, nil
}

// failAll aborts the failing ops and fails the Comm. An op that finishes meanwhile still succeeds.
func (s *Scheduler) failAll(first *Op, cause error) {
	late := first.LateStreams()
	var busy fault.BusyBuffers
	busy.Collect(s.Abort(s.failing...))
	err := s.monitor.Failure()
	if err == nil {
		err = s.diagnose(first, cause, late)
		s.monitor.Fail(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.failing {
		if o.finished() {
			o.complete(nil)
		} else {
			o.complete(busy.Wrap(err))
		}
	}
	s.failing = nil
}

// diagnose returns the error for a watched op that has failed, and tells the other ranks.
func (s *Scheduler) diagnose(o *Op, cause, detail error) error {
	m := s.monitor
	number := m.NextCallNumber() // so that a report on any call so far explains the failure
	var (
		name    string
		partner *fault.Peer
	)
	if o.P2P != nil {
		name = o.P2P.String()
		partner = o.Peers[0]
	} else {
		name = m.CallName(o.Collective, o.Number)
		if o.ctx.Err() != nil {
			number = o.Number
		}
	}
	return fmt.Errorf("%s: %w", name, fault.WithDetail(m.Diagnose(o.ctx, cause, number, partner), detail))
}

// AwaitFailures waits until all aborted ops have their errors. Their streams may have been
// released earlier, so a caller that has synchronized a stream needs this to see the Comm's
// error. It accepts a nil receiver.
func (s *Scheduler) AwaitFailures() {
	if s == nil {
		return
	}
	var requests []*op.Request
	s.mu.Lock()
	for _, o := range s.failing {
		requests = append(requests, o.Request)
	}
	for _, q := range s.active {
		if q.last.aborted() {
			requests = append(requests, q.last.Request)
		}
	}
	s.mu.Unlock()
	for _, r := range requests {
		<-r.Done
	}
}
