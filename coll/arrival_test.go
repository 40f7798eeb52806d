//go:build cgo

package coll

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/internal/testutil/gputest"
)

func TestADeadlineNamesTheRankThatAPostOnAStreamWaitedFor(t *testing.T) {
	gputest.Require(t)
	for _, behindABarrier := range []bool{false, true} {
		a, g, deadline := newApplication(t), joinGroup(t, 2, withPostTimeout(time.Millisecond)), newExpiring(t)
		if behindABarrier {
			g[0].PostBarrier()
		}
		request := a.sum(g[0], 1)
		deadline.expire()
		requireBlame(t, RankError{Absent: []int{1}}, request.Wait(deadline))
		a.Synchronize()
	}
}

func TestOneGoroutinePostsOnTheStreamsOfAllRanks(t *testing.T) {
	gputest.Require(t)
	apps := []application{newApplication(t), newApplication(t)}
	ctx, g := testContext(t), joinGroup(t, 2, withPostTimeout(8*time.Millisecond), recordWarnings)
	for round := range 3 {
		require.NoError(t, WaitAll(ctx, apps[0].sum(g[0], round), apps[1].sum(g[1], 5)))
		apps[0].requireSeen(t, round+5)
		apps[1].requireSeen(t, round+5)
	}
	assert.True(t, hasWarned(g[0], gpu.StagedWarning))
	assert.Equal(t, 3, g[0].executor.kernels.TimeoutShift)
}

func TestOnlyTheCallThatARankIsLateForIsStaged(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		for round, inGroup := range []bool{false, true} {
			var (
				algorithm string
				calls     Group
				on        = OnStream(a.Handle)
			)
			if c.Rank() == 0 {
				c.executor.kernels.Policy.PostTimeout = time.Millisecond
			} else {
				require.NoError(t, c.Recv(ctx, noBuffer, 0))
				if inGroup {
					on = calls.OnStream(a.Handle)
				}
			}
			a.produce(2 + round)
			request := c.PostAllReduce(a.in, a.out, Uint8, Sum, on, ReportAlgorithm(&algorithm))
			require.NoError(t, calls.Start(ctx))
			a.consume()
			if c.Rank() == 0 {
				require.NoError(t, c.Send(ctx, noBuffer, 1))
			}
			a.requireSeen(t, 4+2*round)
			require.NoError(t, request.Wait(ctx))
			assert.NotEqual(t, shared.Algorithm, algorithm)

			c.executor.kernels.Policy.PostTimeout = time.Hour
			require.NoError(t, c.Barrier(ctx))
			require.NoError(t, c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle), ReportAlgorithm(&algorithm)).Wait(ctx))
			assert.Equal(t, shared.Algorithm, algorithm)
		}
	}, sharedKernels)
}

func TestSendsOnStreamsMayComeBeforeTheirReceivesWithoutAGroup(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, peer := newApplication(t), 1-c.Rank()
		a.produce(7 + c.Rank())
		require.NoError(t, WaitAll(ctx, c.PostSend(a.in, peer, OnStream(a.Handle)), c.PostRecv(a.out, peer, OnStream(newApplication(t).Handle))))
		a.consume()
		a.requireSeen(t, 7+peer)
	}, "")
}
