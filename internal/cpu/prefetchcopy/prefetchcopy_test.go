package prefetchcopy

import (
	"bytes"
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCopyWritesItsRangeOnlyAndAllocatesNothing(t *testing.T) {
	const longest = 513 << 10
	src := make([]byte, longest+64)
	_, _ = rand.Read(src)
	for _, base := range []int{0, 2040, 5000, longest - 64} {
		for extra := range 65 {
			n, off := base+extra, extra*7%65
			for _, form := range []func(dst, src []byte) int{Copy, CopyExclusive} {
				got, want, from := make([]byte, n+128), make([]byte, n+128), src[extra%33:][:n]
				require.Equal(t, copy(want[off:], from), form(got[off:], from))
				require.True(t, bytes.Equal(want, got), "%d bytes at offset %d", n, off)
			}
		}
	}
	got := make([]byte, 8<<10)
	require.Equal(t, 4<<10, Copy(got[:4<<10], src), "a short destination")
	require.Equal(t, make([]byte, 4<<10), got[4<<10:])
	require.Zero(t, testing.AllocsPerRun(10, func() { Copy(got, src) }))
}
