//go:build cgo

package coll

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/diag/cachestats"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

const peerKernels = settings.GPUDriver + "=" + peer.Mode

func joinPeers(t *testing.T, size int, opts ...JoinOption) group {
	gputest.Require(t)
	return joinGroup(t, size, append(opts, withTransports("all"), withSetting(settings.GPUDriver, peer.Mode), recordWarnings)...)
}

// readyPeers returns ranks whose kernels are set up, and an application for each.
func readyPeers(t *testing.T, size int, opts ...JoinOption) (group, []application) {
	g := joinPeers(t, size, opts...)
	apps := make([]application, size)
	for rank := range apps {
		apps[rank] = newApplication(t)
	}
	g.succeed(t, func(c *Comm) error { return c.SetUpGPU(testContext(t), 0) })
	require.True(t, g[0].HasPeerKernels())
	return g, apps
}

func TestEveryCollectiveAsAPeerKernel(t *testing.T) {
	for _, c := range []struct {
		name   string
		size   int
		counts []int
		opts   []JoinOption
	}{
		{"one rank", 1, []int{0, 3, 70}, []JoinOption{tinySizes}},
		{"with flags", 3, []int{0, 150}, nil},
		{"in chunks", 4, []int{150}, []JoinOption{tinySizes}},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := joinPeers(t, c.size, c.opts...)
			tc := testCase{kind: op.AllReduce, count: 9, memory: onGPUs(t, c.size, firstGPU), stream: newStreams(t, c.size)}
			assert.Equal(t, peer.Algorithm, tc.run(testContext(t), t, g), "the first call sets the kernels up")
			runAllBy(t, g, peer.Algorithm, tc, c.counts...)
		})
	}
}

func TestEveryTypeAndReductionAsAPeerKernel(t *testing.T) {
	ctx := testContext(t)
	g, _ := readyPeers(t, 3, tinySizes)
	tc := testCase{kind: op.AllReduce, reproducible: true, memory: onGPUs(t, 3, firstGPU)}
	for _, tc.dtype = range allDTypes {
		for i, reduction := range allOps {
			tc.op, tc.premultiplied, tc.count = reduction, reduction == Sum, []int{11, 131}[(i+int(tc.dtype))%2]
			assert.Equal(t, peer.Algorithm, tc.run(ctx, t, g))
		}
	}
}

func TestPeerKernelsOnTwoGPUs(t *testing.T) {
	if len(gputest.Require(t).Devices()) < 2 {
		t.Skip("needs two GPUs")
	}
	tc := testCase{memory: onGPUs(t, 2, func(rank int) int { return rank })}
	g := joinPeers(t, 2, tinySizes)
	g.succeed(t, func(c *Comm) error { return c.SetUpGPU(testContext(t), c.Rank()) })
	runAllBy(t, g, peer.Algorithm, tc, 150)
}

func TestPeerKernelsAmongProcesses(t *testing.T) {
	t.Parallel()
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		arena := allocate(t, memtype.CUDA, windowSize)
		require.NoError(t, c.SetUpGPU(ctx, 0))
		misses := cachestats.Mapping.Misses.Load()
		runAllBy(t, group{c}, peer.Algorithm, testCase{memory: inArenas(func(int) ucm.Buffer { return arena }), stream: newStreams(t, 1)}, 150)
		assert.Equal(t, misses, cachestats.Mapping.Misses.Load(), "only the set-up maps memory")
		assert.NoError(t, c.Barrier(ctx))
	}, peerKernels+" "+oneQueue)
}

func TestARankWithOtherMemoryLaunchesItsPeerKernelLate(t *testing.T) {
	g, _ := readyPeers(t, 3, tinySizes)
	before := g[1].GPUMemory()
	for _, other := range []memtype.Type{memtype.CUDAManaged, memtype.Host} {
		memory := inMemory(func(rank int, output bool) memtype.Type {
			if rank == 1 || rank == 2 && output {
				return other
			}
			return memtype.CUDA
		})
		tc := testCase{kind: op.AllReduce, dtype: Float32, count: 40, posted: true, premultiplied: true, memory: memory}
		for _, tc.stream = range []func(int) uintptr{nil, newStreams(t, 3)} {
			for _, form := range allCollectives() {
				tc.kind, tc.varying, tc.premultiplied, tc.inPlace = form.kind, form.varying, form.kind.Traits().Reduces, !tc.inPlace
				assert.Equal(t, peer.Algorithm, tc.run(testContext(t), t, g), tc.name())
			}
		}
	}
	assert.Greater(t, g[1].GPUMemory().Suspendable, before.Suspendable)
	g.succeed(t, func(c *Comm) error { return c.Suspend(testContext(t)) })
	assert.Equal(t, before, g[1].GPUMemory())
}

// The two calls have the same signature, and each rank passes GPU memory to a different one.
func TestAPeerKernelMeetsOnlyThoseOfItsOwnCall(t *testing.T) {
	g, apps := readyPeers(t, 2)
	onHost := [][]byte{bytes.Repeat([]byte{20}, streamBytes), bytes.Repeat([]byte{2}, streamBytes)}
	sumOnHost := func(rank int) Request {
		return g[rank].PostAllReduce(ucm.Bytes(onHost[rank]), ucm.Bytes(onHost[rank]), Uint8, Sum)
	}
	requests := []Request{sumOnHost(1), apps[1].sum(g[1], 10), apps[0].sum(g[0], 1), sumOnHost(0)}
	require.NoError(t, WaitAll(testContext(t), requests...))
	apps[0].requireSeen(t, 3)
	apps[1].requireSeen(t, 30)
	assert.Equal(t, []byte{30, 3}, []byte{onHost[0][0], onHost[1][0]})
}

// The default sizes make a block copy several vectors at a time, and repeat its steps.
func TestLongCallsAsPeerKernels(t *testing.T) {
	const size, count = 2, 300_001
	ctx := testContext(t)
	g, _ := readyPeers(t, size)
	arenas := []ucm.Buffer{allocate(t, memtype.CUDA, 8<<20), allocate(t, memtype.CUDA, 8<<20)}
	aligned := func(_ *testing.T, rank int, output bool, n int) ucm.Buffer {
		at := 16 - len(guardBytes)
		if output {
			at += 4 << 20
		}
		return arenas[rank].Sub(at, n)
	}
	for _, kind := range []op.Kind{op.Broadcast, op.AllToAll} {
		assert.Equal(t, peer.Algorithm, testCase{kind: kind, dtype: Int32, count: count, memory: aligned}.run(ctx, t, g))
	}
}

func inHalvesOf(arena ucm.Buffer) func(*testing.T, int, bool, int) ucm.Buffer {
	return func(_ *testing.T, _ int, output bool, n int) ucm.Buffer {
		if output {
			return arena.Sub(arena.Len()/2, n)
		}
		return arena.Sub(0, n)
	}
}

func TestPeerKernelsOnWindows(t *testing.T) {
	t.Parallel()
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		arena := allocate(t, memtype.CUDA, 1<<20)
		window, err := c.Register(ctx, arena)
		require.NoError(t, err)
		tc := testCase{dtype: Float64, op: Avg, count: 2100, reproducible: true, memory: inHalvesOf(arena)}
		for tc.kind = op.AllReduce; tc.kind <= op.AllToAll; tc.kind++ {
			for _, tc.inPlace = range []bool{false, true} {
				tc.root = int(tc.kind) % 3
				assert.Equal(t, peer.Algorithm, tc.run(ctx, t, group{c}))
				direct := tc.kind != op.Reduce && (tc.kind != op.AllToAll || !tc.inPlace)
				assert.Equal(t, direct, c.executor.peer.LastProtocol() == accel.PeerDirect, tc.name())
			}
		}
		require.NoError(t, window.Deregister(ctx))
		tc.kind = op.AllReduce
		tc.run(ctx, t, group{c})
		assert.Equal(t, accel.PeerInChunks, c.executor.peer.LastProtocol())

		_, err = c.Register(ctx, arena)
		require.NoError(t, err)
		b := arena.Sub(8*c.Rank(), 1<<16)
		err = c.AllReduce(ctx, b, b, Float32, Sum)
		assert.ErrorIs(t, err, ErrMismatch)
		assert.ErrorContains(t, err, "at offset 8 of window")
	}, peerKernels)
}

// One goroutine makes all calls of a rank before any of the next, which works only if none waits.
func TestPostingAPeerKernelWaitsForNoPeer(t *testing.T) {
	g, apps := readyPeers(t, 2)
	received := []application{newApplication(t), newApplication(t)}
	var requests []Request
	for rank, c := range g {
		a, other := apps[rank], received[rank]
		requests = append(requests, c.PostRecv(other.out, 1-rank, OnStream(other.Handle)), a.sum(c, 1), a.sum(c, 2+rank), c.PostSend(a.in, 1-rank, OnStream(a.Handle)))
		other.consume()
		if rank == 0 {
			assert.False(t, requests[0].Test() || requests[1].Test())
		}
	}
	for rank := range g {
		apps[rank].requireSeen(t, 5)
		received[rank].requireSeen(t, 3-rank)
	}
	require.NoError(t, WaitAll(testContext(t), requests...))
	last := g[0].Recent()[3]
	assert.Equal(t, Record{Number: 3, Call: "AllReduce(count 4099, uint8, sum)", Ended: true, Algorithm: peer.Algorithm}, last)
}

func TestPeerKernelsKeepTheirOrderAcrossStreams(t *testing.T) {
	g, apps := readyPeers(t, 2)
	second, late := newApplication(t), newApplication(t)
	late.Stream = apps[1].Stream
	resume := apps[0].Block()
	requests := []Request{apps[0].sum(g[0], 1), second.sum(g[0], 10), apps[1].sum(g[1], 2), late.sum(g[1], 20)}
	assert.Never(t, second.Idle, 30*time.Millisecond, time.Millisecond)
	resume()
	apps[1].requireSeen(t, 3)
	second.requireSeen(t, 30)
	assert.NoError(t, WaitAll(testContext(t), requests...))
}

// The transfers are longer than the rings, and more than one kernel takes.
func TestAGroupOfSendsAndReceivesAsPeerKernels(t *testing.T) {
	const size, count, longest = 3, 12, 2000
	g, apps := readyPeers(t, size, tinySizes)
	random := rand.NewChaCha8([32]byte{})
	var (
		calls    Group
		requests []Request
		sent     [size][]byte
		inboxes  [size]ucm.Buffer
	)
	partOf := func(b ucm.Buffer, peer, i int) ucm.Buffer { return b.Sub((peer*count+i)*longest+i%3, i*97) }
	for rank, c := range g {
		sent[rank] = make([]byte, size*count*longest)
		_, _ = random.Read(sent[rank])
		outbox := gputest.Alloc(t, memtype.CUDA, sent[rank])
		inboxes[rank] = gputest.Alloc(t, memtype.CUDA, make([]byte, len(sent[rank])))
		on := calls.OnStream(apps[rank].Handle)
		for other := range size {
			for i := range count {
				requests = append(requests, c.PostSend(partOf(outbox, other, i), other, on), c.PostRecv(partOf(inboxes[rank], other, i), other, on))
			}
		}
	}
	require.NoError(t, calls.Start(testContext(t)))
	require.NoError(t, WaitAll(testContext(t), requests...))
	for rank := range size {
		want := make([]byte, len(sent[rank]))
		for other := range size {
			for i := range count {
				copy(partOf(ucm.Bytes(want), other, i).Bytes(), partOf(ucm.Bytes(sent[other]), rank, i).Bytes())
			}
		}
		assert.True(t, bytes.Equal(want, gputest.Read(t, inboxes[rank])), "rank %d", rank)
		assert.Zero(t, g[rank].executor.kernels.Scheduler(), "no other kernels are used")
	}
}

func TestBlockingSendsAndHostMemoryBesidePeerKernels(t *testing.T) {
	g, apps := readyPeers(t, 2)
	ctx := testContext(t)
	g.succeed(t, func(c *Comm) error {
		a := apps[c.Rank()]
		move := []func(context.Context, ucm.Buffer, int, ...CallOption) error{c.Send, c.Recv}[c.Rank()]
		a.Fill(a.out.Pointer(), byte(7+c.Rank()), streamBytes)
		onHost := []byte{byte(c.Rank())}
		assert.NoError(t, move(ctx, a.out, 1-c.Rank(), OnStream(a.Handle)))
		assert.NoError(t, move(ctx, ucm.Bytes(onHost), 1-c.Rank()))
		assert.Zero(t, onHost[0])
		a.consume()
		return checkSum(ctx, c)
	})
	apps[1].requireSeen(t, 7)
}

// captureStep captures a sum of a.in, and a shift of that sum to the next rank on a second stream.
func captureStep(ctx context.Context, t *testing.T, c *Comm, a application) cudatest.Graph {
	side := cudatest.Primary(t).NewStream()
	return a.Capture(func() {
		var calls Group
		c.PostBarrier(OnStream(a.Handle))
		side.WaitFor(a.Stream)
		c.PostAllReduce(a.in, a.in, Uint8, Sum, OnStream(a.Handle))
		c.PostAllReduce(a.in, a.in, Uint8, Sum, OnStream(side.Handle)) // only the Comm orders this after the last
		c.PostSend(a.in, (c.Rank()+1)%c.Size(), calls.OnStream(side.Handle))
		c.PostRecv(a.out, (c.Rank()+c.Size()-1)%c.Size(), calls.OnStream(side.Handle))
		require.NoError(t, calls.Start(ctx))
		a.WaitFor(side)
		a.consume()
	})
}

func TestGraphsReplayAndMixWithPlainCalls(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		first, second, plain := newApplication(t), newApplication(t), newApplication(t)
		require.NoError(t, c.SetUpGPU(ctx, 0))
		graphs := []cudatest.Graph{captureStep(ctx, t, c, first), captureStep(ctx, t, c, second)}
		for round := range 6 {
			// The streams differ, and a rank's earliest is late. So only the order of the host's calls is common to the ranks.
			resume := func() {}
			if round%2 == c.Rank() {
				resume = first.Block()
			}
			first.produce(round + c.Rank())
			first.Launch(graphs[0])
			request := plain.sum(c, 3*round)
			second.produce(7)
			second.Launch(graphs[1])
			time.Sleep(5 * time.Millisecond)
			resume()
			first.requireSeen(t, 2*(2*round+1))
			plain.requireSeen(t, 6*round)
			second.requireSeen(t, 28)
			require.NoError(t, request.Wait(ctx))
		}
		assert.NoError(t, c.Err())
		assert.NoError(t, c.Barrier(ctx))
	}, "", peerKernels)
}

func TestDeregisterWaitsForAGraph(t *testing.T) {
	ctx := testContext(t)
	g, apps := readyPeers(t, 1)
	c, a := g[0], apps[0]
	window, err := c.Register(ctx, a.in)
	require.NoError(t, err)
	graph := a.Capture(func() { c.PostAllReduce(a.in, a.in, Uint8, Sum, OnStream(a.Handle)) })
	resume := a.Block()
	a.Launch(graph)
	ended := make(chan error, 1)
	go func() { ended <- window.Deregister(ctx) }()
	assert.Never(t, func() bool { return len(ended) > 0 }, 50*time.Millisecond, time.Millisecond)
	resume()
	assert.NoError(t, <-ended)
}

func TestABlockingCallCannotBeCaptured(t *testing.T) {
	g, apps := readyPeers(t, 1)
	a := apps[0]
	a.Capture(func() {
		assert.ErrorContains(t, g[0].AllReduce(testContext(t), a.in, a.out, Uint8, Sum, OnStream(a.Handle)), "capturing")
	})
}

func TestPeerKernelsAreNotUsedAcrossHosts(t *testing.T) {
	g := joinPeers(t, 2, onHosts(2), tinySizes)
	tc := testCase{kind: op.AllReduce, count: 9, memory: onGPUs(t, 2, firstGPU)}
	assert.Equal(t, "gpu+one-shot", tc.run(testContext(t), t, g))
	assert.NoError(t, g[0].SetUpGPU(testContext(t), 0))
	assert.False(t, g[0].HasPeerKernels())
}

func TestClosingAfterTheStreamHasPassedFailsNoPeer(t *testing.T) {
	g, apps := readyPeers(t, 2)
	var requests []Request
	for value := range 50 {
		apps[0].sum(g[0], value)
		requests = append(requests, apps[1].sum(g[1], 1))
	}
	apps[0].requireSeen(t, 50)
	require.NoError(t, g[0].Close())
	assert.NoError(t, WaitAll(testContext(t), requests...))
	assert.NoError(t, g[1].Err())
}
