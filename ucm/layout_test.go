package ucm_test

import (
	"bytes"
	"math"
	"runtime"
	"slices"
	"testing"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

const arenaSize = 256

// cell is the reference for one byte of a layout.
type cell struct {
	arena, off int
	typ        memtype.Type
}

// newArenas returns memory of each class.
func newArenas(t *testing.T, seed int) []ucm.Buffer {
	arenas := []ucm.Buffer{ucm.Bytes(gputest.Noise(seed, arenaSize))}
	for i, typ := range []memtype.Type{memtype.Host, memtype.CUDA, memtype.CUDAManaged} {
		arenas = append(arenas, gputest.Alloc(t, typ, gputest.Noise(seed+1+i, arenaSize)))
	}
	return arenas
}

func drawRange(t *rapid.T, size int) (off, n int) {
	n = size - rapid.IntRange(0, size).Draw(t, "cut")
	return rapid.IntRange(0, size-n).Draw(t, "off"), n
}

// drawLayout returns a nested layout over the arenas, and where each byte of it is.
func drawLayout(t *rapid.T, arenas []ucm.Buffer, depth int) (ucm.Buffer, []cell) {
	var cells []cell
	if depth == 0 {
		i := rapid.IntRange(0, len(arenas)-1).Draw(t, "arena")
		off, n := drawRange(t, arenaSize)
		b := arenas[i].Sub(off, n)
		if i > 0 && rapid.IntRange(0, 5).Draw(t, "undetected") == 5 {
			b = b.As(memtype.Unknown)
		}
		for j := range n {
			cells = append(cells, cell{i, off + j, b.Type()})
		}
		return b, cells
	}
	b, inner := drawLayout(t, arenas, depth-1)
	switch rapid.SampledFrom([]string{"vector", "strided", "sub", "split"}).Draw(t, "kind") {
	case "vector":
		parts := []ucm.Buffer{b}
		for range rapid.IntRange(0, 3).Draw(t, "parts") {
			part, more := drawLayout(t, arenas, rapid.IntRange(0, depth-1).Draw(t, "depth"))
			parts, inner = append(parts, part), append(inner, more...)
		}
		return ucm.Vector(parts...), inner
	case "strided":
		block, stride := rapid.IntRange(0, min(b.Len(), 20)).Draw(t, "block"), rapid.IntRange(0, 30).Draw(t, "stride")
		count := rapid.IntRange(0, (b.Len()-block)/max(stride, 1)+1).Draw(t, "count")
		for i := range count {
			cells = append(cells, inner[i*stride:][:block]...)
		}
		return ucm.Strided(b, block, stride, count), cells
	case "split":
		at := rapid.IntRange(0, b.Len()).Draw(t, "at")
		return ucm.Vector(b.Sub(0, at), b.Sub(at, b.Len()-at)), inner
	}
	off, n := drawRange(t, b.Len())
	return b.Sub(off, n), slices.Clone(inner[off:][:n])
}

func checkLayout(t *rapid.T, arenas []ucm.Buffer, b ucm.Buffer, cells []cell) {
	require.Equal(t, len(cells), b.Len())
	var off, pieces int
	for piece := range b.Pieces() {
		require.True(t, piece.Contiguous())
		require.Positive(t, piece.Len())
		require.Equal(t, piece, b.Sub(off, piece.Len()))
		for i, c := range cells[off:][:piece.Len()] {
			if piece.Pointer()+uintptr(i) != arenas[c.arena].Pointer()+uintptr(c.off) || piece.Type() != c.typ {
				t.Fatalf("byte %d is not %+v", off+i, c)
			}
		}
		off, pieces = off+piece.Len(), pieces+1
	}
	require.Equal(t, len(cells), off)
	require.Equal(t, pieces <= 1, b.Contiguous())
	if len(cells) == 0 {
		return
	}
	want := memtype.Host
	if slices.ContainsFunc(cells, func(c cell) bool { return c.typ == memtype.Unknown }) {
		want = memtype.Unknown
	} else if i := slices.IndexFunc(cells, func(c cell) bool { return c.typ != memtype.Host }); i >= 0 {
		want = cells[i].typ
	}
	require.Equal(t, want, b.Type())
	if pieces > 1 {
		require.Nil(t, b.Bytes())
		require.Zero(t, b.Pointer())
		require.Equal(t, ucm.Class{Type: want, Scattered: true}, b.Class())
	}
}

func TestLayoutsMatchTheReference(t *testing.T) {
	arenas := newArenas(t, 0)
	rapid.Check(t, func(t *rapid.T) {
		b, cells := drawLayout(t, arenas, rapid.IntRange(1, 4).Draw(t, "depth"))
		checkLayout(t, arenas, b, cells)

		stated, detected := slices.Clone(cells), slices.Clone(cells)
		for i, c := range cells {
			if c.typ == memtype.Unknown {
				stated[i].typ, detected[i].typ = memtype.ROCm, arenas[c.arena].Type()
			}
		}
		if !b.Contiguous() {
			checkLayout(t, arenas, b.As(memtype.ROCm), stated)
		}
		resolved, err := b.Resolve()
		require.NoError(t, err)
		checkLayout(t, arenas, resolved, detected)
	})
}

func TestCopyBetweenLayoutsMatchesTheReference(t *testing.T) {
	sources, targets := newArenas(t, 0), newArenas(t, 10)
	read := func(arenas []ucm.Buffer) (content [][]byte) {
		for _, arena := range arenas {
			content = append(content, gputest.Read(t, arena))
		}
		return content
	}
	rapid.Check(t, func(t *rapid.T) {
		classes := rapid.SampledFrom([]int{2, len(sources)}).Draw(t, "classes")
		src, from := drawLayout(t, sources[:classes], rapid.IntRange(0, 3).Draw(t, "depth"))
		dst, to := drawLayout(t, targets[:classes], rapid.IntRange(0, 3).Draw(t, "depth"))
		content, want := read(sources), read(targets)
		n, written := 0, map[[2]int]bool{}
		for ; n < min(len(from), len(to)) && !written[[2]int{to[n].arena, to[n].off}]; n++ { // up to an overlap
			written[[2]int{to[n].arena, to[n].off}] = true
			want[to[n].arena][to[n].off] = content[from[n].arena][from[n].off]
		}
		require.NoError(t, ucm.Copy(dst, src.Sub(0, n)))
		require.Equal(t, want, read(targets))
	})
}

func TestCopyOfPiecesLongerThanAStep(t *testing.T) {
	const block = 600_000
	content, got := gputest.Noise(1, 3*block), make([]byte, 2*block)
	require.NoError(t, ucm.Copy(ucm.Bytes(got), ucm.Strided(ucm.Bytes(content), block, 2*block, 2)))
	assert.True(t, bytes.Equal(slices.Concat(content[:block], content[2*block:]), got))
}

func TestAnInvalidLayoutKeepsItsError(t *testing.T) {
	good := ucm.Bytes(make([]byte, 8))
	huge, spaced := ucm.Strided(good, 1, 0, math.MaxInt), ucm.Strided(good, 1, 2, 4)
	for cause, buffers := range map[string][]ucm.Buffer{
		"Strided": {
			ucm.Strided(good, -1, 1, 1), ucm.Strided(good, 1, -1, 1), ucm.Strided(good, 1, 1, -1), ucm.Strided(good, 9, 9, 1),
			ucm.Strided(good, 3, 3, 3), ucm.Strided(good, 1, math.MaxInt, 3), ucm.Strided(good, 2, 0, math.MaxInt),
		},
		"Vector":  {ucm.Vector(huge, good)},
		"Sub":     {spaced.Sub(1, 4), spaced.Sub(-1, 1)},
		"As":      {spaced.As(200)},
		"Pointer": {ucm.Vector(good, ucm.Pointer(0, 1)), ucm.Strided(ucm.Pointer(0, 1), 0, 0, 0)},
	} {
		for _, bad := range buffers {
			assert.Zero(t, bad.Len())
			assert.Equal(t, memtype.Unknown, bad.Type())
			assert.Empty(t, slices.Collect(bad.Pieces()))
			assert.ErrorContains(t, ucm.Copy(good, bad), cause)
		}
	}
}

func TestNeighboursMergeWithinAnAllocation(t *testing.T) {
	for i, arena := range newArenas(t, 0) {
		assert.Equal(t, i > 0, ucm.Vector(arena.Sub(0, 8), ucm.Buffer{}, arena.Sub(8, 8)).Contiguous(), arena.Class())
		assert.Equal(t, arena.Sub(0, 16), ucm.Strided(arena, 4, 4, 4))
	}
}

func TestAVectorKeepsEveryPartAlive(t *testing.T) {
	var parts []ucm.Buffer
	var alive []weak.Pointer[[64]byte]
	for range 100 { // most are neighbours in the heap
		memory := new([64]byte)
		parts, alive = append(parts, ucm.Bytes(memory[:])), append(alive, weak.Make(memory))
	}
	b := ucm.Vector(parts...)
	clear(parts)
	runtime.GC()
	for _, memory := range alive {
		assert.NotNil(t, memory.Value())
	}
	assert.NoError(t, ucm.Copy(ucm.Bytes(make([]byte, b.Len())), b))
}

func TestCopyChecksEveryDevicePiece(t *testing.T) {
	device := gputest.Alloc(t, memtype.CUDA, make([]byte, 8))
	mistyped := ucm.Bytes(make([]byte, 8)).As(memtype.CUDA)
	assert.ErrorContains(t, ucm.Copy(ucm.Bytes(make([]byte, 16)), ucm.Vector(device, mistyped)), "is not cuda memory")
}

func TestUsingLayoutsDoesNotAllocate(t *testing.T) {
	src := ucm.Vector(ucm.Strided(ucm.Bytes(make([]byte, 64)), 4, 8, 8), ucm.Bytes(make([]byte, 8)))
	dst := ucm.Strided(ucm.Bytes(make([]byte, 100)), 5, 10, 8)
	var pieces int
	var err error
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		pieces, err = 0, ucm.Copy(dst, src)
		for range src.Sub(5, 30).Pieces() {
			pieces++
		}
	}))
	assert.NoError(t, err)
	assert.Equal(t, 8, pieces)
	assert.Equal(t, "scattered host", src.Class().String())
	assert.LessOrEqual(t, unsafe.Sizeof(src), 4*unsafe.Sizeof(uintptr(0)))
}

func BenchmarkCopy(b *testing.B) {
	const page, pages = 4096, 100_000
	from, to := ucm.Bytes(bytes.Repeat([]byte{1}, 2*page*pages)), ucm.Bytes(bytes.Repeat([]byte{2}, 2*page*pages))
	paged := func(b ucm.Buffer) ucm.Buffer {
		return ucm.Vector(slices.Collect(ucm.Strided(b, page, 2*page, pages).Pieces())...)
	}
	for _, c := range []struct {
		name     string
		dst, src ucm.Buffer
	}{
		{"small", to.Sub(0, 8), from.Sub(0, 8)},
		{"contiguous", to, from.Sub(0, page*pages)},
		{"gather", to, paged(from)},
		{"pages", paged(to), paged(from)},
		{"blocks", ucm.Strided(to, page, 2*page, pages), ucm.Strided(from, page, 2*page, pages)},
		{"words", ucm.Strided(to, 8, 24, 1<<16), ucm.Strided(from, 8, 16, 1<<16)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(c.src.Len()))
			for b.Loop() {
				if err := ucm.Copy(c.dst, c.src); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
