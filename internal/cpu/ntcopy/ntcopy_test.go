package ntcopy

import (
	"bytes"
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCopyWritesItsRangeOnlyAndAllocatesNothing(t *testing.T) {
	src := make([]byte, 5*line)
	_, _ = rand.Read(src)
	got, want := make([]byte, 6*line), make([]byte, 6*line)
	for off := range line + 1 {
		for n := range 4 * line {
			clear(got)
			clear(want)
			from := src[n%line:][:n]
			require.Equal(t, copy(want[off:], from), Copy(got[off:], from))
			Fence()
			require.True(t, bytes.Equal(want, got), "%d bytes at offset %d", n, off)
		}
	}
	require.Equal(t, 3*line, Copy(got[:3*line], src), "a short destination")
	require.Zero(t, testing.AllocsPerRun(10, func() { Copy(got, src) }))
}
