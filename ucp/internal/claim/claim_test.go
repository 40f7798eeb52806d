package claim

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func newTables() (owner, peer *Table) {
	a, b := make([]byte, Size), make([]byte, Size)
	return NewTable(a, b, nil), NewTable(b, a, nil)
}

func TestBothSidesTakeEachChunkOnce(t *testing.T) {
	const chunks = 50_000
	owner, peer := newTables()
	owned, _ := owner.OpenClaim(chunks)
	held := peer.Hold(owned.Ticket)
	var (
		copies [2][chunks]int
		writer sync.WaitGroup
	)
	writer.Go(func() {
		for tries := 1; ; tries++ {
			chunk, ok := held.Enter()
			if !ok {
				return
			}
			written := tries%3 != 0
			if written {
				copies[1][chunk]++
			}
			held.Leave(written)
		}
	})
	for !owned.Copied() {
		if chunk, ok := owned.Take(); ok {
			copies[0][chunk]++
		}
	}
	writer.Wait()
	for chunk := range chunks {
		require.Equal(t, 1, copies[0][chunk]+copies[1][chunk], "chunk %d", chunk)
	}
}

func TestRevokeWaitsForAWriterAndStopsTheNext(t *testing.T) {
	owner, peer := newTables()
	owned, _ := owner.OpenClaim(2)
	held := peer.Hold(owned.Ticket)
	_, entered := held.Enter()
	require.True(t, entered)
	require.False(t, owned.Revoke())
	require.False(t, held.Valid())
	held.Leave(true)
	require.True(t, owned.Revoke())
	_, entered = held.Enter()
	require.False(t, entered)
}

func TestAnOldTicketDoesNotOpenTheNextClaim(t *testing.T) {
	owner, peer := newTables()
	first, _ := owner.OpenClaim(1)
	stale := peer.Hold(first.Ticket)
	first.Revoke()
	first.Free()
	second, _ := owner.OpenClaim(1)
	require.True(t, peer.Hold(second.Ticket).Valid())
	require.False(t, stale.Valid())
	_, entered := stale.Enter()
	require.False(t, entered)
}

func TestClaimsRunOut(t *testing.T) {
	owner, _ := newTables()
	var last Owned
	for range slots - 1 {
		var ok bool
		last, ok = owner.OpenClaim(0)
		require.True(t, ok)
	}
	_, ok := owner.OpenClaim(0)
	require.False(t, ok)
	last.Free()
	_, ok = owner.OpenClaim(0)
	require.True(t, ok)
}
