//go:build cgo

package coll

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/gpu/proxy"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Each case captures one call of 3 ranks. In the input, block i of rank r is 2 bytes of 10r + i + the number of the launch.
func TestEveryCollectiveInAGraphAcrossHosts(t *testing.T) {
	t.Parallel()
	const root, block, untouched = 1, 2, 0xee
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		a, rank := newApplication(t), c.Rank()
		in, out, factor := a.in.Sub(1, 3*block), a.out.Sub(3, 3*block), a.in.Sub(16, 1)
		first := func(b ucm.Buffer) ucm.Buffer { return b.Sub(0, block) }
		reversed := func(b ucm.Buffer) []ucm.Buffer { return []ucm.Buffer{b.Sub(4, 2), b.Sub(2, 2), b.Sub(0, 2)} }
		onRoot := func(value func(i int) int) func(int) int {
			if rank == root {
				return value
			}
			return func(int) int { return untouched }
		}
		onlyFirst := func(value int) func(int) int {
			return func(i int) int { return []int{value, untouched, untouched}[i] }
		}
		var algorithm string
		on := OnStream(a.Handle)
		for launch := range 2 {
			value := func(rank, i int) int { return 10*rank + i + launch }
			sum := func(i int) int { return value(0, i) + value(1, i) + value(2, i) }
			for i, tc := range []struct {
				post func() Request
				want func(i int) int
			}{
				{func() Request { return c.PostAllReduce(in, out, Uint8, Sum, on, ReportAlgorithm(&algorithm)) }, sum},
				{func() Request { return c.PostAllReduce(in, out, Uint8, Sum, on, PremultiplyAt(factor.Pointer())) }, func(i int) int { return 2 * sum(i) }},
				{func() Request { return c.PostReduce(in, out, Uint8, Sum, root, on) }, onRoot(sum)},
				{func() Request { return c.PostReduceScatter(in, first(out), Uint8, Sum, on) }, onlyFirst(sum(rank))},
				{func() Request { return c.PostAllGather(first(in), out, on) }, func(i int) int { return value(i, 0) }},
				{func() Request { return c.PostAllToAll(in, out, on) }, func(i int) int { return value(i, rank) }},
				{func() Request { return c.PostAllToAllV(reversed(in), reversed(out), on) }, func(i int) int { return value(2-i, 2-rank) }},
				{func() Request { return c.PostGather(first(in), out, root, on) }, onRoot(func(i int) int { return value(i, 0) })},
				{func() Request { return c.PostScatter(in, first(out), root, on) }, onlyFirst(value(root, rank))},
				{func() Request {
					a.Copy(out.Pointer(), in.Pointer(), in.Len())
					return c.PostBroadcast(out, root, on)
				}, func(i int) int { return value(root, i) }},
			} {
				graph := a.Capture(func() { require.NoError(t, tc.post().Wait(ctx)) })
				var want []byte
				for i := range 3 {
					a.Fill(in.Pointer()+uintptr(i*block), byte(value(rank, i)), block)
					want = append(want, byte(tc.want(i)), byte(tc.want(i)))
				}
				a.Fill(factor.Pointer(), 2, 1)
				a.Fill(out.Pointer(), untouched, out.Len())
				a.Launch(graph)
				cudatest.Primary(t).AllocAndFree()
				assert.Equal(t, want, gputest.Read(t, out), "case %d", i)
				graph.Destroy()
			}
		}
		if c.executor.multihost.Enabled() {
			assert.Contains(t, algorithm, acrossHosts)
			assert.Positive(t, c.GPUMemory().Persistent)
		} else {
			assert.Equal(t, proxy.Algorithm, algorithm)
		}
		assert.NoError(t, c.Barrier(ctx))
	}, twoHosts+" "+oneQueue, noKernels+" "+oneQueue)
}

// The second graph needs more pinned memory than the first has.
func TestGraphsAcrossHostsMixWithPlainCalls(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, plain := warmedUp(ctx, t, c), newApplication(t)
		plain.Stream = a.Stream
		require.True(t, c.CanCapture())
		long := allocate(t, memtype.CUDA, 8<<10)
		graphs := []cudatest.Graph{
			captureStep(ctx, t, c, a),
			a.Capture(func() { c.PostAllReduce(long, long, Uint8, Max, OnStream(a.Handle)) }),
		}
		for round := range 4 {
			a.produce(round + c.Rank())
			a.Fill(long.Pointer(), byte(round+c.Rank()), long.Len())
			a.Launch(graphs[0])
			requests := append(plain.shift(ctx, t, c, 9), plain.sum(c, 3*round))
			a.Launch(graphs[1])
			require.NoError(t, c.WaitForGraphs(ctx))
			assert.Equal(t, []byte{byte(round + 1)}, gputest.Read(t, long.Sub(long.Len()-1, 1)))
			a.requireSeen(t, 2*(2*round+1))
			plain.requireSeen(t, 6*round)
			require.NoError(t, WaitAll(ctx, requests...))
		}
		assert.NoError(t, c.Barrier(ctx))
	}, twoHosts, noKernels)
}

func TestARankWithManagedMemoryJoinsAGraphAcrossHosts(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := newApplication(t)
		b := allocate(t, []memtype.Type{memtype.CUDA, memtype.CUDAManaged}[c.Rank()], 200)
		graph := a.Capture(func() { c.PostAllReduce(b, b, Uint8, Sum, OnStream(a.Handle)) })
		for round := range 3 {
			a.Fill(b.Pointer(), byte(round+c.Rank()), b.Len())
			a.Launch(graph)
			cudatest.Primary(t).AllocAndFree()
			assert.Equal(t, bytes.Repeat([]byte{byte(2*round + 1)}, b.Len()), gputest.Read(t, b))
		}
		assert.NoError(t, c.Barrier(ctx))
	}, twoHosts+" "+oneQueue)
}

func TestAFailedGraphAcrossHostsFillsItsOutputs(t *testing.T) {
	t.Parallel()
	const byDeadline = "COLL_TEST_DEADLINE"
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		side, err := c.Split(ctx, 0, 0)
		require.NoError(t, err)
		closeAtEnd(t, side)
		a, received := newApplication(t), newApplication(t)
		graph := a.Capture(func() {
			a.sumInPlace(c)
			c.PostRecv(received.out, 1-c.Rank(), OnStream(a.Handle))
		})
		require.NoError(t, side.Barrier(ctx))
		if c.Rank() == 1 && os.Getenv(byDeadline) == "" {
			fmt.Print(plannedExitText)
			_, _ = endBy(syscall.SIGKILL)(ctx, c)
		}
		if c.Rank() == 1 {
			assert.NoError(t, side.Barrier(ctx))
			return
		}
		a.Launch(graph)
		if os.Getenv(byDeadline) != "" {
			defer func() { assert.NoError(t, side.Barrier(ctx)) }()
			brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			assert.ErrorIs(t, c.WaitForGraphs(brief), context.DeadlineExceeded)
		} else {
			requireBlame(t, RankError{Dead: []int{1}}, c.WaitForGraphs(ctx))
			assert.Never(t, a.Idle, 100*time.Millisecond, 5*time.Millisecond)
			c.ReleaseStreams()
		}
		a.requireSeen(t, oneBits)
		received.consume()
		received.requireSeen(t, oneBits)
	}, twoHosts+" "+streamHoldVariable+"=1h", twoHosts+" "+byDeadline+"=1", noKernels+" "+byDeadline+"=1")
}

func TestACapturedGroupKeepsTheOrderOfSendsOnTwoStreams(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, forked := newApplication(t), cudatest.Primary(t).NewStream()
		graph := a.Capture(func() {
			var g Group
			forked.WaitFor(a.Stream)
			for i, stream := range []uintptr{a.Handle, forked.Handle, a.Handle} {
				if c.Rank() == 0 {
					c.PostSend(a.in.Sub(i, 1), 1, g.OnStream(stream))
				} else {
					c.PostRecv(a.out.Sub(i, 1), 0, g.OnStream(a.Handle))
				}
			}
			require.NoError(t, g.Start(ctx))
			a.WaitFor(forked)
		})
		for i := range 3 {
			a.Fill(a.in.Pointer()+uintptr(i), byte(i+1), 1)
		}
		a.Launch(graph)
		require.NoError(t, c.WaitForGraphs(ctx))
		if c.Rank() == 1 {
			a.Synchronize()
			assert.Equal(t, []byte{1, 2, 3}, gputest.Read(t, a.out.Sub(0, 3)))
		}
		assert.NoError(t, c.Barrier(ctx))
	}, twoHosts)
}

func TestTheFirstCaptureWaitsForAnEarlierReceive(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, earlier := newApplication(t), newApplication(t)
		var request Request
		if c.Rank() == 0 {
			request = c.PostRecv(earlier.out, 1, OnStream(earlier.Handle))
		}
		require.NoError(t, c.Barrier(ctx))
		if c.Rank() == 1 {
			time.Sleep(50 * time.Millisecond) // rank 0 begins its capture meanwhile
			request = c.PostSend(earlier.in, 0)
		}
		graph := a.Capture(func() { require.NoError(t, a.sumInPlace(c).Wait(ctx)) })
		require.NoError(t, request.Wait(ctx))
		a.Launch(graph)
		a.requireSeen(t, 6)
	}, twoHosts)
}

// Loading the kernels waits for the receive's stream, and its sender sends only after the capture.
func TestTheFirstCaptureLoadsNoKernelsBehindAReceive(t *testing.T) {
	t.Parallel()
	const preloads = "COLL_TEST_PRELOADS"
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, earlier := newApplication(t), newApplication(t)
		wantKernels := os.Getenv(preloads) != ""
		if wantKernels {
			require.NoError(t, c.SetUpGPU(ctx, 0))
		}
		received := c.PostRecv(earlier.out, 1-c.Rank(), OnStream(earlier.Handle))
		var algorithm string
		graph := a.Capture(func() {
			require.NoError(t, c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle), ReportAlgorithm(&algorithm)).Wait(ctx))
		})
		assert.Equal(t, wantKernels, algorithm != proxy.Algorithm)
		require.NoError(t, c.Send(ctx, ucm.Bytes(make([]byte, earlier.out.Len())), 1-c.Rank()))
		require.NoError(t, received.Wait(ctx))
		a.produce(4)
		a.Launch(graph)
		a.consume()
		a.requireSeen(t, 8)
		assert.NoError(t, c.Barrier(ctx))
	}, twoHosts, twoHosts+" "+preloads+"=1")
}

func TestAGraphFillsTheOutputOfACallThatItCouldNotCapture(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		require.ErrorIs(t, c.Broadcast(ctx, ucm.Bytes(make([]byte, 1+c.Rank())), 0), ErrMismatch)
		graph := a.Capture(func() { assert.ErrorIs(t, a.sumInPlace(c).Wait(ctx), ErrMismatch) })
		a.Launch(graph)
		a.requireSeen(t, oneBits)
	}, twoHosts, "")
}

// Rank 1 learns of the failure from rank 0, while its graph waits for a rank that is well.
func TestAGraphNamesTheCauseThatAnotherRankHasFound(t *testing.T) {
	t.Parallel()
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		side, err := c.Split(ctx, 0, 0)
		require.NoError(t, err)
		closeAtEnd(t, side)
		a := newApplication(t)
		graph := a.Capture(func() { a.sumInPlace(c) })
		if c.Rank() == 1 {
			a.Launch(graph)
		}
		require.NoError(t, side.Barrier(ctx))
		switch c.Rank() {
		case 0:
			assert.Error(t, c.Send(ctx, noBuffer, 7))
		case 1:
			a.requireSeen(t, oneBits)
			requireBlame(t, RankError{Absent: []int{0}}, c.WaitForGraphs(ctx))
		}
		assert.NoError(t, side.Barrier(ctx))
	}, twoHosts)
}

// With a blocked stream, the free would keep the host from copying, and so fail the transfers.
func TestAFreeDoesNotStallSendsAcrossHosts(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := newApplication(t)
		for first := range 2 {
			if c.Rank() != first {
				time.Sleep(50 * time.Millisecond) // the other rank is in its free by then
			}
			requests := a.shift(ctx, t, c, 5+c.Rank())
			cudatest.Primary(t).AllocAndFree()
			a.requireSeen(t, 6-c.Rank())
			require.NoError(t, WaitAll(ctx, requests...))
		}
		assert.NoError(t, c.Barrier(ctx))
	}, twoHosts, twoHosts+" "+oneQueue)
}

// The sends are on two streams, on host memory, and of growing size. The receives are one Group.
func TestSendsAcrossHostsKeepTheirOrderThroughTheProxy(t *testing.T) {
	t.Parallel()
	const count, stride = 7, 40_000
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, other := newApplication(t), cudatest.Primary(t).NewStream()
		box, want := allocate(t, memtype.CUDA, count*stride), make([]byte, count*stride)
		a.Fill(box.Pointer(), 0, box.Len())
		a.Synchronize()
		var (
			g        Group
			requests []Request
		)
		for i := range count {
			part, stream := box.Sub(i*stride, i*i*1000), []cudatest.Stream{a.Stream, a.Stream, other}[i%3]
			copy(want[i*stride:], bytes.Repeat([]byte{byte(i)}, part.Len()))
			switch {
			case c.Rank() == 1:
				requests = append(requests, c.PostRecv(part, 0, g.OnStream(a.Handle)))
			case i == 4:
				require.NoError(t, g.Start(ctx))
				requests = append(requests, c.PostSend(ucm.Bytes(want[i*stride:][:part.Len()]), 1))
			default:
				stream.Fill(box.Pointer()+uintptr(i*stride), byte(i), stride)
				requests = append(requests, c.PostSend(part, 1, g.OnStream(stream.Handle)))
			}
		}
		require.NoError(t, g.Start(ctx))
		require.NoError(t, WaitAll(ctx, requests...))
		if c.Rank() == 1 {
			assert.True(t, bytes.Equal(want, gputest.Read(t, box)))
		}
		assert.NotNil(t, c.proxy.Load())
		assert.NoError(t, c.Barrier(ctx))
	}, twoHosts)
}

func TestAFailedReceiveAcrossHostsIsFilledByItsOwnCopy(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		if c.Rank() == 1 {
			_ = c.Send(ctx, ucm.Bytes(make([]byte, 3)), 0) // it may learn of the mismatch
			return
		}
		a := newApplication(t)
		request := c.PostRecv(a.out, 1, OnStream(a.Handle))
		a.consume()
		cudatest.Primary(t).AllocAndFree()
		a.requireSeen(t, oneBits)
		assert.ErrorIs(t, request.Wait(ctx), ErrMismatch)
	}, twoHosts+" "+oneQueue)
}

// The reply is sent only after the send of the same Group has ended. Nobody waits for the last receive.
func TestASendAcrossHostsEndsBeforeTheReceiveOfItsGroup(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := newApplication(t)
		a.produce(4)
		if c.Rank() == 1 {
			require.NoError(t, c.Recv(ctx, a.out, 0, OnStream(a.Handle)))
			require.NoError(t, c.Barrier(ctx))
			assert.NoError(t, c.Send(ctx, a.out, 0))
			return
		}
		var g Group
		c.PostRecv(a.out, 1, g.OnStream(a.Handle))
		sent := c.PostSend(a.in, 1, g.OnStream(a.Handle))
		require.NoError(t, g.Start(ctx))
		a.consume()
		require.NoError(t, sent.Wait(ctx))
		require.NoError(t, c.Barrier(ctx))
		a.requireSeen(t, 4)
		assert.NoError(t, c.Close())
		assert.NoError(t, c.monitor.Failure())
	}, twoHosts)
}
