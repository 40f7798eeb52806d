package coll

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/host"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucm"
)

// joinInPairs makes ranks whose steps can carry data.
func joinInPairs(t *testing.T, size int) group {
	g := joinOnHosts(t, "abcdefgh"[:size], onCPUs("ff"))
	require.Positive(t, layoutOf(g[0]).CarryCapacity())
	return g
}

func (g group) sendsOfRank0() int { return g[0].executor.runner.Mark().Sends }

func TestTheFirstStepCarriesAShortCall(t *testing.T) {
	scattered := func(_ *testing.T, _ int, _ bool, n int) ucm.Buffer {
		return ucm.Strided(ucm.Bytes(make([]byte, 2*n)), 1, 2, n)
	}
	for rounds, size := range map[int]int{1: 2, 3: 8} {
		ctx, g := testContext(t), joinInPairs(t, size)
		iteration := 0
		for _, a := range []*host.Algorithm{&host.Doubling, &host.Halving} {
			g.force(a)
			for _, tc := range allCollectives() {
				if !tc.kind.Traits().Reduces && (tc.kind != op.AllToAll || a != &host.Doubling) {
					continue
				}
				for _, tc.count = range []int{1, 37, 1000} {
					iteration++
					tc.dtype, tc.op = []DType{Int64, Float16, Float32, BFloat16}[iteration%4], []Op{Sum, Avg}[iteration/4%2]
					tc.root, tc.inPlace = iteration%size, iteration%5 < 2 && !tc.varying
					tc.premultiplied = tc.kind.Traits().Reduces && tc.op == Sum && iteration%7 < 2
					tc.memory = nil
					if iteration%11 < 3 {
						tc.memory = scattered
					}
					before := g.sendsOfRank0()
					require.Equal(t, a.Name, tc.run(ctx, t, g))
					wantSends := rounds
					if a == &host.Halving && tc.kind != op.ReduceScatter {
						wantSends *= 2
					}
					if !tc.varying && !tc.premultiplied && tc.count >= size { // the others take more steps, or have empty portions
						assert.Equal(t, wantSends, g.sendsOfRank0()-before, "%s with %s", tc.name(), a.Name)
					}
				}
			}
		}
	}
}

func TestCarriedDataOfADifferentCallIsNotUsed(t *testing.T) {
	const count = 4096
	ctx := testContext(t)
	sum := func(c *Comm, b ucm.Buffer) error { return c.AllReduce(ctx, b, b, Int32, Sum) }
	others := []func(*Comm, ucm.Buffer) error{
		func(c *Comm, b ucm.Buffer) error { return c.AllReduce(ctx, b, b, Int32, Max) },
		func(c *Comm, b ucm.Buffer) error { return sum(c, b.Sub(0, count)) },
		func(c *Comm, b ucm.Buffer) error { return c.AllToAll(ctx, b, b) },
		func(c *Comm, _ ucm.Buffer) error { return sumZeros(ctx, c, 1<<20) },
		func(c *Comm, _ ucm.Buffer) error { return c.Barrier(ctx) },
	}
	for i, other := range others {
		g := joinInPairs(t, 8)
		g.force([]*host.Algorithm{&host.Doubling, &host.Halving}[i%2])
		for _, err := range g.each(func(c *Comm) error {
			input := slices.Repeat([]int32{int32(c.Rank() + 1)}, count)
			data := slices.Clone(input)
			call := sum
			if c.Rank() == i+2 {
				call = other
			}
			err := call(c, ucm.Slice(data))
			assert.True(t, slices.Equal(input, data), "rank %d has written its output", c.Rank())
			return err
		}) {
			require.ErrorIs(t, err, ErrMismatch)
			assert.ErrorContains(t, err, "called AllReduce(count 4096, int32, sum)")
		}
	}
}
