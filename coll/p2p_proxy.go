package coll

import (
	"slices"

	"github.com/weft/weft/coll/internal/gpu/proxy"
)

// postToProxies moves the sends and receives that need it through pinned memory. It comes before the first phase of
// the calls. The caller must release the result after the last phase.
func postToProxies(calls []streamCall) (users commUsers) {
	var waiting []*postedP2P
	for _, s := range calls {
		if p, isTransfer := s.(*postedP2P); isTransfer && !p.comm.hasRanksInOneProcess && p.op.NeedsProxy() {
			waiting = append(waiting, p)
		}
	}
	for len(waiting) > 0 {
		first := waiting[0]
		// A later call of the queue on another stream would have to run in the middle of the batch.
		var batch []*postedP2P
		sawOtherStream := false
		waiting = slices.DeleteFunc(waiting, func(p *postedP2P) bool {
			if !p.op.SharesQueue(first.op) {
				return false
			}
			sawOtherStream = sawOtherStream || p.op.Call.Stream.Handle != first.op.Call.Stream.Handle
			if !sawOtherStream {
				batch = append(batch, p)
			}
			return true
		})
		c := first.comm
		isOpen := c.monitor.AddUser()
		if !isOpen {
			continue
		}
		users = append(users, c)
		if err := c.postToProxy(batch); err != nil {
			c.monitor.WarnOnce("a send or receive blocks its stream, so a free or the loading of a kernel can fail it", err)
		}
	}
	return users
}

// commUsers has a Comm for each Monitor.AddUser that keeps it from closing.
type commUsers []*Comm

func (users commUsers) release() {
	for _, c := range users {
		c.monitor.Users.Done()
	}
}

// postToProxy takes transfers of one queue and stream. If the Proxy cannot take them, they block their stream.
func (c *Comm) postToProxy(transfers []*postedP2P) error {
	first := transfers[0]
	withData := slices.IndexFunc(transfers, func(t *postedP2P) bool { return t.op.Call.Count > 0 })
	k := &transfers[max(withData, 0)].op.Call
	if c.proxy.Load() == nil && withData < 0 { // the stream may not be CUDA's
		return nil
	}
	p, err := c.proxy.Get(first.ctx, func() (*proxy.Proxy, error) { return proxy.Open(c.monitor, k) })
	if err == nil {
		err = p.CheckCallStream(k)
	}
	if err != nil {
		return err
	}
	batch := proxy.Batch{Queue: first.op.ProxyQueue()}
	for _, t := range transfers {
		batch.Calls = append(batch.Calls, &t.op.Call)
	}
	proxied, err := p.Post(k.Stream.Handle, batch)
	for i, t := range proxied {
		transfers[i].op.UseProxy(t)
	}
	return err
}
