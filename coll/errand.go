package coll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/internal/diag/commlog"
	"github.com/weft/weft/internal/diag/ranklist"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucp"
)

// errand is a call that is queued on GPUs, and needs no more of any host unless it fails.
type errand struct {
	ctx     context.Context
	began   time.Time
	peers   []*member // all that take part
	ready   []flag    // by peer; up once its stream has reached the call
	drivers []driver
	waits   []flag // of this rank's stream; it grows under tracker.mu
	leases  []ucphook.BufferRef

	// These serve an errand that is tracked.
	request   *request
	next      *errand // in its series, or among the spent
	operation string  // of a collective, like number
	number    int64
	timing    *commlog.Queued
	letter    *letter
}

// newErrand reuses one if it can. It accepts nil.
func (g *gpu) newErrand(ctx context.Context, peers []*member) (x *errand) {
	if g == nil {
		x = new(errand)
	} else {
		g.tidying.Lock()
		x = g.spare.Get()
		g.tidying.Unlock()
	}
	x.ctx, x.began, x.peers = ctx, time.Now(), peers
	return x
}

// recycle takes an errand that has finished. The caller holds tidying.
func (g *gpu) recycle(x *errand) {
	closeLeases(x.leases)
	*x = errand{ready: x.ready[:0], drivers: x.drivers[:0], waits: x.waits[:0], leases: x.leases[:0]}
	g.spare.Put(x)
}

// retire is recycle for an errand that is not tracked.
func (g *gpu) retire(x *errand) {
	g.tidying.Lock()
	defer g.tidying.Unlock()
	g.recycle(x)
}

// end reports a tracked errand's result, to monitoring first.
func (x *errand) end(err error) {
	x.timing.End(err)
	x.request.finish(err)
}

// subject returns a tracked errand's name, and its partner if it is a letter's.
func (x *errand) subject(c *Comm) (name string, partner *member) {
	if x.letter != nil {
		return x.letter.name(), x.peers[0]
	}
	return c.nameCall(x.operation, x.number), nil
}

// driver is a rank that launches kernels for an errand.
type driver struct {
	*member
	line
	last uint32 // the number of its last launch
}

func (x *errand) finished() bool {
	return !slices.ContainsFunc(x.drivers, func(d driver) bool { return !reached(d.Finished.Load(), d.last) })
}

func (x *errand) aborted() bool {
	for i := range x.drivers { // no copy, since rescue must not read last
		if x.drivers[i].Aborted.Load() != 0 {
			return true
		}
	}
	return false
}

// leave ends a call's placing. If the caller goes on, its stream waits for the other drivers.
func (g *gpu) leave(s *series, x *errand, goesOn bool) (err error) {
	s.done = s.done[:0]
	for _, d := range x.drivers {
		s.done = append(s.done, d.doneFlag(d.last))
		if goesOn && d.rank != g.c.rank && err == nil {
			err = g.await(x, s.stream, d.doneFlag(d.last))
		}
	}
	return err
}

// trouble returns why x may never finish.
func (g *gpu) trouble(x *errand) error {
	switch gone := slices.IndexFunc(x.peers, func(m *member) bool { return m.hasLeft(x.began) }); {
	case gone >= 0:
		return &transferError{x.peers[gone], ucp.ErrPeerLost}
	case x.aborted() || x.ctx.Err() != nil || g.c.life.ctx.Err() != nil:
		return &transferError{err: errInterrupted}
	}
	return g.faulted(x.began)
}

// outcome reports whether x has finished, or else why it never may.
func (g *gpu) outcome(x *errand) (ended bool, trouble error) {
	trouble = g.trouble(x)
	if x.finished() { // it comes second, since a peer may leave as soon as it has
		return true, nil
	}
	return trouble != nil, trouble
}

// lateStreams says who a deadline was waiting for, if that was a stream.
func (x *errand) lateStreams() error {
	var late []int
	for i, f := range x.ready {
		if !f.isUp() {
			late = append(late, x.peers[i].rank)
		}
	}
	if late == nil || !errors.Is(whyEnded(x.ctx), context.DeadlineExceeded) {
		return nil
	}
	return fmt.Errorf("the GPU stream of rank %s had not reached the call", ranklist.Fold(late))
}

// lastGasp is how long a kernel may outlast the news that its process is dead.
const lastGasp = 50 * time.Millisecond

// abandon keeps the errands' kernels from starting, waits for those that have, and then
// lets this rank's streams go. It returns a BusyError if that takes too long.
func (g *gpu) abandon(errands ...*errand) error {
	var all errand
	for _, x := range errands {
		all.drivers, all.waits, all.leases = append(all.drivers, x.drivers...), append(all.waits, x.waits...), append(all.leases, x.leases...)
	}
	for _, d := range all.drivers {
		d.Aborted.Store(1)
		if d.rank == g.c.rank && g.fault.Load() != nil {
			d.Stopped.Store(1)
		}
	}
	start := time.Now()
	running := func(d driver) bool { return !d.Quiesced() && (!d.hasLeft(start) || time.Since(start) < lastGasp) }
	return g.awaitRelease(busyAfter, func() {
		poll(0, func() bool { return !slices.ContainsFunc(all.drivers, running) })
		g.watchers.Go(func() { g.keepUp(all.waits) })
		closeLeases(all.leases)
	})
}

// keepUp forces flags until the Comm has closed: a peer's stream may yet write an earlier count.
func (g *gpu) keepUp(flags []flag) {
	for pause := 100 * time.Microsecond; len(flags) > 0; pause = min(2*pause, 100*time.Millisecond) {
		for _, f := range flags {
			f.force()
		}
		select {
		case <-g.drained:
			return
		case <-time.After(pause):
		}
	}
}
