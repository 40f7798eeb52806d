package ucm_test

import (
	"math"
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

func TestMain(m *testing.M) { gputest.Main(m) }

func TestSliceIsTheBytesOfItsElements(t *testing.T) {
	type celsius float32
	assert.Equal(t, 12, ucm.Slice(make([]celsius, 3)).Len())
	assert.Equal(t, 32, ucm.Slice(make([]complex128, 2, 5)).Len())

	words := []uint16{0x0201, 0x0403}
	b := ucm.Slice(words)
	assert.Equal(t, memtype.Host, b.Type())
	assert.Equal(t, []byte{1, 2, 3, 4}, b.Bytes())
	b.Sub(2, 1).Bytes()[0] = 9
	assert.Equal(t, uint16(0x0409), words[1])
}

func TestSubOfSub(t *testing.T) {
	b := ucm.Bytes([]byte("warp and weft"))
	assert.Equal(t, "and", string(b.Sub(4, 9).Sub(1, 3).Bytes()))
	assert.Equal(t, b.Pointer()+4, b.Sub(4, 1).Pointer())
}

func TestMakingBuffersDoesNotAllocate(t *testing.T) {
	bytes, floats := make([]byte, 64), make([]float32, 16)
	addr, total := ucm.Bytes(bytes).Pointer(), 0
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		total = ucm.Bytes(bytes).Len() + ucm.Slice(floats).Sub(4, 8).Len() +
			ucm.Pointer(addr, 64).As(memtype.Host).Len() + ucm.Bytes(bytes).Sub(-1, 1).Len()
	}))
	assert.Equal(t, 64+8+64, total)
}

func TestEmptyBuffersAreHostMemory(t *testing.T) {
	for _, b := range []ucm.Buffer{{}, ucm.Bytes(nil), ucm.Pointer(0, 0), ucm.Bytes(make([]byte, 4)).Sub(4, 0).As(memtype.CUDA)} {
		resolved, err := b.Resolve()
		require.NoError(t, err)
		assert.Equal(t, memtype.Host, resolved.Type())
		assert.Empty(t, resolved.Bytes())
	}
}

func TestAnInvalidBufferKeepsItsError(t *testing.T) {
	good := ucm.Bytes(make([]byte, 8))
	for cause, buffers := range map[string][]ucm.Buffer{
		"Pointer": {ucm.Pointer(0, 1), ucm.Pointer(4095, 1), ucm.Pointer(1<<20, -1), ucm.Pointer(math.MaxUint64-3, 8)},
		"Sub":     {good.Sub(-1, 1), good.Sub(0, -1), good.Sub(0, 9), good.Sub(9, 0), good.Sub(math.MaxInt, 2), good.Sub(2, math.MaxInt)},
		"As":      {good.As(200)},
	} {
		for _, bad := range buffers {
			assert.Zero(t, bad.Len())
			_, err := bad.Sub(0, 0).As(memtype.Host).Resolve()
			assert.ErrorContains(t, err, cause)
			assert.ErrorContains(t, ucm.Copy(good, bad), cause)
			assert.ErrorContains(t, ucm.Copy(bad, ucm.Buffer{}), cause)
		}
	}
}

func TestABufferKeepsItsMemoryAlive(t *testing.T) {
	memory := new([1 << 16]byte)
	alive, b := weak.Make(memory), ucm.Bytes(memory[:]).Sub(100, 1)
	runtime.GC()
	assert.NotNil(t, alive.Value())
	runtime.KeepAlive(b)
}

func TestAnAddressSurvivesStackGrowth(t *testing.T) {
	var local [8]byte
	before := ucm.Bytes(local[:]).Pointer()
	growStack(1000)
	assert.Equal(t, before, ucm.Bytes(local[:]).Pointer())
}

func growStack(depth int) byte {
	var frame [1024]byte
	if depth > 0 {
		frame[depth%len(frame)] = growStack(depth - 1)
	}
	return frame[depth/2%len(frame)]
}

func TestResolveDetectsAPointersType(t *testing.T) {
	for _, typ := range []memtype.Type{memtype.Host, memtype.CUDA, memtype.CUDAManaged} {
		b := ucm.Pointer(gputest.Alloc(t, typ, make([]byte, 64)).Pointer()+8, 56)
		assert.Equal(t, memtype.Unknown, b.Type())
		assert.Nil(t, b.Bytes())
		resolved, err := b.Resolve()
		require.NoError(t, err)
		assert.Equal(t, typ, resolved.Type())
		_, err = ucm.Pointer(b.Pointer(), 57).Resolve()
		assert.ErrorContains(t, err, "past the end")
	}
}

func TestClassRecognizesAnySliceOfAnAllocation(t *testing.T) {
	shared := gputest.Alloc(t, memtype.Host, make([]byte, 64)).Bytes()
	assert.Equal(t, "shared host", ucm.Bytes(shared[10:20]).Class().String())
	assert.Equal(t, "host", ucm.Bytes(make([]byte, 64)).Class().String())
	assert.Equal(t, "cuda", gputest.Alloc(t, memtype.CUDA, shared).Class().String())
}
