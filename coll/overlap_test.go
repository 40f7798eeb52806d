package coll

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft/weft/ucm"
)

// everyOther returns n bytes of b, at even distances from off on.
func everyOther(b ucm.Buffer, off, n int) ucm.Buffer {
	return ucm.Strided(b.Sub(off, b.Len()-off), 1, 2, n)
}

func TestAnOutputThatOverlapsIsRefused(t *testing.T) {
	ctx, b := testContext(t), ucm.Bytes(make([]byte, 256))
	in, twice := b.Sub(128, 16), ucm.Vector(b.Sub(0, 8), b.Sub(7, 8))
	list := func(blocks ...ucm.Buffer) []ucm.Buffer { return blocks }
	for name, call := range map[string]func(*Comm) error{
		"AllReduce":          func(c *Comm) error { return c.AllReduce(ctx, in, twice, Int8, Sum) },
		"AllReduce in place": func(c *Comm) error { return c.AllReduce(ctx, twice, twice, Int8, Sum) },
		"Reduce":             func(c *Comm) error { return c.Reduce(ctx, in, twice, Int8, Sum, 0) },
		"ReduceScatter":      func(c *Comm) error { return c.ReduceScatter(ctx, b.Sub(128, 32), twice, Int8, Sum) },
		"AllGather":          func(c *Comm) error { return c.AllGather(ctx, in.Sub(0, 8), twice) },
		"AllToAll":           func(c *Comm) error { return c.AllToAll(ctx, in, ucm.Strided(b, 8, 4, 2)) },
		"Broadcast":          func(c *Comm) error { return c.Broadcast(ctx, twice, 1) },
		"Scatter":            func(c *Comm) error { return c.Scatter(ctx, noBuffer, twice, 1) },
		"GatherV":            func(c *Comm) error { return c.GatherV(ctx, in, list(everyOther(b, 0, 16), b.Sub(30, 4)), 0) },
		"Recv":               func(c *Comm) error { return c.Recv(ctx, twice, 1) },
		"shifted input":      func(c *Comm) error { return c.AllReduce(ctx, everyOther(b, 2, 8), everyOther(b, 0, 8), Int8, Sum) },
		"another block":      func(c *Comm) error { return c.AllGather(ctx, everyOther(b, 16, 8), everyOther(b, 0, 16)) },
		"own block twice": func(c *Comm) error {
			own := everyOther(b, 0, 8)
			return c.ReduceScatterV(ctx, list(own, own), own, Int8, Sum)
		},
		"crossed blocks": func(c *Comm) error {
			first, second := everyOther(b, 0, 8), everyOther(b, 1, 8)
			return c.AllToAllV(ctx, list(first, second), list(second, first))
		},
	} {
		assert.ErrorContains(t, call(joinGroup(t, 2)[0]), "overlap", name)
	}
}

func TestInputsMayOverlapAndScatteredBuffersBeInPlace(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		const n = 200
		ctx := testContext(t)
		joinGroup(t, 2, layout, tinySizes).succeed(t, func(c *Comm) error {
			own := byte(c.Rank() + 1)
			repeated, got := ucm.Strided(ucm.Bytes([]byte{own}), 1, 0, n), make([]byte, n)
			assert.NoError(t, c.AllReduce(ctx, repeated, ucm.Bytes(got), Int8, Sum))
			assert.Equal(t, bytes.Repeat([]byte{3}, n), got)
			if c.Rank() == 0 {
				assert.NoError(t, c.Broadcast(ctx, repeated, 0))
			} else {
				assert.NoError(t, c.Broadcast(ctx, ucm.Bytes(got), 0))
				assert.Equal(t, bytes.Repeat([]byte{1}, n), got)
			}

			// The two sides are the same memory, and are made in different ways.
			data := bytes.Repeat([]byte{own}, 2*n)
			whole := ucm.Bytes(data)
			cut := ucm.Vector(whole.Sub(0, 7), whole.Sub(7, n), whole.Sub(n+7, n-7))
			assert.NoError(t, c.AllToAll(ctx, cut, whole))
			assert.Equal(t, append(bytes.Repeat([]byte{1}, n), bytes.Repeat([]byte{2}, n)...), data)
			assert.NoError(t, c.ReduceScatter(ctx, cut, whole.Sub(c.Rank()*n, n), Int8, Sum))
			assert.NoError(t, c.AllGather(ctx, cut.Sub(c.Rank()*n, n), whole))
			assert.Equal(t, append(bytes.Repeat([]byte{2}, n), bytes.Repeat([]byte{4}, n)...), data)

			// Interleaved buffers do not overlap.
			err := c.AllReduce(ctx, everyOther(whole, 0, n/2), everyOther(whole, 1, n/2), Int8, Sum)
			assert.Equal(t, bytes.Repeat([]byte{2, 4}, n/2), data[:n])
			return err
		})
	})
}
