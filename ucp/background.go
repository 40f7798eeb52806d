package ucp

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

// background is the goroutine that drives a worker when no caller does.
//
// Callers hold a lease. The goroutine clears it after each nap, and takes over when
// it finds it still clear, or is summoned by a caller that goes to sleep. With
// nothing to do, it parks every endpoint and sleeps without a timer.
type background struct {
	leased   atomic.Bool
	summoned atomic.Bool
	// vigilance is the next nap while sleepers depend on the goroutine, should the
	// callers that poll stop, and else 0. It grows for as long as no sleeper wakes.
	vigilance atomic.Int64
	stopping  atomic.Bool
	asleep    bool // in the poller; no endpoint is active then
	longCopy  bool // a device has moved nothing for long, so one look a nap is enough
	stopped   chan struct{}

	idleTimer    *time.Timer
	idleTimerSet bool
}

const (
	longestNap  = time.Millisecond
	shortestNap = 50 * time.Microsecond
	trimAfter   = 500 * time.Millisecond
	// idleWorkInterval is the least time between two runs of tendIdle.
	idleWorkInterval = trimAfter / 2
	// quietRounds of polling find nothing before the goroutine sleeps.
	quietRounds = 2
)

func (w *Worker) startBackground() {
	w.stopped = make(chan struct{})
	w.idleTimer = time.AfterFunc(time.Hour, w.tendIdle)
	w.idleTimer.Stop()
	go w.runBackground()
}

// stopBackground runs without the lock.
func (w *Worker) stopBackground() {
	w.lock()
	w.stopping.Store(true)
	w.idleTimer.Stop()
	w.endOrders()
	w.poller.Interrupt()
	w.unlock()
	<-w.stopped
}

// holdLease is for a caller that polls. With the lease go the chores, once a nap.
func (g *engine) holdLease() {
	if !g.leased.Load() {
		g.leased.Store(true)
		g.budget = 0
	}
}

// renewLease is for a caller that may not poll. Once a nap it pays for the lease
// with some progress, and it leaves transfers under way to the goroutine, so that
// a stream of such calls cannot starve the worker.
func (w *Worker) renewLease() {
	if !w.leased.Load() {
		w.earnLease()
	}
}

func (w *Worker) earnLease() {
	if w.sleepers > 0 || w.polling || w.asleep || w.closed {
		return
	}
	w.chores(now())
	const frames = 64
	for i := 0; i < frames && w.copying.Empty() && w.progress(); i++ {
	}
	underWay := func(e *Endpoint) bool { return e.backedUp || e.receiving > 0 }
	if w.copying.Empty() && !slices.ContainsFunc(w.active, underWay) {
		w.leased.Store(true)
	}
}

// rouse ends the goroutine's sleep, which is safe only while nothing needs polling.
func (g *engine) rouse() {
	if g.asleep {
		g.asleep = false
		g.poller.Interrupt()
	}
}

// summon has the goroutine take over at once, for a caller that will not poll.
func (g *engine) summon() {
	if !g.polling && !g.summoned.Swap(true) {
		g.poller.Interrupt()
	}
}

// leaveSleepers follows a caller's polling. Summoning the goroutine each time would
// cost a busy caller more than its messages do, so it is asked to look more often.
func (g *engine) leaveSleepers() {
	if g.sleepers > 0 && !g.polling && g.vigilance.Load() == 0 {
		g.vigilance.Store(int64(shortestNap))
		g.summon()
	}
}

func (g *engine) dropSleeper() {
	// Where one sleeper has woken others may, so the next caller to leave starts over.
	g.sleepers--
	if g.sleepers == 0 || g.vigilance.Load() > int64(4*shortestNap) {
		g.vigilance.Store(0)
	}
}

// runBackground runs without the lock.
func (w *Worker) runBackground() {
	defer close(w.stopped)
	for !w.stopping.Load() {
		w.lock()
		sleep := w.takeOver()
		w.unlock()
		if sleep {
			w.poller.Sleep()
		} else {
			w.nap()
		}
		for w.leased.Swap(false) && w.nap() {
		}
	}
}

// nap waits a while, and reports whether the goroutine may do so again. It runs
// without the lock: those who interrupt it set their flag first.
func (g *engine) nap() bool {
	g.poller.Prepare()
	if g.summoned.Load() || g.stopping.Load() {
		return false
	}
	d := int64(longestNap)
	if v := g.vigilance.Load(); v != 0 {
		g.vigilance.CompareAndSwap(v, min(2*v, d))
		d = v
	}
	g.poller.Nap(time.Duration(d))
	return !g.summoned.Load()
}

// takeOver polls until a caller does, or all is quiet. It reports whether the
// goroutine can sleep in the poller.
func (w *Worker) takeOver() bool {
	w.asleep = false
	w.leased.Store(false)
	w.summoned.Store(false)
	w.poller.Poll()
	for idleSince, quiet := now(), 0; !w.polling && !w.leased.Load(); {
		if w.progress() {
			quiet, w.longCopy = 0, false
		}
		w.launchOnGoroutines()
		if w.woke || w.mu.Wanted() {
			w.giveWay()
			continue
		}
		if w.budget > 0 && (len(w.active) > 0 || !w.copying.Empty()) {
			continue
		}
		t := now()
		if w.chores(t) || quiet == 0 {
			idleSince, quiet = t, 0
		}
		quiet++
		switch {
		case !w.copying.Empty():
			w.longCopy = w.longCopy || t-idleSince >= deviceSpin
			if w.longCopy {
				return false
			}
			w.unlock()
			runtime.Gosched()
			w.lock()
		case (quiet >= quietRounds || len(w.active) == 0) && w.parkAll():
			return !w.stopping.Load()
		}
	}
	return false
}

func (w *Worker) parkAll() bool {
	for i := len(w.active) - 1; i >= 0; i-- {
		w.active[i].park()
	}
	w.asleep = len(w.active) == 0
	if w.asleep {
		w.poller.Prepare()
		w.vigilance.Store(0)
	}
	return w.asleep
}

func (b *background) scheduleIdleWork() {
	if !b.idleTimerSet {
		b.idleTimerSet = true
		b.idleTimer.Reset(idleWorkInterval)
	}
}

// tendIdle looks after endpoints that have been parked or stalled for a while. It
// runs on a timer, without the lock, and not again until there is more to do.
func (w *Worker) tendIdle() {
	w.lock()
	defer w.unlock()
	w.idleTimerSet = false
	t := now()
	for e := range w.endpoints {
		parked := e.slot < 0
		if parked && !e.trimmed && t-e.parkedAt >= trimAfter {
			e.trim()
		}
		e.retryStreamRequest()
		stalled, windowsInUse := e.explainStalls(t), e.checkIdleWindows()
		if stalled || windowsInUse || parked && !e.trimmed {
			w.scheduleIdleWork()
		}
	}
	if w.stages.trim(t) {
		w.scheduleIdleWork()
	}
}
