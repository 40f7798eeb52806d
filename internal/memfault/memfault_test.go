package memfault

import (
	"runtime/debug"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFaultIsAnErrorAndOtherPanicsPass(t *testing.T) {
	readOnly, err := syscall.Mmap(-1, 0, 1<<20, syscall.PROT_READ, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { require.NoError(t, syscall.Munmap(readOnly)) }()
	for _, n := range []int{1, 100, 1 << 20} {
		require.ErrorIs(t, Copy(readOnly, make([]byte, n)), syscall.EFAULT)
		require.NoError(t, Copy(make([]byte, n), readOnly))
	}
	require.False(t, debug.SetPanicOnFault(false))
	require.PanicsWithValue(t, "other", func() { _ = Catch(func() { panic("other") }) })
}
