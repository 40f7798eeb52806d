//go:build cgo

package coll

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

const acrossHosts = gpu.Algorithm + "+"

// onHostsNamed puts rank i on the host that the ith letter names.
func onHostsNamed(letters string) JoinOption {
	return func(c *joinOptions) { c.HostName = func(rank int) string { return letters[rank:][:1] } }
}

// runAllAcrossHosts makes every collective in many forms, and returns the algorithms that were used.
func runAllAcrossHosts(t *testing.T, g group, base testCase, counts ...int) map[string]bool {
	ctx, iteration, used := testContext(t), 0, map[string]bool{}
	for _, form := range allCollectives() {
		for _, count := range counts {
			for _, inPlace := range []bool{false, true} {
				iteration++
				tc := base
				tc.kind, tc.varying, tc.count, tc.inPlace, tc.reproducible = form.kind, form.varying, count, inPlace, iteration%4 == 0
				tc.dtype, tc.op = []DType{Int64, Float16, Int8, Float32, BFloat16}[iteration%5], []Op{Sum, Avg, Max}[iteration%3]
				tc.root, tc.posted = iteration/2%g[0].Size(), iteration%7 < 4
				tc.premultiplied = tc.kind.Traits().Reduces && tc.op == Sum && iteration%11 < 8
				algorithm := tc.run(ctx, t, g)
				require.Contains(t, algorithm, acrossHosts, "%s, %+v", tc.name(), tc)
				used[algorithm] = true
			}
		}
	}
	return used
}

func TestEveryCollectiveAcrossHostsOnGPUs(t *testing.T) {
	gputest.Require(t)
	for _, c := range []struct{ hosts, forced, want string }{
		{"aabb", "", "one-shot"}, {"ab", "doubling", "one-shot"}, {"abacb", "pairwise", "pairwise"}, {"abcde", "tree", "tree"}, {"aabcbcc", "ring", "ring"},
		{"aaaab", "tree", "tree"},
	} {
		t.Run(c.hosts+" "+c.forced, func(t *testing.T) {
			size := len(c.hosts)
			opts := []JoinOption{withTransports("all"), onHostsNamed(c.hosts), tinySizes, recordWarnings}
			if c.forced != "" {
				opts = append(opts, WithAlgorithm(c.forced))
			}
			g := joinGroup(t, size, opts...)
			assert.Contains(t, runAllAcrossHosts(t, g, testCase{memory: onGPUs(t, size, firstGPU)}, unlessShort(1, 75)...), acrossHosts+c.want)
			assert.False(t, hasWarned(g[0], gpu.StagedWarning))
			assert.Positive(t, g[0].GPUMemory().Suspendable)
		})
	}
}

func TestSuspendFreesTheScratchOfCallsAcrossHosts(t *testing.T) {
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		arena := allocate(t, memtype.CUDA, windowSize)
		tc := testCase{kind: op.AllReduce, dtype: Int64, op: Sum, count: 45, posted: true, memory: inArenas(func(int) ucm.Buffer { return arena })}
		tc.stream = newStreams(t, 1)
		for range 2 {
			warmedUp(ctx, t, c)
			assert.Contains(t, tc.run(ctx, t, group{c}), acrossHosts)
			held, freed := c.GPUMemory().Suspendable, make(chan int, 16)
			stop := ucm.Subscribe(func(e ucm.Event) {
				if e.Kind == ucm.Released && e.Type == memtype.CUDA {
					freed <- e.Len
				}
			})
			require.NoError(t, c.Suspend(ctx))
			assert.InDelta(t, held, <-freed, 1024) // the engine's counters are not from ucm
			stop()
			assert.Zero(t, c.GPUMemory())
			require.NoError(t, c.Resume(ctx))
		}
	}, twoHosts)
}

func TestEveryCollectiveAcrossHostsOnStreams(t *testing.T) {
	inProcesses(t, 5, func(ctx context.Context, t *testing.T, c *Comm) {
		arena := allocate(t, []memtype.Type{memtype.CUDA, memtype.CUDAManaged}[c.Rank()/4], windowSize)
		warmedUp(ctx, t, c)
		runAllAcrossHosts(t, group{c}, testCase{memory: inArenas(func(int) ucm.Buffer { return arena }), stream: newStreams(t, 1)}, 45)
		assert.False(t, hasWarned(c, gpu.StagedWarning))
		assert.NoError(t, c.Barrier(ctx))
	}, twoHosts+" "+oneQueue)
}

// The CPU must give the same bits, so 16- and 8-bit floats are rounded once.
func TestEveryTypeAndReductionAcrossHosts(t *testing.T) {
	gputest.Require(t)
	tc := testCase{kind: op.AllReduce, count: 67, reproducible: true, memory: onGPUs(t, 4, firstGPU)}
	ctx, g := testContext(t), joinGroup(t, 4, withTransports("all"), onHosts(2))
	for _, tc.dtype = range allDTypes {
		for _, tc.op = range allOps {
			assert.Contains(t, tc.run(ctx, t, g), acrossHosts)
		}
	}
	requireRoundedOnce(ctx, t, g, tc)
}

func TestNarrowFloatsAreWidenedAcrossManyRanks(t *testing.T) {
	gputest.Require(t)
	const size = accel.MaxOperands + 1
	tc := testCase{kind: op.AllReduce, count: 67, memory: onGPUs(t, size, firstGPU)}
	ctx, g := testContext(t), joinGroup(t, size, withTransports("all"), onHosts(5))
	for _, tc.dtype = range []DType{Float16, BFloat16, Float8E4M3, Float8E5M2} {
		for _, tc.op = range []Op{Sum, Avg} {
			assert.Contains(t, tc.run(ctx, t, g), acrossHosts)
		}
	}
	requireRoundedOnce(ctx, t, g, tc)
}

// requireRoundedOnce takes an average for which each host's sum is beyond the largest half.
func requireRoundedOnce(ctx context.Context, t *testing.T, g group, tc testCase) {
	g.succeed(t, func(c *Comm) error {
		b := tc.memory(t, c.Rank(), false, 2)
		require.NoError(t, ucm.Copy(b, ucm.Bytes(appendElement(nil, Float16, encodeFloat(Float16, 49152)))))
		err := c.AllReduce(ctx, b, b, Float16, Avg)
		assert.Equal(t, appendElement(nil, Float16, encodeFloat(Float16, 49152)), contentOf(t, b))
		return err
	})
}

func TestRanksWithOtherMemoryJoinTheKernelsAcrossHosts(t *testing.T) {
	gputest.Require(t)
	mixed := inMemory(func(rank int, _ bool) memtype.Type {
		return []memtype.Type{memtype.CUDA, memtype.Host, memtype.CUDAManaged}[rank]
	})
	ctx, g := testContext(t), joinGroup(t, 3, withTransports("all"), onHosts(2), tinySizes)
	tc := testCase{kind: op.AllReduce, dtype: Float32, count: 99, memory: mixed}
	assert.NotContains(t, tc.run(ctx, t, g), acrossHosts, "two ranks have no GPU yet")
	tc.memory = onGPUs(t, 3, firstGPU)
	assert.Contains(t, tc.run(ctx, t, g), acrossHosts)
	runAllAcrossHosts(t, g, testCase{memory: mixed, stream: newStreams(t, 3)}, 9)
	tc.memory = nil
	assert.NotContains(t, tc.run(ctx, t, g), acrossHosts, "no rank has GPU memory")
}

func TestWhatNoKernelAcrossHostsServesIsStaged(t *testing.T) {
	gputest.Require(t)
	ctx, g := testContext(t), joinGroup(t, 2, withTransports("all"), onHosts(2), recordWarnings)
	tc := testCase{kind: op.AllReduce, dtype: Float16, count: 9, memory: onGPUs(t, 2, firstGPU)}
	assert.Contains(t, tc.run(ctx, t, g), acrossHosts)
	g.succeed(t, func(c *Comm) error {
		b := tc.memory(t, c.Rank(), false, 1)
		require.NoError(t, ucm.Copy(b, ucm.Bytes([]byte{1 << c.Rank()})))
		err := c.AllReduce(ctx, b, b, Uint8, Or)
		assert.Equal(t, []byte{3}, contentOf(t, b))
		return err
	})
	assert.True(t, hasWarned(g[0], gpu.StagedWarning))

	for _, err := range g.each(func(c *Comm) error {
		b := tc.memory(t, c.Rank(), false, 8)
		return c.AllReduce(ctx, b, b, Int32, []Op{Sum, Or}[c.Rank()])
	}) {
		assert.ErrorIs(t, err, ErrMismatch)
	}
}

func TestGPUsThatCannotReachEachOtherCountAsHosts(t *testing.T) {
	gputest.RequireDouble(t)
	tc := testCase{kind: op.AllReduce, count: 99, memory: onGPUs(t, 5, func(rank int) int { return rank / 3 })}
	for i, transports := range []string{"^cuda_ipc", "^sm"} {
		g := joinGroup(t, 5, withTransports(transports), onHosts(2-i))
		assert.Contains(t, tc.run(testContext(t), t, g), acrossHosts, transports)
	}
}

func TestAFirstPostAcrossHostsWaitsOnlyForAWhile(t *testing.T) {
	gputest.Require(t)
	apps := []application{newApplication(t), newApplication(t)}
	ctx, g := testContext(t), joinGroup(t, 2, withTransports("all"), onHosts(2), withPostTimeout(time.Millisecond))
	post := func(on func(uintptr) CallOption, start func()) string {
		var requests []Request
		algorithms := make([]string, len(g))
		for rank, a := range apps {
			a.produce(2)
			requests = append(requests, g[rank].PostAllReduce(a.in, a.out, Uint8, Sum, on(a.Handle), ReportAlgorithm(&algorithms[rank])))
		}
		start()
		require.NoError(t, WaitAll(ctx, requests...))
		apps[0].consume()
		apps[0].requireSeen(t, 4)
		return algorithms[0]
	}
	assert.NotContains(t, post(OnStream, func() {}), acrossHosts)
	var calls Group
	assert.Contains(t, post(calls.OnStream, func() { require.NoError(t, calls.Start(ctx)) }), acrossHosts)
	assert.Contains(t, post(OnStream, func() {}), acrossHosts)
}

// A free waits for the stream, and meanwhile keeps all work from being queued.
func TestAPostAcrossHostsNeedsNeitherItsPeersNorTheDriver(t *testing.T) {
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		a, other := warmedUp(ctx, t, c), newApplication(t)
		if c.Rank() > 0 { // rank 0's posts have to return without this rank's
			require.NoError(t, c.Recv(ctx, noBuffer, 0))
		}
		var algorithm string
		requests := []Request{a.sum(c, 5), other.sum(c, 6), c.PostAllReduce(a.in, a.in, Uint8, Sum, OnStream(a.Handle), ReportAlgorithm(&algorithm))}
		for rank := 1; rank < c.Size() && c.Rank() == 0; rank++ {
			require.NoError(t, c.Send(ctx, noBuffer, rank))
		}
		cudatest.Primary(t).AllocAndFree()
		a.requireSeen(t, 15)
		other.requireSeen(t, 18)
		assert.NoError(t, WaitAll(ctx, requests...))
		assert.Contains(t, algorithm, acrossHosts)
	}, twoHosts+" "+oneQueue)
}

func TestEachRankSendsItsOwnShareAcrossHosts(t *testing.T) {
	gputest.Require(t)
	const hosts, perHost, n = 3, 2, 600 << 10
	ctx, g := testContext(t), joinGroup(t, hosts*perHost, withTransports("all"), onHosts(hosts))
	g.succeed(t, func(c *Comm) error {
		b := gputest.Alloc(t, memtype.CUDA, make([]byte, n))
		sent := c.executor.runner.BytesSent
		err := c.AllReduce(ctx, b, b, Int64, Sum)
		for peer, bytes := range sent {
			want := 0
			if peer != c.Rank() && peer/hosts == c.Rank()/hosts {
				want = 2 * n / perHost / hosts
			}
			assert.InDelta(t, want, bytes, 16<<10, "from %d to %d", c.Rank(), peer)
		}
		return err
	})
}

func TestARefusedPostLeavesTheKernelsAcrossHostsUsable(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		var name string
		require.NoError(t, c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle), ReportAlgorithm(&name)).Wait(ctx))
		assert.Contains(t, name, "gpu+", "before")
		require.NoError(t, c.Suspend(ctx))
		require.Error(t, a.sum(c, 1).Wait(ctx))
		require.NoError(t, c.Resume(ctx))
		require.NoError(t, c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle), ReportAlgorithm(&name)).Wait(ctx))
		assert.Contains(t, name, "gpu+", "after")
	}, twoHosts)
}
