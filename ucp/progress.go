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

// engine is what drives a worker.
//
// One waiting caller at a time polls, for everybody; the others sleep. When no
// caller polls, the background goroutine does. An endpoint is either active and
// polled, or parked: armed, and left to its descriptor.
type engine struct {
	mu lock.Lock

	poller  *poller.Poller
	active  []*Endpoint
	copying list.Queue[copyTask]
	batch   copyBatch

	corked    bool // a whole batch of copies may be ending, and one flush serves all their frames
	unflushed []*Endpoint

	polling           bool // a caller is in poll
	sleepers          int  // operations that somebody waits for without polling
	paused            int  // callers that have given way, and will poll again
	unmatchedArrivals uint // messages that found no receive
	wokeGoroutine     bool // a sleeper was made runnable, and may be queued behind this goroutine

	pollBudget  int // polls until the next chores
	framesFirst int // polls since a chunk was copied

	lastEvents, lastSweep time.Duration
	oversubscribed        bool // another thread ran during the last yield
	lastYield             time.Duration
	slowYields            int
	noYieldUntil          time.Duration

	background
}

const (
	pollsPerRound     = 256 // between readings of the clock
	framesPerChunk    = 16
	unmatchedPerYield = 64
	sweepInterval     = time.Millisecond      // an endpoint that is quiet this long is parked
	eventsInterval    = 10 * time.Microsecond // a parked endpoint costs the active ones a system call this often
	goschedAfter      = 20 * time.Microsecond // of idle polling, other goroutines get a turn
	deviceSpin        = 5 * time.Millisecond  // a device's copy has no descriptor to sleep on

	// With more ranks than cores, polling only keeps the peer from running.
	pollsWhenOversubscribed = 8
	oversubscribedFor       = 100 * time.Microsecond // unless another yield says so again

	// Beside a process that hogs the core, a yield loses a whole time slice, and
	// a sleeper is woken sooner.
	slowYield       = time.Millisecond
	maxNoYieldShift = 7
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

func (g *engine) lock()   { g.mu.Lock() }
func (g *engine) unlock() { g.mu.Unlock() }

// progress does one bounded step of everything, and reports whether any moved.
func (w *Worker) progress() bool {
	moved := false
	// An endpoint may leave the slice as it is polled; that costs another a turn.
	for i := 0; i < len(w.active); i++ { //nolint:intrange // the length changes
		moved = w.active[i].progress() || moved
	}
	w.pollBudget -= max(len(w.active), 1)
	if w.copying.Empty() {
		return moved
	}
	// A frame takes far less time than a chunk, and may set the peer to work.
	w.framesFirst++
	if moved && w.framesFirst < framesPerChunk {
		return true
	}
	w.framesFirst = 0
	if !w.copyChunk() {
		w.pollBudget-- // it has only asked a device, which takes as long as a poll
		return moved
	}
	w.pollBudget -= pollsPerRound / 8
	return true
}

// housekeeping looks at the descriptors and parks quiet endpoints. It reports whether
// any descriptor was ready.
func (w *Worker) housekeeping(t time.Duration) (found bool) {
	w.oversubscribed = w.oversubscribed && t-w.lastYield < oversubscribedFor
	w.pollBudget = w.pollsPerHousekeeping()
	interval := sweepInterval // an active endpoint's descriptor tells only of its death, which can wait
	if len(w.active) < len(w.endpoints) {
		interval = eventsInterval
	}
	if t-w.lastEvents >= interval || len(w.active) == 0 {
		w.lastEvents, found = t, w.poller.Poll()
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

// pollsPerHousekeeping returns how many polls come between chores.
func (g *engine) pollsPerHousekeeping() int {
	if g.oversubscribed {
		return pollsWhenOversubscribed
	}
	return pollsPerRound
}

// step is one turn of progress for a caller that does not wait.
func (w *Worker) step() bool {
	moved := w.progress()
	return w.pollBudget <= 0 && w.housekeeping(now()) || moved
}

// poll drives the worker until r ends, ctx ends, nothing has moved for the spin
// time, or another caller takes over. It may let go of the lock meanwhile.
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
				moved, idleSince, lastSched = false, t, t
				continue
			}
			if ctx.Err() != nil || t-idleSince >= w.spinTime() || t < w.noYieldUntil {
				break
			}
			if t-lastSched >= goschedAfter {
				w.wokeGoroutine, lastSched = true, t // there may be a goroutine that this one waits for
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

// pause gives way without the role of poller, which a goroutine that is not running
// must not keep. It reports whether it has that role back.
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

// noteUnmatched is for a message that found no receive. Its receiver may only be waiting
// for this goroutine's processor, and keeping messages costs more than giving way.
func (g *engine) noteUnmatched() {
	g.unmatchedArrivals++
	if g.paused > 0 || g.unmatchedArrivals%unmatchedPerYield == 0 {
		g.wokeGoroutine = true
	}
}

// yieldLock lets go of the lock while the goroutines that want it, or that were just
// woken and are queued behind this one, have their turn.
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

// yieldCore lets another thread have the core, and learns from how long that took.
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
		// A hog that is still there after each pause earns a longer one.
		g.noYieldUntil = t + slowYield<<min(g.slowYields-1, maxNoYieldShift)
	}
}
