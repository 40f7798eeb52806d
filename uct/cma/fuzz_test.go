package cma

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
)

// FuzzKey checks that a key to memory that is not there is an error, not a crash.
func FuzzKey(f *testing.F) {
	for _, seed := range []wire.Writer{nil, wire.Writer{}.Uint64(0).Int(8), wire.Writer{}.Uint64(1<<64 - 1).Int(wire.MaxInt), wire.Writer{}.Uint64(8).Int(-1)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, key []byte) {
		r, err := ownMemory(t, make([]byte, 1)).conn.Attach(key)
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, r.Len(), 0)
		_, err = r.Get(0, ucm.Bytes(make([]byte, 8)))
		if r.Len() < 8 || r.(*remote).addr == 0 {
			require.Error(t, err)
		}
	})
}
