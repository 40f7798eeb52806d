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
	callerActive     atomic.Bool
	handOffRequested atomic.Bool
	// checkInterval is the next nap while sleepers depend on the goroutine, should the
	// callers that poll stop, and else 0. It grows for as long as no sleeper wakes.
	checkInterval atomic.Int64
	stopping      atomic.Bool
	asleep        bool // in the poller; no endpoint is active then
	longCopy      bool // a device has moved nothing for long, so one look a nap is enough
	stopped       chan struct{}

	idleTimer    *time.Timer
	idleTimerSet bool
}

const (
	maxCheckInterval = time.Millisecond
	minCheckInterval = 50 * time.Microsecond
	trimAfter        = 500 * time.Millisecond
	// idleWorkInterval is the least time between two runs of tendIdle.
	idleWorkInterval = trimAfter / 2
	// quietRounds of polling find nothing before the goroutine sleeps.
	quietRounds = 2
)

func (w *Worker) startBackground() {
	w.stopped = make(chan struct{})
	w.idleTimer = time.AfterFunc(time.Hour, w.checkIdleEndpoints)
	w.idleTimer.Stop()
	go w.runBackground()
}

// stopBackground runs without the lock.
func (w *Worker) stopBackground() {
	w.lock()
	w.stopping.Store(true)
	w.idleTimer.Stop()
	w.endStreamWaits()
	w.poller.Interrupt()
	w.unlock()
	<-w.stopped
}

// markCallerActive is for a caller that polls. With the lease go the chores, once a nap.
func (g *engine) markCallerActive() {
	if !g.callerActive.Load() {
		g.callerActive.Store(true)
		g.pollBudget = 0
	}
}

// noteCall is for a caller that may not poll. Once a nap it pays for the lease
// with some progress, and it leaves transfers under way to the goroutine, so that
// a stream of such calls cannot starve the worker.
func (w *Worker) noteCall() {
	if !w.callerActive.Load() {
		w.progressForCall()
	}
}

func (w *Worker) progressForCall() {
	if w.sleepers > 0 || w.polling || w.asleep || w.closed {
		return
	}
	w.housekeeping(now())
	const frames = 64
	for i := 0; i < frames && w.copying.Empty() && w.progress(); i++ {
	}
	underWay := func(e *Endpoint) bool { return e.tx.hasPending || e.rx.receiving > 0 }
	if w.copying.Empty() && !slices.ContainsFunc(w.active, underWay) {
		w.callerActive.Store(true)
	}
}

// wakeProgress ends the goroutine's sleep, which is safe only while nothing needs polling.
func (g *engine) wakeProgress() {
	if g.asleep {
		g.asleep = false
		g.poller.Interrupt()
	}
}

// handOffProgress has the goroutine take over at once, for a caller that will not poll.
func (g *engine) handOffProgress() {
	if !g.polling && !g.handOffRequested.Swap(true) {
		g.poller.Interrupt()
	}
}

// coverSleepers follows a caller's polling. Summoning the goroutine each time would
// cost a busy caller more than its messages do, so it is asked to look more often.
func (g *engine) coverSleepers() {
	if g.sleepers > 0 && !g.polling && g.checkInterval.Load() == 0 {
		g.checkInterval.Store(int64(minCheckInterval))
		g.handOffProgress()
	}
}

func (g *engine) dropSleeper() {
	// Where one sleeper has woken others may, so the next caller to leave starts over.
	g.sleepers--
	if g.sleepers == 0 || g.checkInterval.Load() > int64(4*minCheckInterval) {
		g.checkInterval.Store(0)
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
			w.sleepInterval()
		}
		for w.callerActive.Swap(false) && w.sleepInterval() {
		}
	}
}

// sleepInterval waits a while, and reports whether the goroutine may do so again. It runs
// without the lock: those who interrupt it set their flag first.
func (g *engine) sleepInterval() bool {
	g.poller.Prepare()
	if g.handOffRequested.Load() || g.stopping.Load() {
		return false
	}
	d := int64(maxCheckInterval)
	if v := g.checkInterval.Load(); v != 0 {
		g.checkInterval.CompareAndSwap(v, min(2*v, d))
		d = v
	}
	g.poller.Nap(time.Duration(d))
	return !g.handOffRequested.Load()
}

// takeOver polls until a caller does, or all is quiet. It reports whether the
// goroutine can sleep in the poller.
func (w *Worker) takeOver() bool {
	w.asleep = false
	w.callerActive.Store(false)
	w.handOffRequested.Store(false)
	w.poller.Poll()
	for idleSince, quiet := now(), 0; !w.polling && !w.callerActive.Load(); {
		if w.progress() {
			quiet, w.longCopy = 0, false
		}
		w.launchOnGoroutines()
		if w.wokeGoroutine || w.mu.Wanted() {
			w.yieldLock()
			continue
		}
		if w.pollBudget > 0 && (len(w.active) > 0 || !w.copying.Empty()) {
			continue
		}
		t := now()
		if w.housekeeping(t) || quiet == 0 {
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
		w.checkInterval.Store(0)
	}
	return w.asleep
}

func (b *background) scheduleIdleWork() {
	if !b.idleTimerSet {
		b.idleTimerSet = true
		b.idleTimer.Reset(idleWorkInterval)
	}
}

// checkIdleEndpoints looks after endpoints that have been parked or stalled for a while. It
// runs on a timer, without the lock, and not again until there is more to do.
func (w *Worker) checkIdleEndpoints() {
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
	if w.transports.stages.trim(t) {
		w.scheduleIdleWork()
	}
}
