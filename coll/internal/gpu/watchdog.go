package gpu

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/pool/freelist"
)

// watchdog holds the ops whose callers do not wait for them. While there are any, a goroutine
// polls them, completes those that have finished, and aborts all if one can no longer finish.
type watchdog struct {
	mu        sync.Mutex
	active    []*LaunchQueue // those that have watched ops
	enqueuing []*Op          // these have made a stream wait, and their callers are still enqueuing
	failing   []*Op          // these are being aborted
	running   bool           // the goroutine exists
	lastStart time.Time      // when the latest op started
	// hasSleeper is set while a caller sleeps until an op ends. Only then does the goroutine
	// poll often, because its short sleeps take CPU time from the caller.
	hasSleeper bool
	wake       chan struct{}
	// completed is a list of ops whose buffer references are still open. Closing them takes the worker's
	// lock, which a call into the driver may hold until the watchdog releases a stream. So that
	// is left to the next call, or to the end of the goroutine.
	completed *Op

	// These serve release.go.
	LateTimeout atomic.Int64          // defaultLateTimeout, except in tests
	releasing   atomic.Bool           // an op has failed, so all others fail too
	cannotFill  atomic.Bool           // a fill has failed
	progressAt  atomic.Int64          // when an op last ended; a result of fault.Now
	releases    int                   // the number of releases that have not ended; mu guards it
	signaled    map[uintptr]Semaphore // those that keepSignaled has signaled, by address; mu guards it

	recycleMu sync.Mutex // guards freeOps
	freeOps   freelist.List[Op]
}

// Watch takes over o, and finishes o.Request when it has ended. The caller must be a running call, so that
// Close waits for the watchdog's goroutine.
func (s *Scheduler) Watch(q *LaunchQueue, o *Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.first == nil {
		q.first = o
		s.active = append(s.active, q)
	} else {
		q.last.next = o
	}
	q.last = o
	s.startWatchdogLocked(o)
}

func (s *Scheduler) startWatchdogLocked(o *Op) {
	s.lastStart = o.started
	if !s.running {
		s.running = true
		s.monitor.Users.Go(s.runWatchdog)
	}
}

func (s *Scheduler) runWatchdog() {
	defer s.ReleaseMappings()
	timer := time.NewTimer(0)
	defer timer.Stop()
	var slow fault.WaitTimer
	lastEvent, lastFailureCheck := time.Now(), time.Now()
	for {
		running, hasSleeper := s.updateWatchdogState()
		switch {
		case !running:
			return
		case hasSleeper:
			Sleep(time.Since(lastEvent))
		default:
			timer.Reset(max(sleepTime(time.Since(lastEvent)), time.Millisecond))
			select {
			case <-timer.C:
			case <-s.wake:
				lastEvent = time.Now()
			}
		}
		if s.PollCompleted() {
			lastEvent = time.Now()
		}
		if time.Since(lastFailureCheck) >= time.Millisecond { // not more often, since it visits every op under mu
			s.logSlowCollective(&slow, time.Since(lastFailureCheck))
			lastFailureCheck = time.Now()
			s.abortEnqueuing()
			o, cause, late := s.findFailure()
			if o != nil {
				s.failAll(o, cause, late)
			}
		}
	}
}

// logSlowCollective logs the ranks for whose streams the oldest posted collective has waited long.
func (s *Scheduler) logSlowCollective(timer *fault.WaitTimer, elapsed time.Duration) {
	s.mu.Lock()
	o := s.Collectives.first
	var waited time.Duration
	if o != nil {
		waited = timer.Add(o.Number, elapsed, s.monitor.SlowCall)
	}
	if waited == 0 {
		s.mu.Unlock()
		return
	}
	call := fmt.Sprintf("%d, %s", o.Number, o.Collective)
	missing := fmt.Sprintf("the GPU stream of rank %d had not run the kernel", o.Leaders[0].Peer.Rank)
	if late := o.lateStreams(); late != nil {
		missing = late.Error()
	}
	s.mu.Unlock()
	s.monitor.LogSlowCall(call, waited.Round(time.Millisecond), missing)
}

// watchdogLinger is how long the goroutine stays after the last op has started. Without it, each call in
// a series of short calls would start a new goroutine.
const watchdogLinger = time.Millisecond

// updateWatchdogState decides whether the goroutine keeps running, and whether it polls often.
func (s *Scheduler) updateWatchdogState() (running, hasSleeper bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = len(s.active)+len(s.enqueuing) > 0 || time.Since(s.lastStart) < watchdogLinger
	s.hasSleeper = s.hasSleeper && len(s.active) > 0
	return s.running, s.hasSleeper
}

// PollCompleted completes the watched ops that have finished, and reports whether there were any.
// It accepts a nil receiver.
func (s *Scheduler) PollCompleted() (found bool) {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.active {
		for q.first != nil && q.first.finished() {
			o := q.first
			q.first = o.next
			o.next = s.completed
			s.completed = o
			o.complete(nil)
			found = true
		}
	}
	if found {
		s.recordProgress()
		s.active = slices.DeleteFunc(s.active, func(q *LaunchQueue) bool { return q.first == nil })
	}
	return found
}

// ReleaseMappings closes the buffer references of all finished ops. It must come before new buffers are
// mapped: the old memory may have been freed, and a new buffer may have its address.
func (s *Scheduler) ReleaseMappings() {
	s.recycleMu.Lock()
	defer s.recycleMu.Unlock()
	s.PollCompleted()
	s.mu.Lock()
	list := s.completed
	s.completed = nil
	s.mu.Unlock()
	for list != nil {
		o := list
		list = o.next
		s.recycleLocked(o)
	}
}

// WakeWatchdog is for a caller that is about to sleep until r ends. It accepts a nil receiver.
func (s *Scheduler) WakeWatchdog(r *op.Request) {
	if s == nil || r.Ended() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasSleeper = true
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// SpinWait polls for the end of r during the spin time, which notices it sooner than the watchdog
// would. It then calls WakeWatchdog. pollOthers is for a request that another backend may end. It accepts a nil receiver.
func (s *Scheduler) SpinWait(r *op.Request, pollOthers func()) {
	if s == nil {
		return
	}
	start := time.Now()
	spin := s.monitor.Spin
	Poll(spin, func() bool {
		s.PollCompleted()
		pollOthers()
		return r.Ended() || time.Since(start) >= spin
	})
	s.WakeWatchdog(r)
}

// awaitWatched waits until the streams have passed the ops that are watched now. It runs before Weft frees
// or unmaps GPU memory, for example after a peer has died. The driver would wait for those streams too,
// but it runs no copy while it waits, so a failed op could not be filled.
func (s *Scheduler) awaitWatched() {
	var requests []*op.Request
	s.mu.Lock()
	for _, q := range s.active {
		requests = append(requests, q.last.Request)
	}
	s.mu.Unlock()
	Poll(0, func() bool {
		s.PollCompleted()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.releasing.Load() { // the requests may need the worker's lock to end, and the caller may hold that
			return len(s.active) == 0 && s.releases == 0
		}
		return !slices.ContainsFunc(requests, func(r *op.Request) bool { return !r.Ended() })
	})
}
