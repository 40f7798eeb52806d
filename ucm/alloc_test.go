package ucm_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

func forEachType(t *testing.T, test func(t *testing.T, typ memtype.Type)) {
	for _, typ := range []memtype.Type{memtype.Host, memtype.CUDA, memtype.CUDAManaged} {
		t.Run(typ.String(), func(t *testing.T) {
			if typ != memtype.Host {
				gputest.Require(t)
			}
			test(t, typ)
		})
	}
}

func TestAllocAndFree(t *testing.T) {
	forEachType(t, func(t *testing.T, typ memtype.Type) {
		content := gputest.Noise(1, 5000)
		a, err := ucm.Alloc(typ, len(content))
		require.NoError(t, err)
		assert.Equal(t, ucm.Pointer(a.Pointer(), len(content)).As(typ), a.Buffer())
		require.NoError(t, ucm.Copy(a.Buffer(), ucm.Bytes(content)))
		if typ == memtype.CUDA {
			assert.Nil(t, a.Bytes())
		} else {
			assert.Equal(t, content, a.Bytes())
		}

		addr := a.Pointer()
		require.NoError(t, a.Free())
		assert.NoError(t, a.Free())
		assert.Nil(t, a.Bytes())
		assert.Zero(t, a.Pointer())
		assert.ErrorContains(t, ucm.Copy(ucm.Bytes(content), a.Buffer()), "freed")
		forget, err := memtype.Hint(addr, len(content), memtype.Host)
		require.NoError(t, err, "the type cache still has the range")
		forget()
	})
}

func TestAnEmptyAllocation(t *testing.T) {
	forEachType(t, func(t *testing.T, typ memtype.Type) {
		assert.Zero(t, gputest.Alloc(t, typ, nil).Len())
	})
}

func TestHostMemoryIsZeroedAndHoldsOneDescriptor(t *testing.T) {
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	before := descriptors()
	a, err := ucm.Alloc(memtype.Host, 5000)
	require.NoError(t, err)
	assert.Equal(t, make([]byte, 5000), a.Bytes())
	assert.Equal(t, before+1, descriptors())
	require.NoError(t, a.Free())
	assert.Equal(t, before, descriptors())
}

func TestPinnedMemoryIsPinnedUntilFreed(t *testing.T) {
	driver := gputest.Require(t)
	a, err := ucm.Alloc(memtype.Host, 5000, ucm.Pinned())
	require.NoError(t, err)
	addr := a.Pointer()
	assert.Equal(t, ucm.Class{Type: memtype.Host, Shared: true}, a.Buffer().Class())
	assert.ErrorContains(t, driver.Pin(0, addr, 5000), "ALREADY_REGISTERED")
	require.NoError(t, a.Free())
	assert.ErrorContains(t, driver.Unpin(0, addr), "NOT_REGISTERED")
}

func TestOnDevice(t *testing.T) {
	driver := gputest.Require(t)
	for device := range driver.Devices() {
		a, err := driver.Query(gputest.Alloc(t, memtype.CUDA, []byte{1}, ucm.OnDevice(device)).Pointer())
		require.NoError(t, err)
		assert.Equal(t, device, a.Device)
	}
	for _, device := range []int{-1, len(driver.Devices())} {
		_, err := ucm.Alloc(memtype.CUDA, 1, ucm.OnDevice(device))
		assert.ErrorContains(t, err, "there is no device")
		_, err = ucm.Alloc(memtype.Host, 1, ucm.OnDevice(device), ucm.Pinned())
		assert.ErrorContains(t, err, "there is no device")
	}
}

func TestBadAllocations(t *testing.T) {
	failure := func(_ *ucm.Allocation, err error) error { return err }
	assert.EqualError(t, failure(ucm.Alloc(memtype.Host, -1)), "allocate -1 bytes of host memory: the size is negative")
	assert.ErrorContains(t, failure(ucm.Alloc(memtype.Unknown, 1)), "name a memory type")
	assert.ErrorContains(t, failure(ucm.Alloc(200, 1)), "name a memory type")
	assert.ErrorContains(t, failure(ucm.Alloc(memtype.Host, 1<<60)), "this machine has only")
	assert.ErrorContains(t, failure(ucm.Alloc(memtype.CUDA, 1, ucm.Pinned())), "only host memory")
	assert.ErrorIs(t, failure(ucm.Alloc(memtype.ROCm, 1)), accel.ErrNotLinked)
	gputest.Require(t)
	assert.ErrorContains(t, failure(ucm.Alloc(memtype.CUDA, 1<<40)), "out of memory")
}
