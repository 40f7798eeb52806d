package coll

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

func TestPostedAndBlockingCallsKeepTheirOrder(t *testing.T) {
	ctx, g := testContext(t), joinGroup(t, 3)
	g.succeed(t, func(c *Comm) error {
		var (
			data     = []int64{1}
			b        = ucm.Slice(data)
			requests []Request
		)
		for i := range 20 {
			if (i+c.Rank())%4 != 0 {
				requests = append(requests, c.PostAllReduce(b, b, Int64, Sum, Label(uint64(i))))
			} else if err := c.AllReduce(ctx, b, b, Int64, Sum, Label(uint64(i))); err != nil {
				return err
			}
		}
		err := WaitAll(ctx, requests...)
		assert.Equal(t, int64(3486784401), data[0], "3 to the 20th")
		return err
	})
}

func TestWaitConsumesARequest(t *testing.T) {
	ctx, g := testContext(t), joinGroup(t, 2)
	first := g[0].PostBarrier()
	assert.False(t, first.Test())
	require.NoError(t, g[1].Barrier(ctx))
	<-first.Done()
	first.Cancel() // too late to matter
	require.NoError(t, first.Wait(ctx))
	assert.ErrorIs(t, first.Wait(ctx), ucp.ErrClosed)
	assert.ErrorIs(t, Request{}.Wait(ctx), ucp.ErrClosed)
	require.NoError(t, WaitAll(ctx, g[0].PostBarrier(), g[1].PostBarrier()))
}

func TestDeadlineOfAQueuedCallNamesWhoHoldsUpTheQueue(t *testing.T) {
	deadline, g := newExpiring(t), joinGroup(t, 2)
	first, second := g[0].PostBarrier(), g[0].PostBarrier()
	deadline.expire()
	errs := []error{second.Wait(deadline), first.Wait(testContext(t)), g[0].PostBarrier().Wait(testContext(t))}
	requireBlame(t, RankError{Absent: []int{1}}, errs...)
	assert.ErrorIs(t, errs[0], context.DeadlineExceeded)
}

func TestCloseEndsPostedCalls(t *testing.T) {
	ctx, c := testContext(t), joinGroup(t, 2)[0]
	requests := []Request{c.PostBarrier(), c.PostBarrier(), c.PostRecv(ucm.Bytes(nil), 1), c.PostRecv(ucm.Bytes(nil), 1)}
	require.NoError(t, c.Close())
	for _, r := range append(requests, c.PostBarrier(), c.PostSend(ucm.Bytes(nil), 1)) {
		assert.ErrorIs(t, r.Wait(ctx), ucp.ErrClosed)
	}
}

func TestAGroupOfSendsAndReceives(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		ctx, g := testContext(t), joinGroup(t, 6, layout) // so that ranks 3 apart have yet to connect
		lengths := []int{0, 1, 1 << 16, 3}
		g.succeed(t, func(c *Comm) error {
			var (
				requests  []Request
				got, want [][]int32
			)
			message := func(from, to, i int) []int32 {
				data := make([]int32, lengths[i])
				if len(data) > 0 {
					data[len(data)-1] = int32(100*from + 10*to + i)
				}
				return data
			}
			for peer := range c.Size() {
				for i := range lengths {
					requests = append(requests, c.PostSend(ucm.Slice(message(c.Rank(), peer, i)), peer, Label(uint64(i))))
				}
			}
			requests = append(requests, c.PostBarrier())
			for peer := range c.Size() {
				for i, n := range lengths {
					got, want = append(got, make([]int32, n)), append(want, message(peer, c.Rank(), i))
					requests = append(requests, c.PostRecv(ucm.Slice(got[len(got)-1]), peer, Label(uint64(i))))
				}
			}
			err := WaitAll(ctx, requests...)
			assert.True(t, slices.EqualFunc(want, got, slices.Equal))
			return err
		})
	})
}

func TestSendAndRecvOnGPUMemory(t *testing.T) {
	gputest.Require(t)
	ctx, g := testContext(t), joinGroup(t, 2)
	onGPU := inMemory(func(int, bool) memtype.Type { return memtype.CUDA })
	from, to := onGPU(t, 0, false, len(guardBytes)), onGPU(t, 1, true, len(guardBytes))
	require.NoError(t, ucm.Copy(from, ucm.Bytes(guardBytes)))
	require.NoError(t, WaitAll(ctx, g[0].PostSend(from, 1), g[1].PostRecv(to, 0)))
	assert.Equal(t, guardBytes, contentOf(t, to))
}

func TestRecvChecksLengthAndLabel(t *testing.T) {
	for want, receive := range map[string]func(context.Context, *Comm) error{
		"4 bytes":              func(ctx context.Context, c *Comm) error { return c.Recv(ctx, ucm.Bytes(make([]byte, 4)), 0) },
		"9 bytes":              func(ctx context.Context, c *Comm) error { return c.Recv(ctx, ucm.Bytes(make([]byte, 9)), 0) },
		"8 bytes with label 1": func(ctx context.Context, c *Comm) error { return c.Recv(ctx, ucm.Bytes(make([]byte, 8)), 0, Label(1)) },
	} {
		ctx, g := testContext(t), joinGroup(t, 2)
		require.NoError(t, g[0].Send(ctx, ucm.Bytes(make([]byte, 8)), 1))
		err := receive(ctx, g[1])
		require.ErrorIs(t, err, ErrMismatch)
		assert.ErrorContains(t, err, "rank 0 sent 8 bytes, but rank 1 expected "+want)
		requireBlame(t, RankError{Absent: []int{1}}, g[0].Recv(ctx, ucm.Bytes(nil), 1), g[0].Err())
	}
}

func TestARecvDependsOnItsPeerAlone(t *testing.T) {
	ctx, g, b := testContext(t), joinGroup(t, 4), ucm.Bytes(nil)
	require.NoError(t, g[3].Send(ctx, b, 0))
	require.NoError(t, g[3].Close())
	require.NoError(t, errors.Join(g[0].Recv(ctx, b, 3), g[0].Send(ctx, b, 1), g[1].Recv(ctx, b, 0)))
	requireBlame(t, RankError{Dead: []int{3}}, g[0].Recv(ctx, b, 3))

	deadline, g := newExpiring(t), joinGroup(t, 3)
	deadline.expire()
	err := g[0].Recv(deadline, b, 2)
	requireBlame(t, RankError{Absent: []int{2}}, err)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}
