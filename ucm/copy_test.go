package ucm_test

import (
	"bytes"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

func TestCopyBetweenEveryPairOfTypes(t *testing.T) {
	const size = 1 << 20
	forEachType(t, func(t *testing.T, from memtype.Type) {
		forEachType(t, func(t *testing.T, to memtype.Type) {
			content, want := gputest.Noise(1, size), gputest.Noise(2, size)
			src, dst := gputest.Alloc(t, from, content), gputest.Alloc(t, to, want)
			for _, n := range []int{0, 1, 4097, size - 10} {
				require.NoError(t, ucm.Copy(dst.Sub(3, size-3), ucm.Pointer(src.Pointer()+5, n)))
				copy(want[3:], content[5:][:n])
				assert.True(t, bytes.Equal(want, gputest.Read(t, dst)), "%d bytes", n)
			}
		})
	})
}

func TestHostBuffersMayOverlap(t *testing.T) {
	const n = 700_000 // several steps of the copy
	for _, shift := range []int{0, 1, 256 << 10, n - 1, n} {
		for _, offsets := range [][2]int{{0, shift}, {shift, 0}} {
			to, from := offsets[0], offsets[1]
			got, want := gputest.Noise(1, 2*n), gputest.Noise(1, 2*n)
			copy(want[to:], want[from:][:n])
			require.NoError(t, ucm.Copy(ucm.Bytes(got[to:]), ucm.Bytes(got[from:][:n])))
			assert.True(t, bytes.Equal(want, got), "from %d to %d", from, to)
		}
	}
}

func TestCopyNeedsRoom(t *testing.T) {
	dst := []byte{1, 2}
	assert.EqualError(t, ucm.Copy(ucm.Bytes(dst), ucm.Bytes([]byte{7, 8, 9})), "copy 3 bytes: the destination has only 2")
	assert.Equal(t, []byte{1, 2}, dst)
}

func TestCopyRefusesFreedDeviceMemory(t *testing.T) {
	device, host := gputest.Alloc(t, memtype.CUDA, make([]byte, 8)), ucm.Bytes(make([]byte, 8))
	a, err := ucm.Alloc(memtype.CUDA, 8)
	require.NoError(t, err)
	freed := a.Buffer()
	require.NoError(t, a.Free())
	for _, other := range []ucm.Buffer{host, device} {
		assert.ErrorContains(t, ucm.Copy(other, freed), "is not cuda memory")
		assert.ErrorContains(t, ucm.Copy(freed, other), "is not cuda memory")
	}
}

func TestManyGoroutinesAllocateAndCopy(t *testing.T) {
	forEachType(t, func(t *testing.T, typ memtype.Type) {
		var all sync.WaitGroup
		for i := range 100 {
			all.Go(func() {
				want, got := gputest.Noise(i, 1000+i), make([]byte, 1000+i)
				if a, err := ucm.Alloc(typ, len(want)); assert.NoError(t, err) {
					assert.NoError(t, errors.Join(ucm.Copy(a.Buffer(), ucm.Bytes(want)), ucm.Copy(ucm.Bytes(got), a.Buffer()), a.Free()))
					assert.Equal(t, want, got)
				}
			})
		}
		all.Wait()
	})
}
