//go:build cgo

package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

func address(b []byte) uintptr { return ucm.Bytes(b).Pointer() }

func alloc(t testing.TB, d accel.Driver, kind accel.Kind, n int) uintptr {
	t.Helper()
	addr, err := d.Alloc(0, kind, n)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Free(0, addr)) })
	return addr
}

func query(t *testing.T, d accel.Driver, addr uintptr) accel.Allocation {
	t.Helper()
	a, err := d.Query(addr)
	require.NoError(t, err)
	return a
}

func TestQueryFindsTheAllocationFromAnyAddressInIt(t *testing.T) {
	d := gputest.Require(t)
	for _, kind := range []accel.Kind{accel.DeviceMemory, accel.ManagedMemory} {
		for _, n := range []int{1, 1000, 3<<20 + 1} {
			base := alloc(t, d, kind, n)
			want := accel.Allocation{Kind: kind, Base: base, Size: n, ID: query(t, d, base).ID, Exportable: kind == accel.DeviceMemory}
			if kind == accel.DeviceMemory && n > 2<<20 {
				want.Size = 4 << 20 // whole pages
			}
			for _, off := range []int{0, n / 2, n - 1} {
				assert.Equal(t, want, query(t, d, base+uintptr(off)))
			}
		}
	}
}

func TestQueryNamesTheDevice(t *testing.T) {
	d := gputest.Require(t)
	last := len(d.Devices()) - 1
	addr, err := d.Alloc(last, accel.DeviceMemory, 8)
	require.NoError(t, err)
	assert.Equal(t, last, query(t, d, addr).Device)
	assert.NoError(t, d.Free(last, addr))
}

func TestAReusedAddressHasANewID(t *testing.T) {
	d := gputest.Require(t)
	addr, err := d.Alloc(0, accel.DeviceMemory, 4<<20)
	require.NoError(t, err)
	old := query(t, d, addr)
	require.NoError(t, d.Free(0, addr))
	assert.Equal(t, accel.Allocation{}, query(t, d, addr))

	require.Equal(t, addr, alloc(t, d, accel.DeviceMemory, 4<<20))
	assert.NotEqual(t, old.ID, query(t, d, addr).ID)
}

func TestPooledMemoryIsNotExportable(t *testing.T) {
	d := gputest.Require(t)
	a := query(t, d, cudatest.NewContext(t).AllocPooled(4096))
	assert.Equal(t, accel.DeviceMemory, a.Kind)
	assert.False(t, a.Exportable)
}

func TestVirtualMemoryIsOneAllocationAndNotExportable(t *testing.T) {
	d := gputest.Require(t)
	base := cudatest.NewContext(t).AllocVirtual(2)
	a := query(t, d, base+cudatest.VirtualChunk)
	assert.Equal(t, accel.Allocation{Kind: accel.DeviceMemory, Base: base, Size: 2 * cudatest.VirtualChunk, ID: a.ID}, a)
	assert.NoError(t, roundTrip(d, base, gputest.Noise(1, a.Size)))
}

func TestAllocFailures(t *testing.T) {
	d := gputest.Require(t)
	_, err := d.Alloc(0, accel.DeviceMemory, 1<<40)
	assertOneLine(t, err, "cuMemAlloc: out of memory (CUDA_ERROR_OUT_OF_MEMORY)")
	_, err = d.Alloc(0, accel.HostMemory, 1)
	assertOneLine(t, err, "device and managed memory only")
	assertOneLine(t, d.Free(0, alloc(t, d, accel.DeviceMemory, 4096)+8), "cuMemFree", "CUDA_ERROR_INVALID_VALUE")
}

func TestPinnedMemoryIsHostMemory(t *testing.T) {
	d := gputest.Require(t)
	addr := gputest.Alloc(t, memtype.Host, make([]byte, 8192)).Pointer()
	require.NoError(t, d.Pin(0, addr, 8192))
	assert.Equal(t, accel.Allocation{}, query(t, d, addr+1))
	assertOneLine(t, d.Pin(0, addr, 8192), "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED")
	require.NoError(t, d.Unpin(0, addr))
	assertOneLine(t, d.Unpin(0, addr), "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED")
}

func TestAHandleDoesNotOpenInItsOwnProcess(t *testing.T) {
	d := gputest.Require(t)
	handle, err := d.Export(query(t, d, alloc(t, d, accel.DeviceMemory, 4096)))
	require.NoError(t, err)
	assert.NotZero(t, handle)
	_, err = d.Import(0, handle)
	assertOneLine(t, err, "cuIpcOpenMemHandle", "CUDA_ERROR_INVALID_CONTEXT")
}

func TestIPCFailures(t *testing.T) {
	d := gputest.Require(t)
	_, err := d.Export(query(t, d, alloc(t, d, accel.ManagedMemory, 4096)))
	assertOneLine(t, err, "cuIpcGetMemHandle")
	_, err = d.Import(0, accel.Handle{})
	assertOneLine(t, err, "cuIpcOpenMemHandle")
	assertOneLine(t, d.Unimport(0, 4096), "cuIpcCloseMemHandle")
}

func TestQueryDoesNotAllocate(t *testing.T) {
	d := gputest.Require(t)
	addr := alloc(t, d, accel.DeviceMemory, 8)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = d.Query(addr) }))
}

func BenchmarkQuery(b *testing.B) {
	d := gputest.Require(b)
	for name, addr := range map[string]uintptr{"device": alloc(b, d, accel.DeviceMemory, 8), "host": address(make([]byte, 8))} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _ = d.Query(addr)
			}
		})
	}
}
