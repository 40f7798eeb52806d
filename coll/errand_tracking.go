package coll

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/ucp"
)

// tracker has the errands whose callers have gone on. While there are any, a goroutine follows them.
type tracker struct {
	mu       sync.Mutex
	pending  map[*series][]*errand // in the order in which they finish; no list is empty
	failing  []*errand
	followed bool
	// urgent says that somebody sleeps until an errand ends. The follower's short naps
	// take a core from the caller, so it otherwise looks only as often as failures need.
	urgent bool
	urged  chan struct{}
	latest time.Time // when the last errand began
	// spent leases are left to the next call. To close one takes the worker's lock, which
	// a call into the driver may hold for as long as a stream is not let go.
	spent   []ucp.Lease
	tidying sync.Mutex
}

// track ends x's request when x has ended. The caller is a running call.
func (g *gpu) track(s *series, x *errand) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pending[s], g.latest = append(g.pending[s], x), x.began; !g.followed {
		g.followed = true
		g.c.users.Go(g.follow)
	}
}

// reap ends the errands that have finished, and reports whether there were any. It accepts nil.
func (g *gpu) reap() (some bool) {
	if g == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for s, list := range g.pending {
		for ; len(list) > 0 && list[0].finished(); list[0], list = nil, list[1:] {
			g.spent, some = append(g.spent, list[0].leases...), true
			list[0].request.finish(nil)
		}
		if g.pending[s] = list; len(list) == 0 {
			delete(g.pending, s)
		}
	}
	return some
}

// tidy gives back the mappings of all finished errands. Their memory may have been
// freed, and they would then be in the way of what has its address now.
func (g *gpu) tidy() {
	g.tidying.Lock()
	defer g.tidying.Unlock()
	g.reap()
	g.mu.Lock()
	spent := g.spent
	g.spent = nil
	g.mu.Unlock()
	closeLeases(spent)
}

// followLinger keeps a run of short calls from starting a goroutine each.
const followLinger = time.Millisecond

func (g *gpu) follow() {
	defer g.tidy()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for news, looked := time.Now(), time.Now(); ; {
		switch followed, urgent := g.interest(); {
		case !followed:
			return
		case urgent:
			napAfter(time.Since(news))
		default:
			timer.Reset(max(napSpan(time.Since(news)), time.Millisecond))
			select {
			case <-timer.C:
			case <-g.urged:
				news = time.Now()
			}
		}
		if g.reap() {
			news = time.Now()
		}
		if time.Since(looked) >= time.Millisecond { // it takes the lock for every errand's sake
			looked = time.Now()
			if x, trouble := g.findTrouble(); x != nil {
				g.failAll(x, trouble)
			}
		}
	}
}

func (g *gpu) interest() (followed, urgent bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.followed = len(g.pending) > 0 || time.Since(g.latest) < followLinger
	g.urgent = g.urgent && len(g.pending) > 0
	return g.followed, g.urgent
}

// urge is for a caller that is about to sleep until r ends. It accepts nil.
func (g *gpu) urge(r *request) {
	if g == nil || isClosed(r.done) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.urgent = true
	select {
	case g.urged <- struct{}{}:
	default:
	}
}

func (g *gpu) findTrouble() (*errand, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, list := range g.pending {
		for _, x := range list {
			if _, trouble := g.outcome(x); trouble != nil {
				return x, trouble
			}
		}
	}
	return nil, nil
}

// failAll fails the Comm, and all errands that do not finish meanwhile.
func (g *gpu) failAll(first *errand, trouble error) {
	c, late := g.c, first.lateStreams()
	g.mu.Lock()
	for _, list := range g.pending {
		g.failing = append(g.failing, list...)
	}
	clear(g.pending)
	g.mu.Unlock()
	var busy busyBuffers
	busy.note(g.abandon(g.failing...))

	c.mu.Lock()
	err, number := c.err, c.number+1 // a verdict on any call so far explains it
	c.mu.Unlock()
	if first.partner == nil && first.ctx.Err() != nil {
		number = first.number
	}
	if err == nil {
		err = c.failWith(fmt.Errorf("%s: %w", first.name(), withDetail(c.diagnose(first.ctx, trouble, number, first.partner), late)))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, x := range g.failing {
		if x.finished() {
			x.request.finish(nil)
		} else {
			x.request.finish(busy.addTo(err))
		}
	}
	g.failing = nil
}

// settle waits for the errors of calls that may have let their streams go already. It accepts nil.
func (g *gpu) settle() {
	if g == nil {
		return
	}
	g.mu.Lock()
	doomed := slices.Clone(g.failing)
	for _, list := range g.pending {
		if last := list[len(list)-1]; last.aborted() {
			doomed = append(doomed, last)
		}
	}
	g.mu.Unlock()
	for _, x := range doomed {
		<-x.request.done
	}
}

// hurry looks for the end of r for a while, which is sooner than follow would. It accepts nil.
func (g *gpu) hurry(r *request) {
	if g == nil {
		return
	}
	start, spin := time.Now(), g.c.origin.spin
	poll(spin, func() bool {
		g.reap()
		return isClosed(r.done) || time.Since(start) >= spin
	})
	g.urge(r)
}
