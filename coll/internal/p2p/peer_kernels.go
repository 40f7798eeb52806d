package p2p

import (
	"cmp"
	"context"
	"slices"

	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// LaunchPeerKernels launches those of the ops that run as peer kernels. It comes before their Begin. Such
// an op must then be started with Start. It still sends or receives a header, which confirms it.
// The Comms take their turns in an order that all ranks share.
func LaunchPeerKernels(ops []*Op) {
	var all []*Queues
	for _, o := range ops {
		if !slices.Contains(all, o.queues) {
			all = append(all, o.queues)
		}
	}
	slices.SortStableFunc(all, func(a, b *Queues) int { return cmp.Compare(a.monitor.Hash, b.monitor.Hash) })
	for _, q := range all {
		q.launchPeerKernels(ops)
	}
}

// launchPeerKernels launches those of the ops that belong to q.
func (q *Queues) launchPeerKernels(ops []*Op) {
	if !q.peer.Ready() {
		return
	}
	isOpen := q.monitor.AddUser()
	if !isOpen {
		return
	}
	defer q.monitor.Users.Done()
	var (
		candidates []*Op
		transfers  []*peer.Transfer
	)
	for _, o := range ops {
		if o.queues == q && o.tagged == nil && o.check() == nil { // run reports an error
			q.kernels.BindStream(&o.Call)
			candidates = append(candidates, o)
			transfers = append(transfers, &o.peerKernel)
		}
	}
	q.peer.LaunchTransfers(transfers, func() {
		q.monitor.Mu.Lock()
		defer q.monitor.Mu.Unlock()
		for _, o := range candidates {
			o.assignNumberLocked()
		}
	})
	for _, t := range transfers {
		if t.Launch != nil {
			t.Call.Flags |= op.OnPeerKernel
			q.monitor.Users.Add(1) // until it is confirmed
		}
	}
}

// assignNumberLocked counts an op without a tag, and completes its peer.Transfer. It does nothing the second time.
func (o *Op) assignNumberLocked() {
	if o.peerKernel.Number != 0 || o.tagged != nil || o.peer == nil {
		return
	}
	count := &o.queues.counts[o.rank][o.direction]
	*count++
	o.peerKernel = peer.Transfer{Call: &o.Call, Rank: o.rank, IsRecv: o.direction == Recv, Number: *count}
}

// IsPeerKernel reports whether LaunchPeerKernels has launched the op.
func (o *Op) IsPeerKernel() bool { return o.peerKernel.Launch != nil }

// confirm runs the host's part of a launched op, and leaves r to the kernel.
func (o *Op) confirm(ctx context.Context, r *op.Request) {
	defer o.queues.monitor.Users.Done()
	err := o.run(ctx, false)
	o.peerKernel.Launch.Confirm(peer.Confirmation{Ctx: ctx, Request: r, Err: err, P2P: o, Partner: o.peer})
}

// exchangeHeader is transfer for a launched op.
func (o *Op) exchangeHeader(ctx context.Context, e *ucp.Endpoint, own *op.Signature) error {
	var request ucp.Request
	message := make([]byte, maxHeaderMessage)
	if o.direction == Send {
		(*op.Header)(message).Encode(own)
		request = e.PostSend(o.queues.headerTag, ucm.Bytes(message[:op.HeaderSize]))
	} else {
		request = e.PostRecv(o.queues.headerTag, ucp.Exact, ucm.Bytes(message))
	}
	close(o.order.posted)
	if _, err := request.Wait(ctx); err != nil {
		return o.peer.WaitError(err)
	}
	return o.compareSignatures((*op.Header)(message).Decode(), *own)
}
