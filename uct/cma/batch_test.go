package cma

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// ownMemory returns the Remote of memory in this process.
func ownMemory(t *testing.T, memory []byte) *remote {
	guard, err := guardPage()
	require.NoError(t, err)
	r := &remote{conn: newConn(os.Getpid(), shmem.Addr(guard)), addr: ucm.Bytes(memory).Pointer(), n: len(memory)}
	t.Cleanup(func() { runtime.KeepAlive(memory) })
	_, err = r.Get(0, ucm.Bytes(make([]byte, 1)))
	if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.ENOSYS) {
		t.Skip("cross-memory attach is forbidden here:", err)
	}
	require.NoError(t, err)
	return r
}

func TestExtentsMatchTheReference(t *testing.T) {
	memory := make([]byte, 1<<16)
	for i := range memory {
		memory[i] = byte(i % 251)
	}
	r := ownMemory(t, memory)
	rapid.Check(t, func(t *rapid.T) {
		var extents []uct.Extent
		var want []byte
		for range rapid.IntRange(0, 4).Draw(t, "groups") {
			n, gap := rapid.IntRange(0, 20).Draw(t, "len"), rapid.IntRange(0, 2).Draw(t, "gap")
			for i := range rapid.SampledFrom([]int{1, 1022, 1023, 1024, 2047}).Draw(t, "count") {
				extents, want = append(extents, uct.Extent{Offset: i * (n + gap), Len: n}), append(want, memory[i*(n+gap):][:n]...)
			}
		}
		block := rapid.IntRange(1, 100).Draw(t, "block")
		count := len(want)/block + 1
		dst := ucm.Strided(ucm.Bytes(make([]byte, count*(block+1))), block, block+1, count).Sub(0, len(want))
		_, err := r.GetExtents(extents, dst)
		require.NoError(t, err)
		got := make([]byte, len(want))
		require.NoError(t, ucm.Copy(ucm.Bytes(got), dst))
		require.True(t, bytes.Equal(want, got))
	})
}

func TestABatchCopiesNothingWithoutTheGuardPage(t *testing.T) {
	memory := []byte("warp")
	r := ownMemory(t, memory)
	r.conn.guard = 1 // never mapped
	_, err := r.PutExtents([]uct.Extent{{Len: 1}, {Offset: 2, Len: 2}}, ucm.Bytes([]byte("xyz")))
	require.ErrorIs(t, err, uct.ErrUnreachable)
	require.Equal(t, "warp", string(memory))
}

func TestABatchRefusesDeviceMemory(t *testing.T) {
	local := make([]byte, 2)
	_, err := ownMemory(t, []byte{1, 2}).Get(0, ucm.Vector(ucm.Bytes(local[:1]), ucm.Bytes(local[1:]).As(memtype.CUDA)))
	require.ErrorIs(t, err, uct.ErrUnsupported)
	require.Equal(t, []byte{0, 0}, local)
}
