package peer

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/internal/accel"
)

// reservation keeps the kernels of later collectives behind those that the executor has yet to run. It is
// part of the order of the kernels: the engine's stream waits for the earlier kernels, and then for the host.
//
//	earlier kernels | reached ... the executor runs its calls ... release | later kernels and graphs
//
// It is made only when a later kernel is launched, or when the Comm has graphs, which may be launched at any time.
type reservation struct {
	upTo int64 // the number of the last call that it covers
	// The stream stores serial in PeerPage.Reserved once the earlier kernels have ended, and waits until PeerPage.Released has it.
	serial uint32
}

// reservations has the unreleased ones, oldest first. A new one is added under collectiveLauncher.mu too.
type reservations struct {
	mu    sync.Mutex // guards the fields below
	list  []reservation
	ended int64 // the executor has ended all calls up to this number
	// After a failure all are released, but not while a late kernel runs: two kernels of one rank must never run at the same time.
	commFailed, lateRuns bool
	released             *atomic.Uint32
	endStallWatch        context.CancelFunc // of the latest watchStalls
}

// covers reports whether a call has ended, or has a reservation.
func (r *reservations) covers(number int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return number <= r.ended || len(r.list) > 0 && number <= r.list[len(r.list)-1].upTo
}

// reserve covers the calls up to a number, if they need that. It needs collectiveLauncher.mu held.
func (res *resources) reserve(upTo int64) error {
	r := &res.reservations
	if r.covers(upTo) {
		return nil
	}
	res.collectives.lastSerial++
	added := reservation{upTo: upTo, serial: res.collectives.lastSerial}
	stream, page := res.Stream(), uintptr(res.comm.Words)
	isBlocked := false
	err := res.kernels.InOrder(stream, accel.PeerCollectives, func() error {
		err := res.WriteValue(stream, page+unsafe.Offsetof(res.page.Reserved), added.serial)
		if err == nil {
			err = res.kernels.Block(stream, page+unsafe.Offsetof(res.page.Released), added.serial)
		}
		isBlocked = err == nil
		return err
	})
	if isBlocked {
		r.update(func() { r.list = append(r.list, added) })
	}
	return err
}

// stallWatchDelay spares most calls the watch, during which no other Comm can open a GPU.
const stallWatchDelay = 500 * time.Millisecond

// watchStalls is for a running call that needs the driver. A free would wait for the kernels behind that call, and
// meanwhile block the driver. The watch then fails the Comm. Calls that need no driver may wait as long as they like.
func (res *resources) watchStalls(number int64) {
	r, m := &res.reservations, res.monitor
	ctx, cancel := context.WithCancel(m.P2PScope.Ctx)
	r.update(func() {
		r.endStallWatch()
		r.endStallWatch = cancel
	})
	onStall := func(cause error) {
		if reserved, _ := res.reservationOf(number); reserved {
			m.Fail(fmt.Errorf("a call ahead of a peer kernel, on rank %d: %w", m.Rank, cause))
		}
	}
	timer := time.AfterFunc(stallWatchDelay, func() {
		end := res.kernels.WatchStalls(onStall)
		<-ctx.Done()
		_ = end() // onStall has reported a stall
	})
	context.AfterFunc(ctx, func() { timer.Stop() })
}

// awaitReleases waits for the reservations that exist now.
func (r *reservations) awaitReleases() {
	var last uint32
	r.update(func() {
		last = r.released.Load()
		for _, each := range r.list {
			last = each.serial
		}
	})
	gpu.Poll(0, func() bool { return hasReached(r.released.Load(), last) })
}

// update calls change with the lock held, and then releases the reservations that are no longer needed.
func (r *reservations) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	if r.commFailed && !r.lateRuns {
		r.ended = math.MaxInt64
	}
	for len(r.list) > 0 && r.list[0].upTo <= r.ended {
		r.released.Store(r.list[0].serial)
		r.list = r.list[1:]
	}
}

func (r *reservations) onCommFailure() { r.update(func() { r.commFailed = true }) }

// beginLate reports whether a late kernel may be launched. If so, endLate must follow when it has ended.
func (r *reservations) beginLate() (allowed bool) {
	r.update(func() {
		allowed = !r.commFailed
		r.lateRuns = allowed
	})
	return allowed
}

func (r *reservations) endLate() { r.update(func() { r.lateRuns = false }) }

// CallSucceeded must follow each collective that has succeeded, unless it was launched ahead of the executor.
func (b *Backend) CallSucceeded() {
	if res := b.resources(); res != nil {
		r := &res.reservations
		r.update(func() {
			r.ended = max(r.ended, b.runner.Monitor.CallNumber)
			r.endStallWatch()
		})
	}
}

// ReserveForGraphs comes before a posted collective joins the queue without having been launched.
func (b *Backend) ReserveForGraphs(nextNumber func() int64) {
	res := b.resources()
	if res == nil || !res.watchdog.anyGraphs() {
		return
	}
	res.collectives.mu.Lock()
	defer res.collectives.mu.Unlock()
	_ = res.reserve(nextNumber()) // if no stream can be blocked, a Post on a stream waits until its call has ended
}

// reservationOf reports whether a call has a reservation, and whether the kernels before that have ended.
func (res *resources) reservationOf(number int64) (reserved, reached bool) {
	r := &res.reservations
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.list, func(each reservation) bool { return number <= each.upTo })
	return i >= 0, i >= 0 && hasReached(res.page.Reserved.Load(), r.list[i].serial)
}

// lockUnlessReserved takes collectiveLauncher.mu for the running call, unless that has a reservation. A launch behind the
// reservation may hold the lock while it waits for room in its stream.
func (res *resources) lockUnlessReserved(number int64) (reserved bool) {
	gpu.Poll(res.monitor.Spin, func() bool {
		locked := res.collectives.mu.TryLock()
		reserved, _ = res.reservationOf(number)
		if locked && reserved {
			res.collectives.mu.Unlock()
		}
		return locked || reserved
	})
	return reserved
}

// AwaitEarlierKernels is part of a collective that has not been launched, and that uses GPU memory. It waits
// for the kernels of the collectives before it.
func (b *Backend) AwaitEarlierKernels() {
	res := b.resources()
	if res == nil {
		return
	}
	r := b.runner
	number := r.Monitor.CallNumber
	res.watchStalls(number)
	reserved := res.lockUnlessReserved(number)
	last := res.watchdog.lastTicket(accel.PeerCollectives) // without a reservation, no later call has been launched
	if !reserved {
		res.collectives.mu.Unlock()
	}
	gpu.Poll(r.Monitor.Spin, func() bool {
		r.CheckAborted()
		_, reached := res.reservationOf(number)
		return !r.OK() || reached || !reserved && res.watchdog.hasEnded(accel.PeerCollectives, last)
	})
	if res.watchdog.hasFailure() { // their outputs are no results
		r.Fail(fault.Interrupted())
	}
}
