package test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

func init() {
	roles["check for ones"] = func(ctx context.Context, e *ucp.Endpoint) error {
		got := make([]byte, 4*large)
		received := e.PostRecv(tagData, ucp.Exact, ucm.Bytes(got))
		if err := e.Send(ctx, tagControl, ucm.Bytes(nil)); err != nil {
			return err
		}
		if _, err := received.Wait(ctx); err == nil && bytes.Count(got, []byte{1}) != len(got) {
			return errors.New("it was given bytes that were never sent")
		}
		return ctx.Err()
	}
}

// freezeInMidWrite stops the sender and cancels a receive, until the cancellation happens while the
// sender is writing the buffer. It checks that the buffers of the other cancelled receives are not
// written later.
func freezeInMidWrite(t *testing.T, p *peer) *ucp.BusyError {
	buffer := gputest.Alloc(t, memtype.Host, make([]byte, large))
	for {
		m, err := p.Probe(p.host.ctx, tagData, ucp.Exact)
		require.NoError(t, err)
		require.Zero(t, bytes.Count(buffer.Bytes(), []byte{1}), "a cancelled receive was written later")

		received := m.PostRecv(buffer)
		for delay, start := rand.N(time.Millisecond), time.Now(); time.Since(start) < delay; {
		}
		p.freeze()
		received.Cancel()
		_, err = received.Wait(p.host.ctx)
		if busy, ok := errors.AsType[*ucp.BusyError](err); ok {
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorIs(t, err, &ucp.BusyError{})
			select {
			case <-busy.Released:
				t.Fatal("released while the writer is frozen")
			default:
			}
			return busy
		}
		clear(buffer.Bytes())
		p.thaw()
	}
}

func TestAFrozenWriterMakesTheBufferBusy(t *testing.T) {
	for name, release := range map[string]func(p *peer){
		"until it thaws": (*peer).thaw,
		"until it dies, even after Close": func(p *peer) {
			_ = p.host.Close()
			require.NoError(p.host.t, p.Process.Kill())
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, ucp.WithProtocols("rndv_put"), ucp.WithLinger(10*time.Millisecond))
			p := h.start("flood")
			busy := freezeInMidWrite(t, p)
			release(p)
			select {
			case <-busy.Released:
			case <-h.ctx.Done():
				t.Fatal("never released")
			}
		})
	}
}

func TestAReceiverFinishesAloneWhenTheSenderIsFrozen(t *testing.T) {
	requireCMA(t)
	h := newHost(t)
	p := h.start("flood")
	m, err := p.Probe(h.ctx, tagData, ucp.Exact)
	require.NoError(t, err)
	p.freeze()
	buffer := make([]byte, large)
	_, err = m.Recv(h.ctx, ucm.Bytes(buffer))
	require.NoError(t, err)
	require.Equal(t, large, bytes.Count(buffer, []byte{1}))
}

func TestCloseIsBoundedWhenThePeerIsFrozen(t *testing.T) {
	for _, path := range everyPath {
		t.Run(path, func(t *testing.T) {
			h := newHost(t, ucp.WithLinger(20*time.Millisecond))
			p := h.start("echo", path)
			p.freeze()
			sends := make([]ucp.Request, 2000) // more than a ring or a socket holds
			for i := range sends {
				sends[i] = p.PostSend(tagData, ucm.Bytes(make([]byte, 4000)))
			}
			require.ErrorContains(t, h.Close(), "2000 messages may not have been delivered")
			for _, r := range sends {
				require.True(t, r.Test())
			}
		})
	}
}

func TestAFrozenPeerWithAFullWindowIsNotLost(t *testing.T) {
	t.Parallel()
	h := newHost(t, ucp.WithKeepalive(2*time.Second))
	p := h.start("echo", "WEFT_TLS=tcp", "WEFT_UNMATCHED_BYTES=1G")
	p.freeze()
	sends := make([]ucp.Request, 500)
	for i := range sends {
		sends[i] = p.PostSend(tagControl, ucm.Bytes(make([]byte, 64<<10)))
	}
	select {
	case <-p.Done():
		t.Fatal(p.Endpoint.Err())
	case <-time.After(4 * time.Second):
	}
	p.thaw()
	require.NoError(t, ucp.WaitAll(h.ctx, sends...))
}

func TestAPeerNeverSeesTheNewBytesOfASendThatTimedOut(t *testing.T) {
	onEveryPath(t, func(t *testing.T, path string) {
		h := newHost(t)
		for _, head := range []time.Duration{0, 300 * time.Microsecond, time.Millisecond} {
			p := h.start("check for ones", path)
			message := bytes.Repeat([]byte{1}, 4*large)
			_, err := p.Recv(h.ctx, tagControl, ucp.Exact, ucm.Bytes(nil))
			require.NoError(t, err)
			if head == 0 {
				p.freeze()
			}
			sent := p.PostSend(tagData, ucm.Bytes(message), ucp.Sync())
			time.Sleep(head)
			if head > 0 {
				p.freeze()
			}
			brief, cancel := context.WithTimeout(h.ctx, 20*time.Millisecond)
			_, err = sent.Wait(brief)
			cancel()
			if head == 0 || err != nil {
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
			copy(message, bytes.Repeat([]byte{2}, len(message)))
			p.thaw()
			_ = p.Close() // it may count the message as lost
			require.NoError(t, p.Wait())
		}
	})
}
