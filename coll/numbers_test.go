package coll

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft/weft/coll/internal/host"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
)

func TestEveryTypeAndReduction(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		ctx, g := testContext(t), joinGroup(t, 3, layout)
		for i, dtype := range allDTypes {
			for j, reduction := range allOps {
				g.force(host.Algorithms[(i+j)%len(host.Algorithms)])
				tc := testCase{kind: op.AllReduce + op.Kind((i+2*j)%3), dtype: dtype, op: reduction, count: 131, root: j % 3, inPlace: j%2 == 0}
				tc.run(ctx, t, g)
				tc.reproducible, tc.premultiplied = true, reduction == Sum
				tc.run(ctx, t, g)
			}
		}
	})
}

// The reference folds in rank order.
func TestReproducibleBitsWhateverThePath(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		ctx, g := testContext(t), joinGroup(t, 5, layout, tinySizes)
		for i, a := range append(host.Algorithms, nil) {
			g.force(a)
			dtype := []DType{Float32, BFloat16, Float64}[i%3]
			for _, count := range []int{1, 90} {
				testCase{kind: op.AllReduce, dtype: dtype, op: Avg, count: count, reproducible: true}.run(ctx, t, g)
			}
		}
	})
}

func TestReproducibleAsASetting(t *testing.T) {
	t.Setenv(settings.Reproducible, "on")
	ctx, g := testContext(t), joinGroup(t, 3, onHosts(3), WithAlgorithm("ring"))
	g.succeed(t, func(c *Comm) error { return sumZeros(ctx, c, 1<<18) })
	assert.Equal(t, "chain", g[0].Recent()[1].Algorithm)
}

func TestPremultiplyKeepsAllBitsOfAnInteger(t *testing.T) {
	ctx, g := testContext(t), joinGroup(t, 2)
	g.succeed(t, func(c *Comm) error {
		data := []int64{1}
		factor := []CallOption{Premultiply(uint64(1<<63 + 1<<60 + 1)), Premultiply(-3)}[c.Rank()]
		err := c.AllReduce(ctx, ucm.Slice(data), ucm.Slice(data), Int64, Sum, factor)
		assert.Equal(t, uint64(1<<63+1<<60-2), uint64(data[0]))
		return err
	})
}

func TestNumbers(t *testing.T) {
	ctx, g := testContext(t), joinGroup(t, 3, tinySizes, onHosts(2))
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		name   string
		dtype  DType
		op     Op
		inputs [3]float64
		want   float64
	}{
		{"half rounds once", Float16, Sum, [3]float64{2048, 1, 1}, 2050},
		{"bfloat16 rounds once", BFloat16, Sum, [3]float64{256, 1, 1}, 258},
		{"e4m3 rounds once", Float8E4M3, Sum, [3]float64{16, 1, 1}, 18},
		{"e5m2 rounds once", Float8E5M2, Sum, [3]float64{8, 1, 1}, 10},
		{"a partial sum may overflow the type", Float16, Avg, [3]float64{60000, 60000, 60000}, 60000},
		{"e4m3 saturates", Float8E4M3, Sum, [3]float64{448, 448, 448}, 448},
		{"NaN beats infinity in min", Float32, Min, [3]float64{-inf, nan, 1}, nan},
		{"NaN from the first rank survives max", Float64, Max, [3]float64{nan, inf, 1}, nan},
		{"NaN from the last rank survives min", Float8E4M3, Min, [3]float64{1, 2, nan}, nan},
	} {
		repeated := func(x float64) []byte {
			return bytes.Repeat(appendElement(nil, c.dtype, encodeFloat(c.dtype, x)), 50)
		}
		for _, a := range host.Algorithms {
			g.force(a)
			g.succeed(t, func(comm *Comm) error {
				data := repeated(c.inputs[comm.Rank()])
				err := comm.AllReduce(ctx, ucm.Bytes(data), ucm.Bytes(data), c.dtype, c.op)
				assert.NoError(t, compare(c.dtype, repeated(c.want), data), "%s, %s", c.name, a.Name)
				return err
			})
		}
	}
}

func TestNaNsAreCanonical(t *testing.T) {
	ctx, g := testContext(t), joinGroup(t, 2, onHosts(2))
	for _, a := range host.Algorithms {
		g.force(a)
		g.succeed(t, func(c *Comm) error {
			data := []uint32{0xffc01234 + uint32(c.Rank()), 0x7f800000 | uint32(c.Rank())<<31}
			err := c.AllReduce(ctx, ucm.Slice(data), ucm.Slice(data), Float32, Sum)
			assert.Equal(t, []uint32{0x7fc00000, 0x7fc00000}, data, a.Name)
			return err
		})
	}
}
