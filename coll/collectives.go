package coll

import (
	"context"
	"slices"

	"github.com/weft/weft/ucm"
)

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context, opts ...CallOption) error {
	return c.do(ctx, &call{}, opts)
}

// AllReduce combines the ranks' send buffers element by element, and leaves the
// same bits in every rank's recv. The two have one length; in place they are the
// same memory. The 16- and 8-bit floats accumulate in float32 and are rounded once.
func (c *Comm) AllReduce(ctx context.Context, send, recv ucm.Buffer, t DType, op Op, opts ...CallOption) error {
	return c.do(ctx, newCall(allReduce, send, recv).reducing(t, op), opts)
}

// Reduce is AllReduce with a result on root only. The other ranks' recv is ignored.
func (c *Comm) Reduce(ctx context.Context, send, recv ucm.Buffer, t DType, op Op, root int, opts ...CallOption) error {
	return c.do(ctx, newCall(reduceToRoot, send, recv).reducing(t, op).rootedAt(root), opts)
}

// ReduceScatter is AllReduce of a send that has one block for each rank, as long as
// recv. Rank i gets block i of the result. In place, recv is that block of send.
func (c *Comm) ReduceScatter(ctx context.Context, send, recv ucm.Buffer, t DType, op Op, opts ...CallOption) error {
	return c.do(ctx, newCall(reduceScatter, send, recv).reducing(t, op), opts)
}

// AllGather puts rank i's send into block i of every rank's recv, which is Size
// times as long. In place, send is that block.
func (c *Comm) AllGather(ctx context.Context, send, recv ucm.Buffer, opts ...CallOption) error {
	return c.do(ctx, newCall(allGather, send, recv), opts)
}

// Broadcast copies root's b into every other rank's.
func (c *Comm) Broadcast(ctx context.Context, b ucm.Buffer, root int, opts ...CallOption) error {
	return c.do(ctx, newCall(broadcast, b, b).rootedAt(root), opts)
}

// AllToAll puts block j of rank i's send into block i of rank j's recv. Each has
// Size equal blocks; in place they are the same memory.
func (c *Comm) AllToAll(ctx context.Context, send, recv ucm.Buffer, opts ...CallOption) error {
	return c.do(ctx, newCall(allToAll, send, recv), opts)
}

// Gather is AllGather with a result on root only. The other ranks' recv is ignored.
func (c *Comm) Gather(ctx context.Context, send, recv ucm.Buffer, root int, opts ...CallOption) error {
	return c.do(ctx, newCall(gather, send, recv).rootedAt(root), opts)
}

// Scatter puts block i of root's send into rank i's recv. The other ranks' send is
// ignored. In place, root's recv is its own block of send.
func (c *Comm) Scatter(ctx context.Context, send, recv ucm.Buffer, root int, opts ...CallOption) error {
	return c.do(ctx, newCall(scatter, send, recv).rootedAt(root), opts)
}

// ReduceScatterV is ReduceScatter with a list of Size blocks, of any lengths and
// anywhere. As in all calls that take lists, ranks that differ on the length of a
// block get [ErrMismatch], and the list itself is not kept.
func (c *Comm) ReduceScatterV(ctx context.Context, send []ucm.Buffer, recv ucm.Buffer, t DType, op Op, opts ...CallOption) error {
	return c.do(ctx, newCall(reduceScatter, none, recv).listing(send, nil).reducing(t, op), opts)
}

// AllGatherV is AllGather with a list of blocks.
func (c *Comm) AllGatherV(ctx context.Context, send ucm.Buffer, recv []ucm.Buffer, opts ...CallOption) error {
	return c.do(ctx, newCall(allGather, send, none).listing(nil, recv), opts)
}

// AllToAllV is AllToAll with lists of blocks. In place, send[i] is recv[i].
func (c *Comm) AllToAllV(ctx context.Context, send, recv []ucm.Buffer, opts ...CallOption) error {
	return c.do(ctx, newCall(allToAll, none, none).listing(send, recv), opts)
}

// GatherV is Gather with a list of blocks.
func (c *Comm) GatherV(ctx context.Context, send ucm.Buffer, recv []ucm.Buffer, root int, opts ...CallOption) error {
	return c.do(ctx, newCall(gather, send, none).listing(nil, recv).rootedAt(root), opts)
}

// ScatterV is Scatter with a list of blocks.
func (c *Comm) ScatterV(ctx context.Context, send []ucm.Buffer, recv ucm.Buffer, root int, opts ...CallOption) error {
	return c.do(ctx, newCall(scatter, none, recv).listing(send, nil).rootedAt(root), opts)
}

var none ucm.Buffer

// These four are inlined, so a blocking call stays on the stack.

func newCall(kind collective, send, recv ucm.Buffer) *call {
	return &call{signature: signature{kind: kind}, send: blocks{whole: send}, recv: blocks{whole: recv}}
}

func (k *call) reducing(t DType, op Op) *call {
	k.dtype, k.op = t, op
	return k
}

func (k *call) rootedAt(root int) *call {
	k.root = root
	return k
}

func (k *call) listing(send, recv []ucm.Buffer) *call {
	k.manner |= varying
	k.send.list, k.recv.list = slices.Clone(send), slices.Clone(recv)
	return k
}
