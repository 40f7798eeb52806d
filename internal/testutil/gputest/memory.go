package gputest

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Noise returns n bytes that depend on the seed alone.
func Noise(seed, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b) // never fails
	return b
}

// Alloc returns memory that holds content until the test ends.
func Alloc(t testing.TB, typ memtype.Type, content []byte, opts ...ucm.AllocOption) ucm.Buffer {
	t.Helper()
	if typ != memtype.Host {
		Require(t)
	}
	a, err := ucm.Alloc(typ, len(content), opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.Free()) })
	require.NoError(t, ucm.Copy(a.Buffer(), ucm.Bytes(content)))
	return a.Buffer()
}

// Read returns the content of any memory.
func Read(t testing.TB, b ucm.Buffer) []byte {
	t.Helper()
	content := make([]byte, b.Len())
	require.NoError(t, ucm.Copy(ucm.Bytes(content), b))
	return content
}
