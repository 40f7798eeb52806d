package reduce

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// guarded is memory between two pages that fault.
type guarded []byte

const filler = 0xa5

func newGuarded(t *testing.T, size int) guarded {
	page := os.Getpagesize()
	size = (size + page - 1) / page * page
	all, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(all)) })
	require.NoError(t, unix.Mprotect(all[page:][:size], unix.PROT_READ|unix.PROT_WRITE))
	return all[page:][:size:size]
}

// placement puts a buffer this many bytes from one of the guard pages.
type placement struct {
	AtEnd bool
	Gap   int
}

// place puts content in f, and filler around it.
func (f guarded) place(content []byte, p placement) []byte {
	copy(f, bytes.Repeat([]byte{filler}, len(f)))
	start := p.Gap
	if p.AtEnd {
		start = len(f) - len(content) - p.Gap
	}
	return append(f[start:start:start+len(content)], content...)
}

// intactAround reports whether all of f but b is filler.
func (f guarded) intactAround(b []byte) bool {
	return bytes.Count(f, []byte{filler})-bytes.Count(b, []byte{filler}) == len(f)-len(b)
}
