package coll

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/pool/freelist"
)

// tracker has the errands whose callers have gone on. While there are any, a goroutine follows them.
type tracker struct {
	mu       sync.Mutex
	active   []*series // those that have errands
	placing  []*errand // have queued a wait, and are not tracked yet
	failing  []*errand
	followed bool
	// urgent says that somebody sleeps until an errand ends. The follower's short naps
	// take a core from the caller, so it otherwise looks only as often as failures need.
	urgent bool
	urged  chan struct{}
	latest time.Time // when the last errand began
	// spent errands are left to the next call. To close their leases takes the worker's lock,
	// which a call into the driver may hold for as long as a stream is not let go.
	spent *errand

	tidying sync.Mutex // guards spare
	spare   freelist.List[errand]
}

// track takes x over, and ends its request when it has ended. The caller is a running call.
func (g *gpu) track(s *series, x *errand) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.first == nil {
		s.first, g.active = x, append(g.active, s)
	} else {
		s.last.next = x
	}
	s.last = x
	g.haveFollowed(x)
}

// haveFollowed needs mu held.
func (g *gpu) haveFollowed(x *errand) {
	g.latest = x.began
	if !g.followed {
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
	for _, s := range g.active {
		for x := s.first; x != nil && x.finished(); x = s.first {
			s.first, x.next, g.spent, some = x.next, g.spent, x, true
			x.end(nil)
		}
	}
	if some {
		g.active = slices.DeleteFunc(g.active, func(s *series) bool { return s.first == nil })
	}
	return some
}

// pending yields the errands of the active series. The caller holds mu.
func (g *gpu) pending(yield func(*errand) bool) {
	for _, s := range g.active {
		for x := s.first; x != nil; x = x.next {
			if !yield(x) {
				return
			}
		}
	}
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
	for spent != nil {
		x := spent
		spent = x.next
		g.recycle(x)
	}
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
			g.rescue()
			if x, trouble := g.findTrouble(); x != nil {
				g.failAll(x, trouble)
			}
		}
	}
}

func (g *gpu) interest() (followed, urgent bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.followed = len(g.active)+len(g.placing) > 0 || time.Since(g.latest) < followLinger
	g.urgent = g.urgent && len(g.active) > 0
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

// findTrouble returns an errand that may never finish. All that were pending are then failing.
func (g *gpu) findTrouble() (*errand, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for x := range g.pending {
		if _, trouble := g.outcome(x); trouble != nil {
			g.failing = slices.Collect(g.pending)
			for _, s := range g.active {
				s.first = nil
			}
			g.active = nil
			return x, trouble
		}
	}
	return nil, nil
}

// failAll fails the Comm, and those of the failing errands that do not finish meanwhile.
func (g *gpu) failAll(first *errand, trouble error) {
	c, late := g.c, first.lateStreams()
	name, partner := first.subject(c)
	var busy busyBuffers
	busy.note(g.abandon(g.failing...))

	c.mu.Lock()
	err, number := c.err, c.number+1 // a verdict on any call so far explains it
	c.mu.Unlock()
	if partner == nil && first.ctx.Err() != nil {
		number = first.number
	}
	if err == nil {
		err = c.failWith(fmt.Errorf("%s: %w", name, withDetail(c.diagnose(first.ctx, trouble, number, partner), late)))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, x := range g.failing {
		if x.finished() {
			x.end(nil)
		} else {
			x.end(busy.addTo(err))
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
	var doomed []*request
	for _, x := range g.failing {
		doomed = append(doomed, x.request)
	}
	for _, s := range g.active {
		if s.last.aborted() {
			doomed = append(doomed, s.last.request)
		}
	}
	g.mu.Unlock()
	for _, r := range doomed {
		<-r.done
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
