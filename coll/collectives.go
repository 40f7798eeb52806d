package coll

import (
	"context"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucm"
)

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context, opts ...CallOption) error {
	return c.queue.do(ctx, &op.Call{}, opts)
}

// AllReduce combines the ranks' send buffers element by element, and leaves the
// same bits in every rank's recv. The two have one length; in place they are the
// same memory. The 16- and 8-bit floats accumulate in float32 and are rounded once.
func (c *Comm) AllReduce(ctx context.Context, send, recv ucm.Buffer, t DType, reduction Op, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.AllReduce, send, recv).WithReduction(op.DType(t), op.Reduction(reduction)), opts)
}

// Reduce is AllReduce with a result on root only. The other ranks' recv is ignored.
func (c *Comm) Reduce(ctx context.Context, send, recv ucm.Buffer, t DType, reduction Op, root int, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.Reduce, send, recv).WithReduction(op.DType(t), op.Reduction(reduction)).WithRoot(root), opts)
}

// ReduceScatter is AllReduce of a send that has one block for each rank, each as long as
// recv. Rank i gets block i of the result. In place, recv is that block of send.
func (c *Comm) ReduceScatter(ctx context.Context, send, recv ucm.Buffer, t DType, reduction Op, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.ReduceScatter, send, recv).WithReduction(op.DType(t), op.Reduction(reduction)), opts)
}

// AllGather puts rank i's send into block i of every rank's recv, which is Size
// times as long. In place, send is that block.
func (c *Comm) AllGather(ctx context.Context, send, recv ucm.Buffer, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.AllGather, send, recv), opts)
}

// Broadcast copies root's b into every other rank's.
func (c *Comm) Broadcast(ctx context.Context, b ucm.Buffer, root int, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.Broadcast, b, b).WithRoot(root), opts)
}

// AllToAll puts block j of rank i's send into block i of rank j's recv. Each has
// Size equal blocks; in place they are the same memory.
func (c *Comm) AllToAll(ctx context.Context, send, recv ucm.Buffer, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.AllToAll, send, recv), opts)
}

// Gather is AllGather with a result on root only. The other ranks' recv is ignored.
func (c *Comm) Gather(ctx context.Context, send, recv ucm.Buffer, root int, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.Gather, send, recv).WithRoot(root), opts)
}

// Scatter puts block i of root's send into rank i's recv. The other ranks' send is
// ignored. In place, root's recv is its own block of send.
func (c *Comm) Scatter(ctx context.Context, send, recv ucm.Buffer, root int, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.Scatter, send, recv).WithRoot(root), opts)
}

// ReduceScatterV is ReduceScatter with a list of Size blocks, of any lengths and
// anywhere. As in all calls that take lists, ranks that differ on the length of a
// block get [ErrMismatch], and the list itself is not kept.
func (c *Comm) ReduceScatterV(ctx context.Context, send []ucm.Buffer, recv ucm.Buffer, t DType, reduction Op, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.ReduceScatter, noBuffer, recv).WithLists(send, nil).WithReduction(op.DType(t), op.Reduction(reduction)), opts)
}

// AllGatherV is AllGather with a list of blocks.
func (c *Comm) AllGatherV(ctx context.Context, send ucm.Buffer, recv []ucm.Buffer, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.AllGather, send, noBuffer).WithLists(nil, recv), opts)
}

// AllToAllV is AllToAll with lists of blocks. In place, send[i] is recv[i].
func (c *Comm) AllToAllV(ctx context.Context, send, recv []ucm.Buffer, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.AllToAll, noBuffer, noBuffer).WithLists(send, recv), opts)
}

// GatherV is Gather with a list of blocks.
func (c *Comm) GatherV(ctx context.Context, send ucm.Buffer, recv []ucm.Buffer, root int, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.Gather, send, noBuffer).WithLists(nil, recv).WithRoot(root), opts)
}

// ScatterV is Scatter with a list of blocks.
func (c *Comm) ScatterV(ctx context.Context, send []ucm.Buffer, recv ucm.Buffer, root int, opts ...CallOption) error {
	return c.queue.do(ctx, op.NewCall(op.Scatter, noBuffer, recv).WithLists(send, nil).WithRoot(root), opts)
}

// noBuffer stands in for a buffer that a list replaces.
var noBuffer ucm.Buffer
