package cma

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

func TestABadDeferredCopyFailsAlone(t *testing.T) {
	const unmapped = 8
	good := ownMemory(t, []byte("warp"))
	var (
		got      [3][4]byte
		pendings []uct.Pending
	)
	for i, addr := range []uintptr{good.addr, unmapped, good.addr} {
		pending, err := (&remote{conn: good.conn, addr: addr, n: 4}).DeferGet(0, ucm.Bytes(got[i][:]))
		require.NoError(t, err)
		pendings = append(pendings, pending)
	}
	require.Zero(t, got)
	for i, pending := range pendings {
		done, err := pending.Done()
		require.True(t, done)
		require.Equal(t, i == 1, err != nil, "copy %d: %v", i, err)
	}
	require.Equal(t, [3][4]byte{[4]byte([]byte("warp")), {}, [4]byte([]byte("warp"))}, got)
}

func TestADeferredCopyNeedsTheGuardPage(t *testing.T) {
	memory := []byte("warp")
	r := ownMemory(t, memory)
	r.conn.guard = 1 // never mapped
	pending, err := r.DeferPut(0, ucm.Bytes([]byte("weft")))
	require.NoError(t, err)
	_, err = pending.Done()
	require.ErrorIs(t, err, uct.ErrUnreachable)
	require.Equal(t, "warp", string(memory))
}
