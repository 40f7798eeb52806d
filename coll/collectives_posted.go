package coll

import "github.com/weft/weft/ucm"

// PostBarrier starts a [Comm.Barrier].
func (c *Comm) PostBarrier(opts ...CallOption) Request {
	return c.post(&call{}, opts)
}

// PostAllReduce starts an [Comm.AllReduce].
func (c *Comm) PostAllReduce(send, recv ucm.Buffer, t DType, op Op, opts ...CallOption) Request {
	return c.post(newCall(allReduce, send, recv).reducing(t, op), opts)
}

// PostReduce starts a [Comm.Reduce].
func (c *Comm) PostReduce(send, recv ucm.Buffer, t DType, op Op, root int, opts ...CallOption) Request {
	return c.post(newCall(reduceToRoot, send, recv).reducing(t, op).rootedAt(root), opts)
}

// PostReduceScatter starts a [Comm.ReduceScatter].
func (c *Comm) PostReduceScatter(send, recv ucm.Buffer, t DType, op Op, opts ...CallOption) Request {
	return c.post(newCall(reduceScatter, send, recv).reducing(t, op), opts)
}

// PostAllGather starts an [Comm.AllGather].
func (c *Comm) PostAllGather(send, recv ucm.Buffer, opts ...CallOption) Request {
	return c.post(newCall(allGather, send, recv), opts)
}

// PostBroadcast starts a [Comm.Broadcast].
func (c *Comm) PostBroadcast(b ucm.Buffer, root int, opts ...CallOption) Request {
	return c.post(newCall(broadcast, b, b).rootedAt(root), opts)
}

// PostAllToAll starts an [Comm.AllToAll].
func (c *Comm) PostAllToAll(send, recv ucm.Buffer, opts ...CallOption) Request {
	return c.post(newCall(allToAll, send, recv), opts)
}

// PostGather starts a [Comm.Gather].
func (c *Comm) PostGather(send, recv ucm.Buffer, root int, opts ...CallOption) Request {
	return c.post(newCall(gather, send, recv).rootedAt(root), opts)
}

// PostScatter starts a [Comm.Scatter].
func (c *Comm) PostScatter(send, recv ucm.Buffer, root int, opts ...CallOption) Request {
	return c.post(newCall(scatter, send, recv).rootedAt(root), opts)
}

// PostReduceScatterV starts a [Comm.ReduceScatterV].
func (c *Comm) PostReduceScatterV(send []ucm.Buffer, recv ucm.Buffer, t DType, op Op, opts ...CallOption) Request {
	return c.post(newCall(reduceScatter, none, recv).listing(send, nil).reducing(t, op), opts)
}

// PostAllGatherV starts an [Comm.AllGatherV].
func (c *Comm) PostAllGatherV(send ucm.Buffer, recv []ucm.Buffer, opts ...CallOption) Request {
	return c.post(newCall(allGather, send, none).listing(nil, recv), opts)
}

// PostAllToAllV starts an [Comm.AllToAllV].
func (c *Comm) PostAllToAllV(send, recv []ucm.Buffer, opts ...CallOption) Request {
	return c.post(newCall(allToAll, none, none).listing(send, recv), opts)
}

// PostGatherV starts a [Comm.GatherV].
func (c *Comm) PostGatherV(send ucm.Buffer, recv []ucm.Buffer, root int, opts ...CallOption) Request {
	return c.post(newCall(gather, send, none).listing(nil, recv).rootedAt(root), opts)
}

// PostScatterV starts a [Comm.ScatterV].
func (c *Comm) PostScatterV(send []ucm.Buffer, recv ucm.Buffer, root int, opts ...CallOption) Request {
	return c.post(newCall(scatter, none, recv).listing(send, nil).rootedAt(root), opts)
}
