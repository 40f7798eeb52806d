package memtype_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

func TestMain(m *testing.M) { gputest.Main(m) }

func assertType(t *testing.T, want memtype.Type, addr uintptr, n int) {
	t.Helper()
	got, err := memtype.Detect(addr, n)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestDetectAsksTheDriverEachTime(t *testing.T) {
	const n = 4096
	driver := gputest.Require(t)
	for kind, typ := range map[accel.Kind]memtype.Type{accel.DeviceMemory: memtype.CUDA, accel.ManagedMemory: memtype.CUDAManaged} {
		addr, err := driver.Alloc(0, kind, n)
		require.NoError(t, err)
		assertType(t, typ, addr, n)
		assertType(t, typ, addr+n-1, 1)
		_, err = memtype.Detect(addr+1, n)
		assert.ErrorContains(t, err, "which has 4095 left")
		assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = memtype.Detect(addr, n) }))

		require.NoError(t, driver.Free(0, addr))
		assertType(t, memtype.Host, addr, n)
	}
}

func TestGoMemoryIsTheHosts(t *testing.T) {
	gputest.Require(t)
	assertType(t, memtype.Host, ucm.Bytes(make([]byte, 8)).Pointer(), 8)
}

const hinted = 1 << 20 // an address that only the cache knows

func TestAHintHoldsUntilForgotten(t *testing.T) {
	forget, err := memtype.Hint(hinted, 100, memtype.ROCm)
	require.NoError(t, err)
	assertType(t, memtype.ROCm, hinted+99, 1)
	_, err = memtype.Detect(hinted+99, 2)
	assert.ErrorContains(t, err, "past the end of their rocm allocation")
	_, err = memtype.Hint(hinted-1, 2, memtype.ROCm)
	assert.ErrorContains(t, err, "overlap")
	forget()

	forgetNext, err := memtype.Hint(hinted, 100, memtype.CUDA)
	require.NoError(t, err)
	defer forgetNext()
	forget() // must not remove the next one
	assertType(t, memtype.CUDA, hinted, 100)
}

func TestBadHints(t *testing.T) {
	for _, bad := range []struct {
		addr uintptr
		n    int
		typ  memtype.Type
	}{
		{hinted, 1, memtype.Unknown},
		{hinted, 1, 200},
		{hinted, 0, memtype.Host},
		{hinted, -1, memtype.Host},
		{math.MaxUint64, 2, memtype.Host},
	} {
		_, err := memtype.Hint(bad.addr, bad.n, bad.typ)
		assert.ErrorContains(t, err, "cannot hint", "%+v", bad)
	}
}
