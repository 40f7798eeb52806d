package nccl

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll"
)

// Handle stands for a communicator or a registration in C. None is used twice, so a
// stale one is an error, even while another thread aborts its communicator.
type Handle uintptr

var (
	handles atomic.Uintptr
	comms   sync.Map // of *Comm, by Handle
)

// newHandle returns what looks like an aligned pointer, since wrappers may check that.
func newHandle() Handle { return Handle(handles.Add(1)<<4 + 1<<16) }

// Find returns the communicator that h stands for.
func Find(h Handle) (*Comm, error) {
	if c, ok := comms.Load(h); ok {
		return c.(*Comm), nil
	}
	if h == 0 {
		return nil, badArgument("the communicator is NULL")
	}
	return nil, badArgument("%#x is no communicator, or one that was destroyed or aborted", h)
}

// Place is a rank's place in a communicator, and its CUDA device.
type Place struct{ Rank, Size, Device int }

// Comm is what an ncclComm_t stands for.
type Comm struct {
	Place
	handle   Handle
	blocking bool
	timeout  time.Duration // for peers to make a transfer, or 0

	mu       sync.Mutex
	inner    *coll.Comm // nil until all ranks have met
	phase    phase
	err      error // of its making, or of a launch in the background
	told     bool  // the program has been given its failure
	launches []*launch
	pending  []coll.Request // may not have ended

	sums          map[int]*sum
	registrations map[Handle]struct{}
}

// phase only rises.
type phase int

const (
	working phase = iota
	finalized
	revoked
	gone
)

var refusals = [...]error{
	finalized: misuse("the communicator was finalized"),
	revoked:   misuse("the communicator was revoked, or given up for a shrunk one"),
	gone:      misuse("the communicator was destroyed or aborted"),
}

var (
	errBusy   = badArgument("an earlier call on the communicator is in progress: wait until ncclCommGetAsyncError gives ncclSuccess")
	errUnmade = misuse("the communicator is not made before ncclGroupEnd")
)

func (o options) newComm(place Place, blocking bool, inner *coll.Comm) *Comm {
	c := &Comm{
		Place: place, handle: newHandle(), blocking: blocking, timeout: o.timeout, inner: inner,
		sums: map[int]*sum{}, registrations: map[Handle]struct{}{},
	}
	comms.Store(c.handle, c)
	return c
}

// State is nil, ErrInProgress, or why the communicator has failed.
func (c *Comm) State() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy() {
		return ErrInProgress
	}
	return c.failure()
}

// busy needs mu held.
func (c *Comm) busy() bool {
	return slices.ContainsFunc(c.launches, func(l *launch) bool { return l.background })
}

// failure is for telling the program. The caller holds mu.
func (c *Comm) failure() error {
	err := c.err
	if err == nil && c.inner != nil && c.phase < revoked {
		err = c.inner.Err()
	}
	c.told = c.told || err != nil
	return err
}

// ready says why the communicator takes no call. afterRevoke is for the calls that a revoked one takes.
func (c *Comm) ready(afterRevoke bool) (_ *coll.Comm, wasRevoked bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasRevoked = c.phase == revoked
	switch {
	case c.busy():
		err = errBusy
	case c.phase != working && (!wasRevoked || !afterRevoke):
		err = refusals[c.phase]
	default:
		err = c.failure()
		if err == nil && c.inner == nil {
			err = errUnmade
		}
	}
	return c.inner, wasRevoked, err
}

// track notes a posted call, and forgets those before it that have ended.
func (c *Comm) track(r coll.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) > 0 && c.pending[0].Test() {
		c.pending[0], c.pending = coll.Request{}, c.pending[1:]
	}
	c.pending = append(c.pending, r)
}

// flush waits for the posted calls. If ctx ends, it cancels them.
func (c *Comm) flush(ctx context.Context) {
	c.mu.Lock()
	pending := slices.Clone(c.pending)
	c.mu.Unlock()
	defer context.AfterFunc(ctx, func() {
		for _, r := range pending {
			r.Cancel()
		}
	})()
	for _, r := range pending {
		<-r.Done()
	}
}

// advance raises the phase.
func (c *Comm) advance(to phase) (inner *coll.Comm, launches []*launch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase = max(c.phase, to)
	return c.inner, slices.Clone(c.launches)
}

// Finalize waits for the posted calls, and refuses later ones.
func (c *Comm) Finalize(g *Group) error {
	if _, _, err := c.ready(false); err != nil {
		return err
	}
	return g.submit(job{comm: c, manage: func(ctx context.Context) error {
		c.advance(finalized)
		c.flush(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.failure()
	}})
}

// Destroy waits for the posted calls, and frees the communicator whatever came of them.
// It returns a failure only if no call has yet.
func (c *Comm) Destroy(g *Group) error {
	c.mu.Lock()
	busy := c.busy()
	c.mu.Unlock()
	if busy {
		return errBusy
	}
	return g.submit(job{comm: c, waits: true, manage: func(ctx context.Context) (err error) {
		c.flush(ctx)
		c.mu.Lock()
		if !c.told {
			err = c.failure()
		}
		c.mu.Unlock()
		comms.Delete(c.handle)
		if inner, _ := c.advance(gone); inner != nil {
			err = cmp.Or(err, inner.Close())
		}
		return err
	}})
}

// Abort ends all that the communicator does, on any thread, and frees it.
func (c *Comm) Abort() error {
	comms.Delete(c.handle)
	inner, launches := c.advance(gone)
	for _, l := range launches {
		l.cancel()
	}
	if inner != nil {
		_ = inner.Abort() // it could only tell what was dropped
	}
	for _, l := range launches {
		<-l.done
	}
	if late, _ := c.advance(gone); late != inner { // the ranks met just now
		_ = late.Abort()
	}
	return nil
}

// Revoke ends all that the communicator does, and clears its failure, since programs then
// wait for success. It can still be split, shrunk and freed.
func (c *Comm) Revoke() error {
	_, launches := c.advance(revoked)
	for _, l := range launches {
		l.cancel()
	}
	ended, end := context.WithCancel(context.Background())
	end()
	c.flush(ended) // a launch may be waiting behind these
	for _, l := range launches {
		<-l.done
	}
	c.flush(ended)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		c.err = nil
	}
	return nil
}
