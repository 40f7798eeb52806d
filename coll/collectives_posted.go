package coll

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucm"
)

// PostBarrier starts a [Comm.Barrier].
func (c *Comm) PostBarrier(opts ...CallOption) Request {
	return c.queue.post(&op.Call{}, opts)
}

// PostAllReduce starts an [Comm.AllReduce].
func (c *Comm) PostAllReduce(send, recv ucm.Buffer, t DType, reduction Op, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.AllReduce, send, recv).WithReduction(op.DType(t), op.Reduction(reduction)), opts)
}

// PostReduce starts a [Comm.Reduce].
func (c *Comm) PostReduce(send, recv ucm.Buffer, t DType, reduction Op, root int, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.Reduce, send, recv).WithReduction(op.DType(t), op.Reduction(reduction)).WithRoot(root), opts)
}

// PostReduceScatter starts a [Comm.ReduceScatter].
func (c *Comm) PostReduceScatter(send, recv ucm.Buffer, t DType, reduction Op, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.ReduceScatter, send, recv).WithReduction(op.DType(t), op.Reduction(reduction)), opts)
}

// PostAllGather starts an [Comm.AllGather].
func (c *Comm) PostAllGather(send, recv ucm.Buffer, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.AllGather, send, recv), opts)
}

// PostBroadcast starts a [Comm.Broadcast].
func (c *Comm) PostBroadcast(b ucm.Buffer, root int, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.Broadcast, b, b).WithRoot(root), opts)
}

// PostAllToAll starts an [Comm.AllToAll].
func (c *Comm) PostAllToAll(send, recv ucm.Buffer, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.AllToAll, send, recv), opts)
}

// PostGather starts a [Comm.Gather].
func (c *Comm) PostGather(send, recv ucm.Buffer, root int, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.Gather, send, recv).WithRoot(root), opts)
}

// PostScatter starts a [Comm.Scatter].
func (c *Comm) PostScatter(send, recv ucm.Buffer, root int, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.Scatter, send, recv).WithRoot(root), opts)
}

// PostReduceScatterV starts a [Comm.ReduceScatterV].
func (c *Comm) PostReduceScatterV(send []ucm.Buffer, recv ucm.Buffer, t DType, reduction Op, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.ReduceScatter, noBuffer, recv).WithLists(send, nil).WithReduction(op.DType(t), op.Reduction(reduction)), opts)
}

// PostAllGatherV starts an [Comm.AllGatherV].
func (c *Comm) PostAllGatherV(send ucm.Buffer, recv []ucm.Buffer, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.AllGather, send, noBuffer).WithLists(nil, recv), opts)
}

// PostAllToAllV starts an [Comm.AllToAllV].
func (c *Comm) PostAllToAllV(send, recv []ucm.Buffer, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.AllToAll, noBuffer, noBuffer).WithLists(send, recv), opts)
}

// PostGatherV starts a [Comm.GatherV].
func (c *Comm) PostGatherV(send ucm.Buffer, recv []ucm.Buffer, root int, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.Gather, send, noBuffer).WithLists(nil, recv).WithRoot(root), opts)
}

// PostScatterV starts a [Comm.ScatterV].
func (c *Comm) PostScatterV(send []ucm.Buffer, recv ucm.Buffer, root int, opts ...CallOption) Request {
	return c.queue.post(op.NewCall(op.Scatter, noBuffer, recv).WithLists(send, nil).WithRoot(root), opts)
}
