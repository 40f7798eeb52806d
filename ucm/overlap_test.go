package ucm_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
)

// drawSparse returns a few short runs of one arena, which often interleave, and the offset of each byte.
func drawSparse(t *rapid.T, arena ucm.Buffer) (ucm.Buffer, []int) {
	var (
		parts   []ucm.Buffer
		offsets []int
	)
	for range rapid.IntRange(1, 3).Draw(t, "parts") {
		off, block := rapid.IntRange(0, 24).Draw(t, "off"), rapid.IntRange(1, 3).Draw(t, "block")
		stride, count := rapid.SampledFrom([]int{8, 12, 16, 2, 0}).Draw(t, "stride"), rapid.IntRange(1, 5).Draw(t, "count")
		parts = append(parts, ucm.Strided(arena.Sub(off, arena.Len()-off), block, stride, count))
		for i := range block * count {
			offsets = append(offsets, off+i/block*stride+i%block)
		}
	}
	b := ucm.Vector(parts...)
	if len(offsets) > 4 && rapid.Bool().Draw(t, "every other") {
		b = ucm.Strided(b, 1, 2, len(offsets)/2)
		for i := range b.Len() {
			offsets[i] = offsets[2*i]
		}
	}
	off, n := drawRange(t, b.Len())
	return b.Sub(off, n), offsets[off:][:n]
}

func TestOverlapsMatchTheReference(t *testing.T) {
	arena := ucm.Bytes(make([]byte, 128))
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			a, inA := drawSparse(t, arena)
			b, inB := drawSparse(t, arena)
			disjoint := len(slices.Compact(slices.Sorted(slices.Values(inA)))) == len(inA)
			require.Equal(t, disjoint, a.CheckDisjoint() == nil)
			require.Equal(t, slices.ContainsFunc(inA, func(off int) bool { return slices.Contains(inB, off) }), a.Overlaps(b))
			require.Equal(t, slices.Equal(inA, inB), a.SameMemory(b))
			require.True(t, a.SameMemory(ucm.Vector(slices.Collect(a.Pieces())...)))
		}
	})
}

func TestAHugeOverlappingLayoutIsJudgedWithoutAWalk(t *testing.T) {
	arena := ucm.Bytes(make([]byte, 8))
	huge := ucm.Strided(ucm.Vector(arena.Sub(4, 1), arena.Sub(0, 1)), 2, 0, math.MaxInt/2)
	require.ErrorIs(t, huge.CheckDisjoint(), ucm.ErrOverlap)
	require.ErrorIs(t, huge.Sub(1, huge.Len()-1).CheckDisjoint(), ucm.ErrOverlap)
	require.NoError(t, huge.Sub(1, 2).CheckDisjoint())
}

func TestCopyRefusesOverlap(t *testing.T) {
	for _, arena := range newArenas(t, 0) {
		before := gputest.Read(t, arena)
		twice := ucm.Vector(arena.Sub(0, 8), arena.Sub(4, 8))
		even, odd := ucm.Strided(arena, 1, 2, 16), ucm.Strided(arena.Sub(1, 31), 1, 2, 16)
		require.ErrorIs(t, ucm.Copy(twice, ucm.Bytes(make([]byte, 16))), ucm.ErrOverlap)
		require.ErrorContains(t, ucm.Copy(even, arena.Sub(8, 16)), "overlap")
		if arena.Bytes() == nil {
			require.ErrorContains(t, ucm.Copy(arena.Sub(1, 16), arena.Sub(0, 16)), "overlap")
		}
		require.NoError(t, ucm.Copy(even, ucm.Strided(arena, 1, 2, 16)))
		require.True(t, bytes.Equal(before, gputest.Read(t, arena)))

		require.NoError(t, ucm.Copy(odd, even))
		require.Equal(t, gputest.Read(t, even), gputest.Read(t, odd))
		require.NoError(t, ucm.Copy(arena.Sub(64, 16), twice))
	}
}
