package ucp

import (
	"context"
	"runtime"
	"time"

	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/ucp/internal/list"
	"github.com/weft/weft/ucp/internal/lock"
	"github.com/weft/weft/ucp/internal/poller"
)

// engine is a worker's progress engine.
//
// One waiting caller at a time polls on behalf of all; the others sleep. When no caller polls,
// the progress goroutine does. An endpoint is either active, and polled, or parked: its
// messenger is armed, and the poller watches its descriptor.
type engine struct {
	mu lock.Lock

	poller  *poller.Poller
	active  []*Endpoint
	copying list.Queue[copyTask]
	batch   copyBatch

	// While corked is set, sendControl does not flush, so that one flush serves the
	// frames of a whole batch of copies. unflushed has the endpoints that need it.
	corked    bool
	unflushed []*Endpoint

	polling           bool // a caller is in poll
	sleepers          int  // operations that somebody waits for without polling
	paused            int  // callers that are in pause, and will poll again
	unmatchedArrivals uint // messages that found no receive
	wokeGoroutine     bool // a sleeper was made runnable, and may be queued behind this goroutine

	pollBudget      int // polls until the next housekeeping
	pollsSinceChunk int // polls since a chunk was copied

	lastEvents, lastSweep time.Duration
	oversubscribed        bool // another thread ran during the last yieldCore
	lastYield             time.Duration
	slowYields            int
	noYieldUntil          time.Duration

	background
}

const (
	pollsPerRound     = 256 // between two housekeepings, which read the clock
	framesPerChunk    = 16
	unmatchedPerYield = 64
	sweepInterval     = time.Millisecond      // an endpoint that is quiet this long is parked
	eventsInterval    = 10 * time.Microsecond // between epoll calls, while any endpoint is parked
	goschedAfter      = 20 * time.Microsecond // of idle polling, before other goroutines get to run
	deviceSpin        = 5 * time.Millisecond  // the least spin time during a device copy, which has no descriptor to sleep on

	// With more ranks than cores, polling only keeps the peer from running.
	pollsWhenOversubscribed = 8
	oversubscribedFor       = 100 * time.Microsecond // unless another yield confirms it

	// If another process keeps the core busy, a yield costs a whole time slice, and sleeping
	// gives a lower latency. After two yields that take slowYield, callers sleep for a while
	// instead of polling.
	slowYield       = time.Millisecond
	maxNoYieldShift = 7
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

func (g *engine) lock()   { g.mu.Lock() }
func (g *engine) unlock() { g.mu.Unlock() }

// progress does one bounded step on each active endpoint and on the copy queue. It reports
// whether anything moved.
func (w *Worker) progress() bool {
	moved := false
	// An endpoint may leave the slice while it is polled. The one that takes its slot is then
	// skipped until the next call.
	for i := 0; i < len(w.active); i++ { //nolint:intrange // the length changes
		moved = w.active[i].progress() || moved
	}
	w.pollBudget -= max(len(w.active), 1)
	if w.copying.Empty() {
		return moved
	}
	// Frames go before chunks, since a frame takes far less time and may give the peer work to
	// do.
	w.pollsSinceChunk++
	if moved && w.pollsSinceChunk < framesPerChunk {
		return true
	}
	w.pollsSinceChunk = 0
	if !w.copyChunk() {
		w.pollBudget-- // copyChunk only queried a device, which takes as long as a poll
		return moved
	}
	w.pollBudget -= pollsPerRound / 8
	return true
}

// housekeeping polls the descriptors and parks quiet endpoints. It reports whether any
// descriptor was ready.
func (w *Worker) housekeeping(t time.Duration) (found bool) {
	w.oversubscribed = w.oversubscribed && t-w.lastYield < oversubscribedFor
	w.pollBudget = w.pollsPerHousekeeping()
	interval := sweepInterval // an active endpoint's descriptor reports only a disconnect, which can wait
	if len(w.active) < len(w.endpoints) {
		interval = eventsInterval
	}
	if t-w.lastEvents >= interval || len(w.active) == 0 {
		w.lastEvents = t
		found = w.poller.Poll()
	}
	if t-w.lastSweep >= sweepInterval {
		w.lastSweep = t
		for i := len(w.active) - 1; i >= 0; i-- {
			if e := w.active[i]; e.usedSinceSweep {
				e.usedSinceSweep = false
				e.stream.sweep()
			} else {
				e.park()
			}
		}
	}
	return found
}

// pollsPerHousekeeping returns the number of polls between two calls of housekeeping.
func (g *engine) pollsPerHousekeeping() int {
	if g.oversubscribed {
		return pollsWhenOversubscribed
	}
	return pollsPerRound
}

// step makes progress once, with housekeeping if that is due, for a caller that does not wait.
func (w *Worker) step() bool {
	moved := w.progress()
	if w.pollBudget <= 0 && w.housekeeping(now()) {
		return true
	}
	return moved
}

// poll drives the worker until r ends, ctx ends, nothing has moved for the spin
// time, or another caller takes over. It may release the lock meanwhile.
func (w *Worker) poll(ctx context.Context, r Request) {
	w.polling = true
	var (
		moved                = true
		idleSince, lastSched time.Duration
	)
	usesGPU := r.r.usesGPU()
	for !r.ended() {
		w.markCallerActive()
		if w.pollBudget <= 0 {
			t := now()
			if w.housekeeping(t) || moved {
				moved = false
				idleSince, lastSched = t, t
				continue
			}
			if ctx.Err() != nil || t-idleSince >= w.spinTime() || t < w.noYieldUntil {
				break
			}
			if t-lastSched >= goschedAfter {
				w.wokeGoroutine = true // r may depend on a goroutine that needs this processor
				lastSched = t
			}
			w.yieldCore(t)
		}
		progressed := w.progress()
		if !w.copying.Empty() && !w.launchForPoller(usesGPU) {
			return
		}
		if progressed {
			moved = true
			if r.ended() || ctx.Err() != nil {
				break
			}
		}
		if (w.wokeGoroutine || w.mu.Wanted()) && !w.pause() {
			return
		}
	}
	w.polling = false
}

func (w *Worker) spinTime() time.Duration {
	if w.copying.Empty() {
		return w.settings.Spin
	}
	return max(w.settings.Spin, deviceSpin)
}

// pause is yieldLock for the polling caller. It clears polling meanwhile, since a goroutine
// that is not running must not keep others from polling. It reports whether the caller is the
// poller again.
func (g *engine) pause() bool {
	g.polling = false
	g.paused++
	g.yieldLock()
	g.paused--
	if g.polling {
		return false
	}
	g.polling = true
	return true
}

// noteUnmatched records a message that found no receive, and now and then makes the poller
// yield. The goroutine that would post the receive may be waiting for this processor, and a
// yield costs less than buffering more messages.
func (g *engine) noteUnmatched() {
	g.unmatchedArrivals++
	if g.paused > 0 || g.unmatchedArrivals%unmatchedPerYield == 0 {
		g.wokeGoroutine = true
	}
}

// yieldLock releases the lock so that other goroutines can run: those that wait for the lock,
// and those that were just woken and are queued behind this one.
func (g *engine) yieldLock() {
	woke := g.wokeGoroutine
	g.wokeGoroutine = false
	g.unlock()
	if woke {
		runtime.Gosched()
	} else {
		g.mu.Yield()
	}
	g.lock()
}

// yieldCore calls sched_yield without the lock. From the time that takes, it detects whether
// the core is oversubscribed.
func (g *engine) yieldCore(started time.Duration) {
	g.unlock()
	sys.Yield()
	g.lock()
	t := now()
	g.lastYield = t
	g.oversubscribed = sys.YieldRanOthers(t - started)
	if t-started < slowYield {
		g.slowYields = 0
		return
	}
	g.slowYields++
	if g.slowYields >= 2 {
		// Back off exponentially while the core stays busy.
		g.noYieldUntil = t + slowYield<<min(g.slowYields-1, maxNoYieldShift)
	}
}
