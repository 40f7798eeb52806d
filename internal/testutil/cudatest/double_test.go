package cudatest_test

import (
	"os"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucs/memtype"
)

func TestMain(m *testing.M) { gputest.Main(m) }

func TestOnlyDeviceMemoryFaults(t *testing.T) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	content := gputest.Noise(1, 5000)
	device := gputest.Alloc(t, memtype.CUDA, content).As(memtype.Host).Bytes()
	assert.Panics(t, func() { content[0] = device[0] })
	assert.Panics(t, func() { device[len(device)-1] = 1 })
	assert.Equal(t, content, gputest.Alloc(t, memtype.CUDAManaged, content).As(memtype.Host).Bytes())
}

func TestCopiesRunLate(t *testing.T) {
	if gputest.Real() {
		t.Skip("a real GPU copies when it likes")
	}
	s, err := gputest.Require(t).NewStream(0)
	require.NoError(t, err)
	defer s.Close()
	device, host := gputest.Alloc(t, memtype.CUDA, []byte{1, 2}), gputest.Alloc(t, memtype.Host, []byte{0, 0})

	require.NoError(t, s.Copy(host.Pointer(), device.Pointer(), 1))
	event, err := s.Record()
	require.NoError(t, err)
	require.NoError(t, s.Copy(host.Pointer()+1, device.Pointer()+1, 1))
	for _, want := range []bool{false, false, true} {
		assert.Equal(t, []byte{0, 0}, host.Bytes())
		done, err := event.Done()
		require.NoError(t, err)
		assert.Equal(t, want, done)
	}
	assert.Equal(t, []byte{1, 0}, host.Bytes(), "the event covers the first copy only")
	require.NoError(t, s.Synchronize())
	assert.Equal(t, []byte{1, 2}, host.Bytes())
}

func TestAllocationsShareNoPage(t *testing.T) {
	if gputest.Real() {
		t.Skip("a real GPU's DMA-buf has all that is in its pages")
	}
	page, owners, unaligned := uintptr(os.Getpagesize()), map[uintptr]int{}, false
	for i, n := range []int{4103, 14, 1, 4096, 3584, 8} {
		start := gputest.Alloc(t, memtype.CUDA, make([]byte, n)).Pointer()
		unaligned = unaligned || start%page != 0
		for p := start / page; p*page < start+uintptr(n); p++ {
			require.NotContains(t, owners, p, "allocation %d", i)
			owners[p] = i
		}
	}
	assert.True(t, unaligned, "as on a real GPU, not all start a page")
}
