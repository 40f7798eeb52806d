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

// everyWay runs each collective by each algorithm that serves it, and by the chosen one.
func everyWay(t *testing.T, g group, counts []int, adjust func(*trial)) {
	ctx, turn := testContext(t), len(g)
	for _, tr := range everyForm() {
		for _, a := range append(host.Algorithms, nil) {
			k := op.Call{Signature: op.Signature{Kind: tr.kind}, Longest: 1}
			if a != nil && (!a.Supports(planOf(g[0]), &k) || len(g) == 1) {
				continue
			}
			g.force(a)
			for _, tr.count = range counts {
				turn++
				tr.dtype, tr.op = []DType{Int64, Float16, Int8, Float32, Float8E4M3}[turn%5], []Op{Sum, Avg, Max}[turn%3]
				tr.root, tr.inPlace, tr.posted = turn/2%len(g), turn%2 == 0, turn%7 < 3
				tr.premultiplied = tr.kind.Traits().Reduces && tr.op == Sum && turn%4 < 2
				adjust(&tr)
				if used := tr.run(ctx, t, g); a != nil {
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
			everyWay(t, joinGroup(t, size, layout, tinySizes), counts, func(*trial) {})
		}
	})
}

// Which way it takes depends on whether the ranks have a CPU each.
func TestTwoShotWithAndWithoutReturningResults(t *testing.T) {
	for _, c := range []struct {
		size, count int
		withSizes   JoinOption
	}{{3, 12_301, tinySizes}, {5, 20_483, func(*joinOptions) {}}, {3, 150_001, func(*joinOptions) {}}} {
		for mask, returns := range map[string]bool{"ff": true, "3": false} {
			ctx, g := testContext(t), joinGroup(t, c.size, c.withSizes, onCPUs(mask), withTransports("all"))
			require.Equal(t, returns, host.ReturnsResultsInCells(planOf(g[0]), op.AllReduce, 4*c.count))
			g.force(&host.TwoShot)
			for turn := range 4 {
				tr := trial{kind: op.AllReduce, count: c.count, inPlace: turn%2 == 1, dtype: []DType{Float32, Int8, BFloat16}[turn%3], op: []Op{Sum, Avg}[turn/2]}
				require.Equal(t, host.TwoShot.Name, tr.run(ctx, t, g))
			}
		}
	}
}

func TestScatteredBuffers(t *testing.T) {
	strided := func(_ *testing.T, _ int, _ bool, n int) ucm.Buffer {
		return ucm.Strided(ucm.Bytes(make([]byte, 2*n+20)), 5, 9, n/5+1).Sub(0, n)
	}
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		everyWay(t, joinGroup(t, 3, layout, tinySizes), []int{13}, func(tr *trial) { tr.memory = strided })
	})
}

// A small call takes one path on plain buffers, and another on the rest.
func TestSmallCallsOnMixedBuffers(t *testing.T) {
	oddlyScattered := func(_ *testing.T, rank int, _ bool, n int) ucm.Buffer {
		return ucm.Strided(ucm.Bytes(make([]byte, 2*n)), 1, 1+rank%2, n)
	}
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		ctx, g := testContext(t), joinGroup(t, 3, layout)
		for i, tr := range everyForm() {
			for _, tr.inPlace = range []bool{false, true} {
				for _, tr.memory = range []func(*testing.T, int, bool, int) ucm.Buffer{nil, oddlyScattered} {
					tr.dtype, tr.count, tr.root = Float32, 3, i%3
					tr.run(ctx, t, g)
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
			everyWay(t, g, []int{13}, func(tr *trial) { tr.memory = mixed })
			checkScratch(t, g)
		}
	})
}

func checkScratch(t *testing.T, g group) {
	for _, c := range g {
		assert.LessOrEqual(t, c.executor.host.LargestScratch(), planOf(c).Round)
	}
}

func TestLargeBuffersTakeBoundedMemory(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		smallRounds := func(c *joinOptions) {
			c.sizesFor = func(int) step.Sizes {
				return step.Sizes{Inline: 4 << 10, Slot: 16 << 10, Segment: 32 << 10, Round: 64 << 10}
			}
		}
		ctx, g := testContext(t), joinGroup(t, 3, layout, smallRounds)
		for _, tr := range everyForm() {
			tr.dtype, tr.count, tr.root = Int64, 1<<13+5, 1
			if tr.kind != op.Reduce && tr.kind != op.Gather && !tr.varying {
				tr.run(ctx, t, g)
			}
		}
		checkScratch(t, g)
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

// Where the transports allow it, the tests of one host are tests of the board.
func TestRanksOfAHostShareABoard(t *testing.T) {
	g := joinGroup(t, 3, onHosts(2), withTransports("all"))
	assert.Equal(t, []int{0, 2}, g[2].executor.runner.Local.Ranks)
	assert.Equal(t, []int{0, 0, 1}, []int{g[0].LocalRank(), g[1].LocalRank(), g[2].LocalRank()})
	assert.False(t, planOf(joinGroup(t, 2, withTransports("tcp"))[0]).SharedMemory)
}
