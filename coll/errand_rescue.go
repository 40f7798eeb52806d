package coll

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/sys"
)

// A free waits for every stream, and keeps other calls into the driver waiting meanwhile.
// If a stream then waits for a rank that has died, only the follower can let it go. So
// the follower must know of waits whose caller has not returned from the driver, and must
// learn of a death while such a caller holds the worker's lock.

// noteWait comes before the wait is queued. Call placed once x queues no more.
func (g *gpu) noteWait(x *errand, f flag) {
	g.mu.Lock()
	defer g.mu.Unlock()
	x.waits = append(x.waits, f)
	if !slices.Contains(g.placing, x) {
		g.placing = append(g.placing, x)
	}
	g.haveFollowed(x)
}

func (g *gpu) placed(x *errand) {
	if len(x.waits) == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.placing = slices.DeleteFunc(g.placing, func(other *errand) bool { return other == x })
}

// rescue lets go the streams of errands that are doomed while they are being placed. It
// leaves the errors and the leases to their callers.
func (g *gpu) rescue() {
	var doomed errand
	g.mu.Lock()
	g.placing = slices.DeleteFunc(g.placing, func(x *errand) bool {
		if g.trouble(x) == nil {
			return false
		}
		for i := range x.drivers { // the caller may be writing their other field
			doomed.drivers = append(doomed.drivers, driver{member: x.drivers[i].member, line: x.drivers[i].line})
		}
		doomed.waits = append(doomed.waits, x.waits...)
		return true
	})
	g.mu.Unlock()
	if doomed.waits != nil {
		_ = g.abandon(&doomed)
	}
}

// exitPatience is how long an errand may take before the kernel is asked, as often, about its peers.
const exitPatience = 40 * time.Millisecond

// hasLeft is for an errand that began at that time. It takes no lock.
func (m *member) hasLeft(began time.Time) bool {
	if m.gone.Load() || m.exited.Load() {
		return true
	}
	now := time.Since(epoch)
	if now-max(began.Sub(epoch), time.Duration(m.probedAt.Load())) < exitPatience {
		return false
	}
	m.probedAt.Store(int64(now))
	if e := m.endpoint.Load(); e != nil && e.Peer().PID != 0 && sys.HasExited(e.Peer().PID) {
		m.exited.Store(true)
	}
	return m.exited.Load()
}
