package ucp_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

func TestOverlappingPiecesAreReadButNeverWritten(t *testing.T) {
	p, ctx := newPair(t, "sm"), testContext(t)
	memory := ucm.Bytes(noise(1, 64))
	twice := ucm.Vector(memory.Sub(0, 16), memory.Sub(8, 16))
	want, got := contentOf(t, twice), make([]byte, twice.Len())
	refused := func(_ ucp.Status, err error) { require.ErrorIs(t, err, ucm.ErrOverlap) }

	require.NoError(t, p.a.Send(ctx, 1, twice))
	refused(p.b.Recv(ctx, 1, ucp.Exact, twice))
	refused(p.workerB.PostRecv(1, ucp.Exact, ucm.Strided(memory, 8, 4, 4)).Wait(ctx))
	m, err := p.b.Probe(ctx, 1, ucp.Exact)
	require.NoError(t, err)
	refused(m.Recv(ctx, twice))
	wait(t, m.PostRecv(ucm.Bytes(got)))
	requireSame(t, want, got)

	wait(t, p.a.PostStreamWrite(twice))
	refused(p.b.PostStreamRead(twice).Wait(ctx))

	received := make(chan error, 1)
	stop, err := p.workerB.Handle(1, func(m *ucp.ActiveMessage) {
		_, err := m.Recv(ctx, twice)
		received <- err
	})
	require.NoError(t, err)
	defer stop()
	require.NoError(t, p.a.SendActive(ctx, 1, nil, ucm.Bytes(got)))
	require.ErrorIs(t, next(t, received), ucm.ErrOverlap)

	_, err = p.workerB.Expose(twice, ucp.Read|ucp.Write)
	require.ErrorIs(t, err, ucm.ErrOverlap)
	_, err = p.expose(t, memory, ucp.Write).region.Grant(twice, ucp.Write, nil)
	require.ErrorIs(t, err, ucm.ErrOverlap)
	x := p.expose(t, twice, ucp.Read)
	require.ErrorIs(t, x.Get(ctx, 0, twice), ucm.ErrOverlap)
	pieces := []ucp.Piece{{Buffer: ucm.Bytes(got[:8])}, {Offset: 16, Buffer: ucm.Bytes(got[4:12])}}
	require.ErrorIs(t, x.GetBatch(ctx, pieces), ucm.ErrOverlap)
	clear(got)
	require.NoError(t, x.Get(ctx, 0, ucm.Bytes(got)))
	requireSame(t, want, got)
	requireSame(t, noise(1, 64), memory.Bytes())
}
