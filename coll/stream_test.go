//go:build cgo

package coll

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

const streamBytes = 4099

// application is a rank's use of a stream. Before a call it fills the buffer in, and after the
// call it copies the buffer out to seen.
type application struct {
	cudatest.Stream
	in, out, seen ucm.Buffer
}

func newApplication(t *testing.T) application {
	onGPU := func() ucm.Buffer { return gputest.Alloc(t, memtype.CUDA, make([]byte, streamBytes)) }
	return application{in: onGPU(), out: onGPU(), seen: onGPU(), Stream: cudatest.Primary(t).NewStream()}
}

func (a application) produce(value int) { a.Fill(a.in.Pointer(), byte(value), streamBytes) }
func (a application) consume()          { a.Copy(a.seen.Pointer(), a.out.Pointer(), streamBytes) }

func (a application) requireSeen(t *testing.T, value int) {
	t.Helper()
	a.Synchronize()
	require.Equal(t, bytes.Repeat([]byte{byte(value)}, streamBytes), gputest.Read(t, a.seen))
}

func TestAGroupRunsBetweenTheWorkOfItsStreams(t *testing.T) {
	gputest.Require(t)
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		apps := []application{newApplication(t), newApplication(t), newApplication(t)}
		ctx, g := testContext(t), joinGroup(t, len(apps), layout)
		round := func(post func(*Comm, application, CallOption) []Request, want func(rank int) int) {
			var (
				calls    Group
				requests []Request
			)
			for rank, a := range apps {
				a.produce(1 << rank)
				requests = append(requests, post(g[rank], a, calls.OnStream(a.Handle))...)
			}
			require.NoError(t, calls.Start(ctx))
			for _, a := range apps {
				a.consume()
			}
			for rank, a := range apps {
				a.requireSeen(t, want(rank))
			}
			assert.NoError(t, WaitAll(ctx, requests...))
		}
		round(func(c *Comm, a application, on CallOption) []Request {
			return []Request{c.PostAllReduce(a.in, a.out, Uint8, Sum, on), c.PostBarrier(on), c.PostAllReduce(a.out, a.out, Uint8, Sum, on)}
		}, func(int) int { return 21 })
		round(func(c *Comm, a application, on CallOption) []Request {
			return []Request{c.PostRecv(a.out, (c.Rank()+2)%3, on), c.PostSend(a.in, (c.Rank()+1)%3, on)}
		}, func(rank int) int { return 1 << ((rank + 2) % 3) })
		round(func(c *Comm, a application, on CallOption) []Request {
			return []Request{c.PostSend(a.in, c.Rank(), on), c.PostRecv(a.out, c.Rank(), on)}
		}, func(rank int) int { return 1 << rank })
	})
}

func TestCallsThatCannotBeOrderedFail(t *testing.T) {
	gputest.Require(t)
	ctx, a := testContext(t), newApplication(t)
	alone := func() *Comm { return joinGroup(t, 1)[0] }
	var g Group
	assert.ErrorIs(t, alone().Barrier(ctx, g.OnStream(a.Handle)), op.ErrBlockingInGroup)
	assert.ErrorIs(t, alone().Send(ctx, a.in, 0, g.OnStream(a.Handle)), op.ErrBlockingInGroup)
	assert.NoError(t, g.Start(ctx))

	alone().PostAllReduce(a.in, a.out.Sub(0, 8), Uint8, Sum, g.OnStream(a.Handle))
	assert.ErrorContains(t, g.Start(ctx), "send has 4099 bytes, but recv has 8")
	first, second := alone(), alone()
	require.NoError(t, first.AllReduce(ctx, a.in, a.out, Uint8, Sum)) // setting up would end the capture
	a.Capture(func() {
		assert.ErrorContains(t, first.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle)).Wait(ctx), "capturing")
		assert.ErrorContains(t, second.PostSend(a.in, 0, OnStream(a.Handle)).Wait(ctx), "capturing")
	})
}

func TestStartPutsADeadlineOnTheWaitForPeers(t *testing.T) {
	gputest.Require(t)
	a := newApplication(t)
	for _, post := range []func(*Comm, CallOption) Request{
		func(c *Comm, on CallOption) Request { return c.PostAllReduce(a.in, a.out, Uint8, Sum, on) },
		func(c *Comm, on CallOption) Request { return c.PostSend(a.in, 1, on) },
	} {
		var g Group
		late, request := newExpiring(t), post(joinGroup(t, 2, withTransports("all"))[0], g.OnStream(a.Handle))
		late.expire()
		err := g.Start(late)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		requireBlame(t, RankError{Absent: []int{1}}, err, request.Wait(testContext(t)))
		a.Synchronize()
	}
}

func TestAGroupOnThePerThreadStream(t *testing.T) {
	gputest.Require(t)
	a, ctx, comms := newApplication(t), testContext(t), joinGroup(t, 2)
	defer cudatest.Primary(t).Enter()()
	a.Handle = accel.PerThreadStream
	a.produce(4)
	var g Group
	requests := []Request{
		comms[0].PostReduce(a.in, a.out, Uint8, Sum, 0, g.OnStream(a.Handle)),
		comms[1].PostReduce(a.in, noBuffer, Uint8, Sum, 0, g.OnStream(a.Handle)),
	}
	require.NoError(t, g.Start(ctx))
	a.consume()
	a.requireSeen(t, 8)
	assert.NoError(t, WaitAll(ctx, requests...))
}

func TestAQueuedCallAllocatesOnlyItsRequest(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector allocates")
	}
	gputest.Require(t)
	ctx, c, a := testContext(t), joinGroup(t, 1, withTransports("all"))[0], newApplication(t)
	var err error
	allocations := math.Inf(1)
	for range 50 { // the least, since a call after a pause also starts the watchdog
		allocations = min(allocations, testing.AllocsPerRun(1, func() {
			err = cmp.Or(err, c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle)).Wait(ctx))
		}))
	}
	require.NoError(t, err)
	assert.LessOrEqual(t, allocations, 5.0, "the call, its request and channel, and its context and cancel function")
}
