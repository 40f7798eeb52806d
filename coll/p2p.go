package coll

import (
	"context"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/p2p"
	"github.com/weft/weft/ucm"
)

// Send sends b to a rank, which may be this one, and may wait for its Recv. Sends and
// receives between two ranks match in the order in which they were made. They are not
// ordered with collectives, and any number may run at once.
func (c *Comm) Send(ctx context.Context, b ucm.Buffer, to int, opts ...CallOption) error {
	return c.doP2P(ctx, c.p2p.NewOp(p2p.Send, b, to), opts)
}

// Recv receives into b what a rank sends. If the two differ in length or [Label], it
// fails with [ErrMismatch].
func (c *Comm) Recv(ctx context.Context, b ucm.Buffer, from int, opts ...CallOption) error {
	return c.doP2P(ctx, c.p2p.NewOp(p2p.Recv, b, from), opts)
}

// PostSend starts a [Comm.Send].
func (c *Comm) PostSend(b ucm.Buffer, to int, opts ...CallOption) Request {
	return c.postP2P(c.p2p.NewOp(p2p.Send, b, to), opts)
}

// PostRecv starts a [Comm.Recv].
func (c *Comm) PostRecv(b ucm.Buffer, from int, opts ...CallOption) Request {
	return c.postP2P(c.p2p.NewOp(p2p.Recv, b, from), opts)
}

func (c *Comm) doP2P(ctx context.Context, o *p2p.Op, opts []CallOption) error {
	applyOptions(&o.Call, opts)
	p2p.LaunchPeerKernels([]*p2p.Op{o})
	if o.IsPeerKernel() {
		return c.newPostedP2P(o).start().Wait(ctx)
	}
	o.Begin()
	return o.Run(ctx)
}

func (c *Comm) postP2P(o *p2p.Op, opts []CallOption) Request {
	applyOptions(&o.Call, opts)
	p := c.newPostedP2P(o)
	if o.Call.Stream.Ordered {
		return postOnStream(p, opts)
	}
	return p.start()
}

func (c *Comm) newPostedP2P(o *p2p.Op) *postedP2P {
	scope := fault.NewCancelScope()
	p := &postedP2P{op: o, ctx: scope.Ctx, request: newRequest(scope.Cancel), comm: c}
	if o.Call.Stream.Ordered {
		p.request.kernels = c.executor.kernels
		p.request.peer = c.executor.peer
	}
	return p
}

// postedP2P is the streamCall of a send or receive.
type postedP2P struct {
	op      *p2p.Op
	ctx     context.Context
	request *request
	comm    *Comm
}

func (p *postedP2P) begin()   { p.op.Begin() }
func (p *postedP2P) enqueue() { p.op.Start(p.ctx, &p.request.Request) }

// start is for an op whose stream, if any, need not be blocked.
func (p *postedP2P) start() Request {
	p.begin()
	p.enqueue()
	return Request{p.request}
}

func (p *postedP2P) parts() streamCallParts {
	return streamCallParts{comm: p.comm, call: &p.op.Call, output: p.op.Output(), request: p.request}
}
