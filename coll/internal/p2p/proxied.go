package p2p

import (
	"slices"

	"github.com/weft/weft/coll/internal/gpu/proxy"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

// NeedsProxy reports whether ucp would need the driver to copy the data of a posted op between hosts. It cannot do that
// behind a blocked stream while the program frees memory or loads a kernel.
func (o *Op) NeedsProxy() bool {
	q := o.queues
	switch {
	case o.tagged != nil || o.IsPeerKernel() || o.Call.Stream.Handle == accel.PerThreadStream:
		return false
	case slices.Contains(q.kernels.LocalRanks(), o.rank):
		return false
	}
	return o.check() == nil && proxy.CheckMemory(&o.Call) == nil && !o.usesGPUDirect()
}

// usesGPUDirect reports whether a NIC reads or writes the buffer of the op.
func (o *Op) usesGPUDirect() bool {
	cached := &o.queues.gpuProtocols[o.rank]
	if e := o.peer.Endpoint(); e != nil && cached.Load() == nil {
		onGPU := ucm.Class{Type: memtype.CUDA}
		choices, _ := e.Explain(onGPU, onGPU) // without choices, nothing is direct
		cached.Store(&choices)
	}
	choices := cached.Load()
	b := o.Call.Send.Whole
	return choices != nil && b.Type() == memtype.CUDA && slices.ContainsFunc(*choices, func(c ucp.Choice) bool {
		isDirect := (c.Protocol == "rndv_get" || c.Protocol == "rndv_put") && slices.Contains(c.Transports, "rdma")
		return isDirect && c.From <= b.Len() && b.Len() <= c.To
	})
}

// ProxyQueue returns the queue of the Proxy for an op that has been checked.
func (o *Op) ProxyQueue() proxy.QueueID {
	return proxy.QueueID{Rank: o.rank, IsRecv: o.direction == Recv}
}

// UseProxy comes before Begin.
func (o *Op) UseProxy(t *proxy.Transfer) {
	o.proxied = t
	o.Call.Stream.Dependency = t
	o.order.waitsForStream = true
}

func (o *Op) IsProxied() bool { return o.proxied != nil }
