//go:build cgo

package gpu

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/rpc"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

func (outsideTest) Error(args ...any) { log.Fatal(args...) }
func (outsideTest) Fatal(args ...any) { log.Fatal(args...) }

// endStall passes the end of a stall from Stall to Resume.
var endStall = make(chan func(), 1)

// Stall leaves a free of the application's waiting in the driver, until Resume.
func (*Peer) Stall(bool, *bool) error {
	endStall <- cudatest.Primary(outsideTest{}).StallDriver()
	return nil
}

func (*Peer) Resume(bool, *bool) error {
	(<-endStall)()
	return nil
}

// Ping checks a deadline and Cancel, and trades host messages with the peer's Ping.
func (p *Peer) Ping(bool, *bool) error {
	const unused, ping = 1000, 1001
	for range 3 {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Millisecond)
		_, err := p.endpoint.Recv(ctx, unused, ucp.Exact, ucm.Bytes(nil))
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("a receive ended before its deadline: %w", err)
		}
	}
	return withTestTimeout(func(ctx context.Context) error {
		cancelled := p.endpoint.PostRecv(unused, ucp.Exact, ucm.Bytes(nil))
		cancelled.Cancel()
		if _, err := cancelled.Wait(ctx); !errors.Is(err, context.Canceled) {
			return fmt.Errorf("a receive was not cancelled: %w", err)
		}
		return ucp.WaitAll(ctx, p.endpoint.PostSend(ping, ucm.Bytes([]byte{1})), p.endpoint.PostRecv(ping, ucp.Exact, ucm.Bytes([]byte{0})))
	})
}

// SendFilled and PutFilled do not fill their buffer, which would wait for the driver.
func (p *Peer) SendFilled(c Content, _ *bool) error {
	return withTestTimeout(func(ctx context.Context) error { return p.endpoint.Send(ctx, ucp.Tag(c.Seed), c.buffer()) })
}

func (p *Peer) PutFilled(c Content, _ *bool) error {
	return withTestTimeout(func(ctx context.Context) error {
		return errors.Join(p.remote.Put(ctx, 0, c.buffer()), p.remote.Flush(ctx))
	})
}

// ExposeForMapping is Expose with the right Map.
func (p *Peer) ExposeForMapping(m Memory, key *string) (err error) {
	p.region, err = p.worker.Expose(m.buffer(), ucp.Read|ucp.Write|ucp.Map)
	if err == nil {
		*key = p.region.Key().Encode()
	}
	return err
}

// CheckMapped is Check of the attached region.
func (p *Peer) CheckMapped(c Content, _ *bool) error {
	b, err := p.remote.Map()
	if err != nil {
		return err
	}
	c.Addr = b.Pointer()
	return p.Check(c, nil)
}

// Lent is memory that the peer can borrow.
type Lent struct {
	Content
	Key []byte
}

func (p *Peer) Lend(c Content, lent *Lent) error {
	key, lease, err := ucphook.Export(p.endpoint, nil, c.buffer())
	*lent = Lent{c, key}
	return errors.Join(err, lease.Close())
}

func (p *Peer) CheckBorrowed(lent Lent, _ *bool) error {
	b, lease, err := ucphook.Import(p.endpoint, lent.Key, memtype.CUDA, 0)
	if err != nil {
		return err
	}
	lent.Addr = b.Pointer()
	return errors.Join(p.Check(lent.Content, nil), lease.Close())
}

// RecvBriefly gives up a receive, and fails unless its buffer is free at once.
func (p *Peer) RecvBriefly(c Content, _ *bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	_, err := p.endpoint.Recv(ctx, ucp.Tag(c.Seed), ucp.Exact, c.buffer())
	if _, busy := errors.AsType[*ucp.BusyError](err); busy || !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("want only a deadline: %w", err)
	}
	return nil
}

var importsWait = []string{"CUDA_DOUBLE_IMPORTS_WAIT=1"}

func (p *process) begin(method string, argument any) *rpc.Call {
	return p.client.Go("Peer."+method, argument, nil, nil)
}

func await(t *testing.T, calls ...*rpc.Call) {
	t.Helper()
	for _, call := range calls {
		require.NoError(t, (<-call.Done).Error, call.ServiceMethod)
	}
}

// duringStall begins calls while the mapper's driver is stalled. Both workers must answer meanwhile.
func (p *pair) duringStall(t *testing.T, begin func() []*rpc.Call) {
	t.Helper()
	callPeer[bool](t, p.mapper, "Stall", true)
	calls := begin()
	await(t, p.owner.begin("Ping", true), p.mapper.begin("Ping", true))
	callPeer[bool](t, p.mapper, "Resume", true)
	await(t, calls...)
}

func (p *pair) filled(t *testing.T, of *process, kind string) Content {
	p.seed++
	c := Content{of.alloc(t, kind, large), p.seed}
	callPeer[bool](t, of, "Fill", c)
	return c
}

func TestAWorkerGoesOnWhileAnImportWaitsForAFree(t *testing.T) {
	p := newPair(t, importsWait)
	p.exchange(t, p.owner.alloc(t, malloc, large), p.mapper.alloc(t, malloc, large), mapped) // from now on the mapper copies
	message := func(from, to *process, kind string) func(*testing.T) {
		return func(t *testing.T) {
			src := p.filled(t, from, kind)
			dst := Content{to.alloc(t, kind, large), src.Seed}
			p.duringStall(t, func() []*rpc.Call { return []*rpc.Call{from.begin("SendFilled", src), to.begin("Recv", dst)} })
		}
	}
	t.Run("receive", message(p.owner, p.mapper, malloc))
	t.Run("send", message(p.mapper, p.owner, malloc))
	t.Run("receive of virtual memory", message(p.owner, p.mapper, virtual))
	t.Run("send through stages", message(p.mapper, p.owner, defaultPool))
	t.Run("receive through stages", message(p.owner, p.mapper, defaultPool))
	t.Run("put", func(t *testing.T) {
		src, dst := p.filled(t, p.mapper, malloc), p.owner.alloc(t, malloc, large)
		callPeer[bool](t, p.mapper, "Attach", callPeer[string](t, p.owner, "Expose", dst))
		p.duringStall(t, func() []*rpc.Call { return []*rpc.Call{p.mapper.begin("PutFilled", src)} })
		callPeer[bool](t, p.owner, "Check", Content{dst, src.Seed})
	})
	t.Run("map", func(t *testing.T) {
		region := p.filled(t, p.owner, malloc)
		callPeer[bool](t, p.mapper, "Attach", callPeer[string](t, p.owner, "ExposeForMapping", region.Memory))
		p.duringStall(t, func() []*rpc.Call { return []*rpc.Call{p.mapper.begin("CheckMapped", region)} })
	})
	t.Run("borrow", func(t *testing.T) {
		lent := callPeer[Lent](t, p.owner, "Lend", p.filled(t, p.owner, malloc))
		p.duringStall(t, func() []*rpc.Call { return []*rpc.Call{p.mapper.begin("CheckBorrowed", lent)} })
	})
}

func TestAReceiveHeedsItsDeadlineWhileItsImportWaits(t *testing.T) {
	if gputest.Real() {
		t.Skip("a real import need not wait for a free")
	}
	p := newPair(t, importsWait)
	src := p.filled(t, p.owner, malloc)
	dst := Content{p.mapper.alloc(t, malloc, large), src.Seed}
	callPeer[bool](t, p.mapper, "Stall", true)
	sent := p.owner.begin("SendFilled", src)
	callPeer[bool](t, p.mapper, "RecvBriefly", dst)
	callPeer[bool](t, p.mapper, "Resume", true)

	// The message is either left for the next receive, or its send fails.
	received := p.mapper.begin("Recv", dst)
	if (<-sent.Done).Error != nil {
		await(t, p.owner.begin("SendFilled", src))
	}
	await(t, received)
}
