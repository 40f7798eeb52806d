package ucp_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

func TestCloseDoesNotCutASlowLinkThatMoves(t *testing.T) {
	const linger, size, steps = time.Second, 6 << 20, 48 // the transfer takes over two linger times
	want := noise(1, size)
	for name, transfer := range map[string]func(t *testing.T, p pair, got []byte) (check func()){
		"a message": func(t *testing.T, p pair, got []byte) func() {
			received := p.b.PostRecv(1, ucp.Exact, ucm.Bytes(got))
			p.a.PostSend(1, ucm.Bytes(want))
			return func() { wait(t, received) }
		},
		"the stream": func(t *testing.T, p pair, got []byte) func() {
			p.a.PostStreamWrite(ucm.Bytes(want))
			return func() {
				_, err := io.ReadFull(p.b.Stream(), got)
				require.NoError(t, err)
			}
		},
		"a put": func(t *testing.T, p pair, got []byte) func() {
			x := p.expose(t, ucm.Bytes(got), ucp.Write)
			x.PostPut(0, ucm.Bytes(want))
			return func() { require.NoError(t, x.region.Close()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, link := newMeteredPair(t, ucp.WithLinger(linger))
			link.allow(size / steps)
			got, closed := make([]byte, size), make(chan error)
			check := transfer(t, p, got)
			go func() { closed <- p.workerA.Close() }()
			ticks := time.NewTicker(50 * time.Millisecond)
			defer ticks.Stop()
			for {
				select {
				case <-ticks.C:
					link.allow(size / steps)
				case err := <-closed:
					require.NoError(t, err)
					check()
					requireSame(t, want, got)
					return
				}
			}
		})
	}
}

func TestAPeerCannotProlongACloseWithItsOwnTraffic(t *testing.T) {
	onEachPath(t, func(t *testing.T, p pair) {
		ctx := testContext(t)
		p.a.PostSend(1, ucm.Bytes(make([]byte, large))) // it is never received
		defer p.a.Discard(2, ucp.Exact)()
		go func() {
			for p.b.Send(ctx, 2, ucm.Bytes(make([]byte, medium))) == nil {
			}
		}()
		require.ErrorIs(t, p.a.Close(), context.DeadlineExceeded)
		require.NoError(t, ctx.Err())
	}, ucp.WithLinger(50*time.Millisecond))
}

func TestCloseDoesNotCutAStreamThatIsReadSlowly(t *testing.T) {
	t.Parallel()
	const linger, slowReads = time.Second, 100 // they take two linger times
	p := newPair(t, "tcp", ucp.WithLinger(linger), ucp.WithUnmatchedBytes(1<<20))
	want, got, closed := noise(1, large), make([]byte, large), make(chan error, 1)
	p.a.PostStreamWrite(ucm.Bytes(want))
	go func() { closed <- p.a.Close() }()
	for i := range slowReads {
		_, err := p.b.Stream().Read(got[i : i+1])
		require.NoError(t, err)
		time.Sleep(2 * linger / slowReads)
	}
	_, err := io.ReadFull(p.b.Stream(), got[slowReads:])
	require.NoError(t, err)
	require.NoError(t, next(t, closed))
	requireSame(t, want, got)
}
