//go:build cgo

package coll

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

const oneBits = 0xff

// sumInPlace is sum as a training step makes it: earlier work of the stream writes the output.
func (a application) sumInPlace(c *Comm) Request {
	a.Fill(a.out.Pointer(), 3, streamBytes)
	defer a.consume()
	return c.PostAllReduce(a.out, a.out, Uint8, Sum, OnStream(a.Handle))
}

// awaitBuffers waits for requests that fail, and for their buffers.
func awaitBuffers(ctx context.Context, requests ...Request) error {
	err := WaitAll(ctx, requests...)
	if busy, ok := errors.AsType[*ucp.BusyError](err); ok {
		<-busy.Released
	}
	return err
}

// whileTheLastRankDies posts calls on all ranks, which the stream of the last never reaches. It
// returns on the other ranks when they know of its death.
func whileTheLastRankDies(ctx context.Context, t *testing.T, c *Comm, a application, post func()) {
	side, err := c.Split(ctx, 0, 0)
	require.NoError(t, err)
	closeAtEnd(t, side)
	dies := c.Rank() == c.Size()-1
	if dies {
		a.Block()
	}
	post()
	require.NoError(t, side.Barrier(ctx))
	if dies {
		fmt.Print(plannedExitText)
		_, _ = endBy(syscall.SIGKILL)(ctx, c)
	}
	require.Eventually(t, func() bool {
		if schedulerOf(c) == nil || c.executor.peer.Ready() { // only that scheduler fails a call whose stream has not reached it
			return side.monitor.Peers[c.Size()-1].Lost()
		}
		return c.monitor.Failure() != nil
	}, time.Minute, time.Millisecond)
}

// The survivors' streams write the outputs only after the failure, so an early fill would be lost.
func TestTheFillOfAFailedCallFollowsTheEarlierWork(t *testing.T) {
	t.Parallel()
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		first := warmedUp(ctx, t, c)
		second := first
		second.seen = gputest.Alloc(t, memtype.CUDA, make([]byte, streamBytes))
		var (
			requests []Request
			resume   func()
		)
		whileTheLastRankDies(ctx, t, c, first, func() {
			resume = first.Block()
			requests = []Request{first.sumInPlace(c), second.sumInPlace(c)}
		})
		resume()
		first.requireSeen(t, oneBits)
		second.requireSeen(t, oneBits)
		requireBlame(t, RankError{Dead: []int{2}}, awaitBuffers(ctx, requests...))
	}, "", sharedKernels, everyRankLeads, noKernels, twoHosts, twoHosts+" "+oneQueue)
}

// The host has released the calls before the stream gets there. With one hardware queue, it could fill nothing.
func TestKernelsFillInTheOrderOfTheirStream(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		first := warmedUp(ctx, t, c)
		second, received := first, newApplication(t)
		second.seen = gputest.Alloc(t, memtype.CUDA, make([]byte, streamBytes))
		received.Stream = first.Stream
		var (
			requests []Request
			resume   func()
		)
		whileTheLastRankDies(ctx, t, c, first, func() {
			resume = first.Block()
			requests = append([]Request{first.sumInPlace(c), second.sumInPlace(c)}, received.shift(ctx, t, c, 3)...)
		})
		require.Eventually(t, schedulerOf(c).CollectiveSlot(1).Ready(3).Signaled, time.Minute, time.Millisecond)
		resume()
		for _, a := range []application{first, second, received} {
			a.requireSeen(t, oneBits)
		}
		requireBlame(t, RankError{Dead: []int{1}}, awaitBuffers(ctx, requests...))
		assert.False(t, hasWarned(c, gpu.NotFilledWarning))
	}, sharedKernels, sharedKernels+" "+oneQueue)
}

// lateForTwoCalls cancels two sums of two ranks, which the stream of rank 1 has not reached. Rank 0 is the leader.
func lateForTwoCalls(t *testing.T, lateTimeouts ...time.Duration) (g group, apps []application, resume func()) {
	gputest.Require(t)
	apps = []application{newApplication(t), newApplication(t)}
	ctx, g := testContext(t), joinGroup(t, 2, withTransports("all"), recordWarnings)
	g.succeed(t, func(c *Comm) error { return apps[c.Rank()].sum(c, 1).Wait(ctx) })
	resume = apps[1].Block()
	requests := make([]Request, len(g))
	g.succeed(t, func(c *Comm) error {
		schedulerOf(c).LateTimeout.Store(int64(lateTimeouts[c.Rank()]))
		apps[c.Rank()].sumInPlace(c)
		requests[c.Rank()] = apps[c.Rank()].sumInPlace(c)
		return nil
	})
	requests[0].Cancel()
	return g, apps, resume
}

func TestARankWaitsForItsOwnStreamAsLongAsTheOthersDo(t *testing.T) {
	g, apps, resume := lateForTwoCalls(t, time.Hour, 0)
	require.Eventually(t, func() bool { return g[1].Err() != nil }, time.Minute, time.Millisecond)
	assert.Never(t, func() bool { return hasWarned(g[1], gpu.NotFilledWarning) }, 150*time.Millisecond, 5*time.Millisecond)
	resume()
	for _, a := range apps {
		a.requireSeen(t, oneBits)
	}
	assert.False(t, hasWarned(g[1], gpu.NotFilledWarning))
}

// The leader signals for the late stream, which its rank must not take for the stream's own signal.
func TestARankThatIsTooLateForItsFillWarns(t *testing.T) {
	g, apps, resume := lateForTwoCalls(t, 150*time.Millisecond, time.Hour)
	leader := schedulerOf(g[0])
	require.Eventually(t, leader.CollectiveSlot(1).Ready(2).Signaled, time.Minute, time.Millisecond)
	leader.LateTimeout.Store(int64(time.Hour)) // it must not wait again for the second call
	require.Eventually(t, leader.CollectiveSlot(1).Ready(3).Signaled, 5*time.Second, time.Millisecond)
	require.Eventually(t, func() bool { return hasWarned(g[1], gpu.NotFilledWarning) }, 5*time.Second, time.Millisecond)
	resume()
	apps[0].requireSeen(t, oneBits)
}

func TestACallThatFailsWithinItsPostFillsItsOutput(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		a.out = a.out.Sub(0, streamBytes-c.Rank())
		a.Fill(a.out.Pointer(), oneBits, streamBytes)
		for _, post := range []func() Request{
			func() Request { return c.PostAllReduce(a.out, a.out, Uint8, Sum, OnStream(a.Handle)) },
			func() Request { return c.PostAllReduce(a.out, a.out, Uint8, Sum, OnStream(a.Handle)) }, // the Comm has failed
			func() Request { return c.PostRecv(a.out, 0, OnStream(a.Handle)) },
		} {
			a.Fill(a.out.Pointer(), 3, a.out.Len())
			request := post()
			a.consume()
			a.requireSeen(t, oneBits)
			assert.ErrorIs(t, awaitBuffers(ctx, request), ErrMismatch)
		}
	}, "", sharedKernels+" "+oneQueue, noKernels)
}

func TestAFailedCallFillsHostMemoryButNoInput(t *testing.T) {
	gputest.Require(t)
	ctx, a, g := testContext(t), newApplication(t), joinGroup(t, 2, onHosts(2))
	input, output := []byte{1, 2}, []byte{3, 4}
	requests := []Request{
		g[0].PostBroadcast(ucm.Bytes(input), 0, OnStream(a.Handle)),
		g[0].PostBroadcast(ucm.Bytes(output), 1, OnStream(a.Handle)),
	}
	require.NoError(t, g[1].Abort())
	requireBlame(t, RankError{Dead: []int{1}}, awaitBuffers(ctx, requests...))
	a.Synchronize()
	assert.Equal(t, []byte{1, 2, oneBits, oneBits}, append(input, output...))
}

func TestAHeldStreamContinuesOnlyWhenItIsReleased(t *testing.T) {
	t.Parallel()
	const byLimit = streamHoldVariable + "=50ms"
	held := streamHoldVariable + "=1h "
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		var request Request
		whileTheLastRankDies(ctx, t, c, a, func() { request = a.sumInPlace(c) })
		if os.Getenv(streamHoldVariable) == "1h" {
			assert.Never(t, a.Idle, 300*time.Millisecond, 5*time.Millisecond)
			c.ReleaseStreams()
		}
		a.requireSeen(t, oneBits)
		requireBlame(t, RankError{Dead: []int{1}}, awaitBuffers(ctx, request))
	}, held, held+everyRankLeads, held+noKernels, held+twoHosts, byLimit)
}

func TestASlowKernelLogsWhoseStreamIsLate(t *testing.T) {
	gputest.Require(t)
	var (
		log   slowCallLog
		calls Group
	)
	apps := []application{newApplication(t), newApplication(t)}
	ctx, g := testContext(t), joinGroup(t, 2, append(log.options(), withTransports("all"))...)
	g.succeed(t, func(c *Comm) error { return apps[c.Rank()].sum(c, 1).Wait(ctx) })
	resume := apps[1].Block()
	requests := []Request{g[0].PostBarrier(calls.OnStream(apps[0].Handle)), g[1].PostBarrier(calls.OnStream(apps[1].Handle))}
	require.NoError(t, calls.Start(ctx))
	log.await(t, `missing="the GPU stream of rank 1 had not reached the call"`)
	resume()
	require.NoError(t, WaitAll(ctx, requests...))
}
