package coll

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/ucp"
)

// Cancel first tests whether the call has ended, and then cancels it. This test makes only the second
// step, as if the call had ended between the two.
func TestLateCancelDoesNotAffectLaterCalls(t *testing.T) {
	ctx, g := testContext(t), joinGroup(t, 2)
	first, queued := g[0].PostBarrier(), g[0].PostBarrier()
	require.NoError(t, g[1].Barrier(ctx))
	<-first.Done()
	first.r.Cancel(context.Canceled)
	require.NoError(t, WaitAll(ctx, g[1].PostBarrier(), first, queued))

	queued.r.Cancel(context.DeadlineExceeded)
	require.NoError(t, WaitAll(ctx, g[0].PostBarrier(), g[1].PostBarrier()))
}

// stallingHandler blocks the first log record after it is armed. A worker logs a new
// endpoint while it holds its lock, so this stands in for a driver call that blocks there.
type stallingHandler struct {
	slog.Handler
	armed            atomic.Bool
	entered, release chan struct{}
}

func (h *stallingHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h *stallingHandler) Handle(_ context.Context, r slog.Record) error {
	if r.Message == "weft: endpoint is up" && h.armed.Swap(false) {
		close(h.entered)
		<-h.release
	}
	return nil
}

// stallWorker returns rank 0 of two while it waits in a Barrier. Its worker's lock is held until resume.
func stallWorker(t *testing.T) (c *Comm, barrier Request, resume func()) {
	h := &stallingHandler{Handler: slog.DiscardHandler, entered: make(chan struct{}), release: make(chan struct{})}
	c = joinGroup(t, 2, onHosts(2), WithWorkerOptions(ucp.WithLogger(slog.New(h))))[0]
	barrier = c.PostBarrier()
	group{c}.awaitCall(t, 1)
	h.armed.Store(true)
	ctx := testContext(t)
	connected := inBackground(func() error {
		_, err := c.monitor.Connect(ctx, c.monitor.Peers[0])
		return err
	})
	<-h.entered
	resume = sync.OnceFunc(func() {
		close(h.release)
		_ = connected() // it fails if the Comm has closed meanwhile
	})
	t.Cleanup(resume)
	return c, barrier, resume
}

func requireEnds(t *testing.T, s fault.CancelScope) {
	t.Helper()
	select {
	case <-s.Ctx.Done():
	case <-testContext(t).Done():
		require.FailNow(t, "the Comm waits for the worker's lock")
	}
}

// GPU streams are released when CloseScope is cancelled, and the stalled driver call waits for that.
func TestAbortCancelsCallsWhileTheWorkerIsStalled(t *testing.T) {
	c, barrier, resume := stallWorker(t)
	aborted := inBackground(c.Abort)
	requireEnds(t, c.monitor.CloseScope)
	requireEnds(t, c.monitor.CollScope)
	assert.ErrorIs(t, c.Err(), ucp.ErrClosed)
	resume()
	require.NoError(t, aborted())
	assert.ErrorIs(t, barrier.Wait(testContext(t)), ucp.ErrClosed)
}

func TestAFailureIsRecordedWhileTheWorkerIsStalled(t *testing.T) {
	c, barrier, resume := stallWorker(t)
	ctx := testContext(t)
	refused := inBackground(func() error { return c.Send(ctx, noBuffer, 7) })
	requireEnds(t, c.monitor.P2PScope)
	assert.Len(t, c.Recent(), 2, "Monitor.Mu is free")
	resume()
	assert.ErrorContains(t, refused(), "no such rank")
	assert.Error(t, barrier.Wait(ctx))
}

func TestACollectiveNamesTheFailedSendThatInterruptedIt(t *testing.T) {
	ctx, g := testContext(t), joinGroup(t, 2)
	barrier := g[0].PostBarrier()
	g[:1].awaitCall(t, 1)
	require.Error(t, g[0].Send(ctx, noBuffer, 7))
	err := barrier.Wait(ctx)
	requireBlame(t, RankError{Absent: []int{0}}, err)
	assert.ErrorContains(t, err, "no such rank")
}
