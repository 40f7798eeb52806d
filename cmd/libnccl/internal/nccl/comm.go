package nccl

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll"
)

// Handle identifies a communicator, a window or a registration in C. Handles are never reused, so a stale
// handle is an error, even while another thread aborts its communicator.
type Handle uintptr

var (
	handles atomic.Uintptr
	comms   sync.Map // of *Comm, by Handle
)

// newHandle returns a value that looks like an aligned pointer, because wrappers may check that.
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

// RankInfo is a rank, the size of its communicator, and its CUDA device.
type RankInfo struct{ Rank, Size, Device int }

// Comm is the communicator behind an ncclComm_t. mu guards the fields that follow it.
type Comm struct {
	RankInfo
	handle   Handle
	blocking bool
	timeout  time.Duration // how long a transfer may take, with its wait for the peers; 0 for no limit

	mu          sync.Mutex
	inner       *coll.Comm // nil until all ranks have joined
	phase       phase
	err         error // the error of its creation, or of a background launch
	errReported bool  // a call has returned the failure to the program
	launches    []*launch
	pending     []coll.Request // posted calls that may still be running

	preMulSums    map[int]*preMulSum
	registrations map[Handle]struct{}
	windows       map[Handle]*Window
	growID        ID // from GrowID, until Grow uses it; else zero
	suspended     bool
}

// phase says how far a communicator has been shut down. It only increases.
type phase int

const (
	active phase = iota
	finalized
	revoked
	destroyed
)

var phaseErrors = [...]error{
	finalized: badUsage("the communicator was finalized"),
	revoked:   badUsage("the communicator was revoked, by ncclCommRevoke or NCCL_SHRINK_ABORT"),
	destroyed: badUsage("the communicator was destroyed or aborted"),
}

var (
	errBusy       = badArgument("an earlier call on the communicator is in progress: wait until ncclCommGetAsyncError gives ncclSuccess")
	errSuspended  = badUsage("the communicator is suspended: call ncclCommResume first")
	errNotCreated = badUsage("the communicator is not created before ncclGroupEnd")
)

func (o options) newComm(info RankInfo, blocking bool, inner *coll.Comm) *Comm {
	c := &Comm{
		RankInfo: info, handle: newHandle(), blocking: blocking, timeout: o.timeout, inner: inner,
		preMulSums: map[int]*preMulSum{}, registrations: map[Handle]struct{}{}, windows: map[Handle]*Window{},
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
	return c.reportFailure()
}

// busy reports whether a background launch is running. The caller holds mu.
func (c *Comm) busy() bool {
	return slices.ContainsFunc(c.launches, func(l *launch) bool { return l.background })
}

// reportFailure returns the communicator's failure, if any, and records that the program has
// received it. The caller holds mu.
func (c *Comm) reportFailure() error {
	err := c.err
	if err == nil && c.inner != nil && c.phase < revoked {
		err = c.inner.Err()
	}
	c.errReported = c.errReported || err != nil
	return err
}

// checkReady returns the coll.Comm, or the reason why the communicator accepts no call. afterRevoke
// is set for the calls that are allowed on a revoked communicator.
func (c *Comm) checkReady(afterRevoke bool) (_ *coll.Comm, wasRevoked bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasRevoked = c.phase == revoked
	switch {
	case c.busy():
		err = errBusy
	case c.phase != active && (!wasRevoked || !afterRevoke):
		err = phaseErrors[c.phase]
	default:
		err = c.reportFailure()
		if err == nil && c.inner == nil {
			err = errNotCreated
		}
		if err == nil && c.suspended && !wasRevoked {
			err = errSuspended
		}
	}
	return c.inner, wasRevoked, err
}

// checkReadyOrSuspended is checkReady for the calls that a suspended communicator allows.
func (c *Comm) checkReadyOrSuspended() (*coll.Comm, error) {
	inner, _, err := c.checkReady(false)
	if errors.Is(err, errSuspended) {
		err = nil
	}
	return inner, err
}

// removeHandles makes the handles of the communicator and its windows stale, and stops its ID server.
func (c *Comm) removeHandles() {
	comms.Delete(c.handle)
	c.mu.Lock()
	defer c.mu.Unlock()
	for h := range c.windows {
		windows.Delete(h)
	}
	c.growID.closeServer()
}

// track records a posted call, and drops the oldest calls that have ended.
func (c *Comm) track(r coll.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) > 0 && c.pending[0].Test() {
		c.pending[0] = coll.Request{}
		c.pending = c.pending[1:]
	}
	c.pending = append(c.pending, r)
}

// flush waits for the posted calls. If ctx ends, it cancels them.
func (c *Comm) flush(ctx context.Context) {
	c.mu.Lock()
	pending, inner := slices.Clone(c.pending), c.inner
	c.mu.Unlock()
	defer context.AfterFunc(ctx, func() {
		for _, r := range pending {
			r.Cancel()
		}
	})()
	for _, r := range pending {
		<-r.Done()
	}
	if inner != nil {
		_ = inner.WaitForGraphs(ctx) // the communicator keeps the error
	}
}
