package coll

import (
	"os"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/host"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// runWithEveryAlgorithm runs each collective with each algorithm that serves it, and with none forced.
func runWithEveryAlgorithm(t *testing.T, g group, counts []int, adjust func(*testCase)) {
	ctx, iteration := testContext(t), len(g)
	for _, tc := range allCollectives() {
		for _, a := range append(host.Algorithms, nil) {
			k := op.Call{Signature: op.Signature{Kind: tc.kind}, Longest: 1 << 20}
			if a != nil && (!a.Supports(layoutOf(g[0]), &k) || len(g) == 1) {
				continue
			}
			g.force(a)
			for _, tc.count = range counts {
				iteration++
				tc.dtype, tc.op = []DType{Int64, Float16, Int8, Float32, Float8E4M3}[iteration%5], []Op{Sum, Avg, Max}[iteration%3]
				tc.root, tc.inPlace, tc.posted = iteration/2%len(g), iteration%2 == 0, iteration%7 < 3
				tc.premultiplied = tc.kind.Traits().Reduces && tc.op == Sum && iteration%4 < 2
				adjust(&tc)
				if used := tc.run(ctx, t, g); a != nil {
					require.Equal(t, a.Name, used)
				}
			}
		}
	}
}

func TestEveryCollectiveByEveryAlgorithm(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		for _, c := range unlessShort([]int{1, 0, 29}, []int{2, 0, 1, 29}, []int{7, 9}, []int{4, 1, 17}) {
			size, counts := c[0], c[1:]
			runWithEveryAlgorithm(t, joinGroup(t, size, layout, tinySizes), counts, func(*testCase) {})
		}
	})
}

// Two-shot returns results in the cells only if every rank has a CPU of its own.
func TestTwoShotWithAndWithoutReturningResults(t *testing.T) {
	for _, c := range []struct {
		size, count int
		withSizes   JoinOption
	}{{3, 12_301, tinySizes}, {5, 20_483, func(*joinOptions) {}}, {3, 150_001, func(*joinOptions) {}}} {
		for mask, returns := range map[string]bool{"ff": true, "3": false} {
			ctx, g := testContext(t), joinGroup(t, c.size, c.withSizes, onCPUs(mask), withTransports("all"))
			require.Equal(t, returns, host.ReturnsResultsInCells(layoutOf(g[0]), op.AllReduce, 4*c.count))
			g.force(&host.TwoShot)
			for iteration := range 4 {
				tc := testCase{kind: op.AllReduce, count: c.count, inPlace: iteration%2 == 1, dtype: []DType{Float32, Int8, BFloat16}[iteration%3], op: []Op{Sum, Avg}[iteration/2]}
				require.Equal(t, host.TwoShot.Name, tc.run(ctx, t, g))
			}
		}
	}
}

// Each call ends in another phase of the swapping, and follows a two-shot that returns results in cells.
func TestOneShotSwapsCells(t *testing.T) {
	for _, size := range []int{2, 3} {
		ctx, g := testContext(t), joinGroup(t, size, tinySizes, onCPUs("ff"), withTransports("all"))
		for steps := 3; steps <= 6; steps++ {
			g.force(&host.TwoShot)
			testCase{kind: op.AllReduce, dtype: Int64, count: size << 9}.run(ctx, t, g)
			g.force(&host.OneShot)
			for _, kind := range []op.Kind{op.AllToAll, op.AllGather} {
				testCase{kind: kind, dtype: Int8, count: 16*steps - 3, inPlace: steps%2 == 0, varying: steps > 4}.run(ctx, t, g)
			}
		}
	}
}

func TestScatteredBuffers(t *testing.T) {
	strided := func(_ *testing.T, _ int, _ bool, n int) ucm.Buffer {
		return ucm.Strided(ucm.Bytes(make([]byte, 2*n+20)), 5, 9, n/5+1).Sub(0, n)
	}
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		runWithEveryAlgorithm(t, joinGroup(t, 3, layout, tinySizes), []int{13}, func(tc *testCase) { tc.memory = strided })
	})
}

// A small call takes the fast path on contiguous host memory, and one-shot on other buffers.
func TestSmallCallsOnMixedBuffers(t *testing.T) {
	scatteredOnOddRanks := func(_ *testing.T, rank int, _ bool, n int) ucm.Buffer {
		return ucm.Strided(ucm.Bytes(make([]byte, 2*n)), 1, 1+rank%2, n)
	}
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		ctx, g := testContext(t), joinGroup(t, 3, layout)
		for i, tc := range allCollectives() {
			for _, tc.inPlace = range []bool{false, true} {
				for _, tc.memory = range []func(*testing.T, int, bool, int) ucm.Buffer{nil, scatteredOnOddRanks} {
					tc.dtype, tc.count, tc.root = Float32, 3, i%3
					tc.run(ctx, t, g)
				}
			}
		}
	})
}

func TestGPUBuffers(t *testing.T) {
	gputest.Require(t)
	// Ranks need not agree on memory, and neither need send and recv.
	mixed := inMemory(func(rank int, output bool) memtype.Type {
		if output {
			rank++
		}
		return []memtype.Type{memtype.CUDA, memtype.CUDA, memtype.Host, memtype.CUDAManaged}[rank%4]
	})
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		for _, size := range unlessShort(1, 3) {
			g := joinGroup(t, size, layout, tinySizes)
			runWithEveryAlgorithm(t, g, []int{13}, func(tc *testCase) { tc.memory = mixed })
		}
	})
}

// A scratch buffer has one Round and never grows, so these calls must reuse it.
func TestBuffersLargerThanTheScratchMemory(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		smallRounds := func(c *joinOptions) {
			c.sizesFor = func(int) step.Sizes {
				return step.Sizes{Inline: 4 << 10, Slot: 16 << 10, Segment: 32 << 10, Round: 64 << 10}
			}
		}
		ctx, g := testContext(t), joinGroup(t, 3, layout, smallRounds)
		for _, tc := range allCollectives() {
			tc.dtype, tc.count, tc.root = Int64, 1<<13+5, 1
			if tc.kind != op.Reduce && tc.kind != op.Gather && !tc.varying {
				tc.run(ctx, t, g)
			}
		}
	})
}

func TestMoreThanTwoGibibytes(t *testing.T) {
	if os.Getenv("COLL_TEST_HUGE") == "" {
		t.Skip("needs 2 GiB of memory: run make test-slow")
	}
	const n = 1<<31 + 24
	for _, layout := range []JoinOption{onHosts(1), onHosts(2)} {
		ctx, g := testContext(t), joinGroup(t, 2, layout)
		g.succeed(t, func(c *Comm) error {
			send, recv := make([]byte, n), ucm.Buffer{} // pages that are only read cost nothing
			send[n-1], send[1<<31] = byte(1+c.Rank()), 10
			if c.Rank() == 0 {
				recv = ucm.Bytes(send)
			}
			err := c.Reduce(ctx, ucm.Bytes(send), recv, Uint8, Sum, 0)
			assert.True(t, c.Rank() == 1 || send[n-1] == 3 && send[1<<31] == 20 && send[23] == 0)
			return err
		})
		debug.FreeOSMemory()
	}
}

// This makes sure that the tests on one host use shared memory, where the transports allow it.
func TestRanksOfAHostShareMemory(t *testing.T) {
	g := joinGroup(t, 3, onHosts(2), withTransports("all"))
	assert.Equal(t, []int{0, 2}, g[2].executor.runner.Local.Ranks)
	assert.Equal(t, []int{0, 0, 1}, []int{g[0].LocalRank(), g[1].LocalRank(), g[2].LocalRank()})
	assert.False(t, layoutOf(joinGroup(t, 2, withTransports("tcp"))[0]).SharedMemory)
}
