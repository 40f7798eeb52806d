package coll

import (
	"slices"

	"github.com/weft/weft/coll/internal/gpu/proxy"
)

// postToProxies moves the sends and receives that need it through pinned memory. It comes before the first phase of
// the calls, and done comes after the last.
func postToProxies(calls []streamCall) (done func()) {
	var (
		waiting []*postedP2P
		users   []*Comm
	)
	for _, s := range calls {
		if p, isTransfer := s.(*postedP2P); isTransfer && !p.comm.hasRanksInOneProcess && p.op.NeedsProxy() {
			waiting = append(waiting, p)
		}
	}
	for len(waiting) > 0 {
		first := waiting[0]
		// A later call of the queue on another stream would have to run in the middle of the batch.
		var batch []*postedP2P
		isCut := false
		waiting = slices.DeleteFunc(waiting, func(p *postedP2P) bool {
			if !p.op.SharesQueue(first.op) {
				return false
			}
			isCut = isCut || p.op.Call.Stream.Handle != first.op.Call.Stream.Handle
			if !isCut {
				batch = append(batch, p)
			}
			return true
		})
		if isOpen := first.comm.monitor.AddUser(); isOpen {
			users = append(users, first.comm)
			first.comm.postToProxy(batch)
		}
	}
	return func() {
		for _, c := range users {
			c.monitor.Users.Done()
		}
	}
}

// postToProxy takes transfers of one queue and stream. If the Proxy cannot take them, they block their stream.
func (c *Comm) postToProxy(transfers []*postedP2P) {
	first := transfers[0]
	withData := slices.IndexFunc(transfers, func(t *postedP2P) bool { return t.op.Call.Count > 0 })
	k := &transfers[max(withData, 0)].op.Call
	if c.proxy.Load() == nil && withData < 0 { // the stream may not be CUDA's
		return
	}
	p, err := c.proxy.Get(first.ctx, func() (*proxy.Proxy, error) { return proxy.Open(c.monitor, k) })
	if err != nil || p.CheckCallStream(k) != nil {
		return
	}
	batch := proxy.Batch{Queue: first.op.ProxyQueue()}
	for _, t := range transfers {
		batch.Calls = append(batch.Calls, &t.op.Call)
	}
	for i, proxied := range p.Post(k.Stream.Handle, batch) {
		transfers[i].op.UseProxy(proxied)
	}
}
