//go:build cgo

package coll

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// inOtherContexts runs test on a thread whose context is not the primary one of GPU 0.
func inOtherContexts(t *testing.T, test func(*testing.T, cudatest.Context)) {
	gpus := len(gputest.Require(t).Devices())
	t.Run("own context", func(t *testing.T) { test(t, cudatest.NewContext(t)) })
	t.Run("second GPU", func(t *testing.T) {
		if gpus < 2 {
			t.Skip("needs two GPUs")
		}
		second := cudatest.PrimaryOf(t, 1)
		defer second.Enter()()
		test(t, second)
	})
}

func TestHostBuffersFollowTheDefaultStreamOfTheirThread(t *testing.T) {
	inOtherContexts(t, func(t *testing.T, current cudatest.Context) {
		const n = 8
		ctx, comms, s := testContext(t), joinGroup(t, 2), current.DefaultStream()
		in, out := gputest.Alloc(t, memtype.Host, make([]byte, n), ucm.Pinned()), make([]byte, n)
		produce := func(value byte) {
			s.Sleep(5 * time.Millisecond)
			s.Fill(in.Pointer(), value, n)
		}

		produce(1)
		received := comms[1].PostBroadcast(ucm.Bytes(out), 0)
		require.NoError(t, comms[0].Broadcast(ctx, in, 0, OnStream(s.Handle)))
		require.NoError(t, received.Wait(ctx))
		assert.Equal(t, bytes.Repeat([]byte{1}, n), out)

		// A Group makes all but its first sequence of calls on other threads.
		produce(2)
		var g Group
		requests := []Request{
			joinGroup(t, 1)[0].PostBarrier(g.OnStream(cudatest.Primary(t).NewStream().Handle)),
			comms[0].PostBroadcast(in, 0, g.OnStream(s.Handle)),
			comms[1].PostBroadcast(ucm.Bytes(out), 0),
		}
		require.NoError(t, g.Start(ctx))
		s.Fill(in.Pointer(), 3, n)
		require.NoError(t, WaitAll(ctx, requests...))
		s.Synchronize()
		assert.Equal(t, bytes.Repeat([]byte{2}, n), out)
	})
}

func TestABarrierFollowsTheDefaultStreamOfItsThread(t *testing.T) {
	inOtherContexts(t, func(t *testing.T, current cudatest.Context) {
		ctx, c, a := testContext(t), joinGroup(t, 1, withTransports("all"))[0], newApplication(t)
		require.NoError(t, a.sum(c, 1).Wait(ctx)) // so the Comm's kernels are on GPU 0
		s, written := current.DefaultStream(), gputest.Alloc(t, memtype.Host, []byte{0}, ucm.Pinned())
		s.Sleep(50 * time.Millisecond)
		s.Fill(written.Pointer(), 1, 1)
		require.NoError(t, c.Barrier(ctx, OnStream(s.Handle)))
		assert.Equal(t, []byte{1}, written.Bytes())
	})
}
