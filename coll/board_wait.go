package coll

import (
	"context"
	"math"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/racesync"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/ucp"
)

// pace is how a rank waits at a board: it spins, yields the core, and then sleeps.
type pace struct {
	patience     time.Duration // before it sleeps
	siblings     bool          // other ranks are goroutines of this process
	crowded      bool          // another thread ran during the last yield, so spinning only delays it
	raceClock    racesync.Clock
	slowYields   int
	noYieldUntil time.Duration
	sleepingAt   atomic.Pointer[panel]
}

const (
	// spins last a few microseconds. Were that less than a yield takes, two ranks
	// would go on making each other yield.
	spins = 8000
	// Beside a process that hogs the core, a yield loses a whole time slice, and a
	// sleeper is woken sooner.
	slowYield  = time.Millisecond
	noYieldFor = 100 * time.Millisecond
)

var epoch = time.Now()

func newPace(c *Comm, host team) pace {
	siblings := false
	for _, m := range c.members {
		siblings = siblings || m.rank != c.rank && m.card.Process == processKey()
	}
	// Each Comm has workers of its own, so the address of the host's first rank names this board.
	first := c.members[host.ranks[0]]
	return pace{patience: c.origin.spin, siblings: siblings, raceClock: racesync.Named(first.card.Address)}
}

// syncSiblings shows the race detector, which cannot see shared memory, that a step
// orders the goroutines that take it.
func (p *pace) syncSiblings() {
	if p.siblings {
		p.raceClock.Sync()
	}
}

func (b *board) soonPosted(member int) bool {
	word, step := b.panels[member].steps[b.step%2], b.step
	if !b.crowded && !b.siblings { // a sibling may be waiting for this very thread
		for range spins {
			if word.Load() == step {
				return true
			}
		}
	}
	return word.Load() == step
}

func (r *runner) awaitPost(b *board, member int) {
	start := time.Since(epoch)
	for now := start; now-start < b.patience && now >= b.noYieldUntil; {
		now = b.yield(now)
		if b.soonPosted(member) {
			return
		}
	}
	r.sleepUntilPost(b, member)
}

// yield lets others have the core, learns from how long that took, and returns the time.
func (p *pace) yield(started time.Duration) time.Duration {
	if p.siblings {
		runtime.Gosched()
	}
	sys.Yield()
	now := time.Since(epoch)
	p.crowded = sys.YieldRanOthers(now - started)
	if now-started < slowYield {
		p.slowYields = 0
	} else if p.slowYields++; p.slowYields >= 2 {
		p.noYieldUntil = now + noYieldFor
	}
	return now
}

// sleepUntilPost reads the bell before each look, so that no ring after it is lost.
func (r *runner) sleepUntilPost(b *board, member int) {
	c, p, peer := r.c, &b.panels[member], r.c.members[b.ranks[member]]
	p.sleepers.Add(1)
	b.sleepingAt.Store(p)
	stop := context.AfterFunc(r.ctx, func() {
		c.mu.Lock() // the board may be gone by now
		defer c.mu.Unlock()
		c.publish()
	})
	for r.ok() {
		rings, gone := p.bell.Load(), peer.gone.Load()
		if b.hasPosted(member) {
			break
		}
		if gone {
			r.fail(&transferError{peer, ucp.ErrPeerLost})
		}
		r.checkLife()
		if r.ok() {
			futexWait(p.bell, rings)
		}
	}
	stop()
	b.sleepingAt.Store(nil)
	p.sleepers.Add(math.MaxUint32)
}

// The operations of futex(2) on memory that processes share.
const (
	futexWaitOp = 0
	futexWakeOp = 1
)

// futexWait sleeps while word holds value, or less long.
func futexWait(word *atomic.Uint32, value uint32) {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWaitOp, uintptr(value), 0, 0, 0)
}

func futexWake(word *atomic.Uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWakeOp, math.MaxInt32)
}
