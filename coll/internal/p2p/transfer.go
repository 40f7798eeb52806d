package p2p

import (
	"cmp"
	"context"
	"fmt"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

const maxHeaderMessage = op.HeaderSize + shared.MaxOffer

// transfer moves the data as a message, or else leaves o.kernel.Op set. The buffers of a failed
// transfer that the peer can still write are added to busy.
func (o *Op) transfer(callCtx context.Context, busy *fault.BusyBuffers) error {
	if o.tagged != nil {
		return o.transferTagged(callCtx, busy)
	}
	m := o.queues.monitor
	ctx, cancel := m.P2PScope.Merge(callCtx)
	defer cancel()
	e, err := m.Connect(ctx, o.peer)
	if err == nil {
		err = o.awaitPrevious(ctx)
	}
	if err != nil {
		return o.peer.WaitError(err)
	}

	own := o.Call.TransferSignature()
	if o.IsPeerKernel() {
		return o.exchangeHeader(ctx, e, &own)
	}
	var data ucp.Request
	if o.direction == Send {
		data, err = o.send(callCtx, ctx, e, &own)
	} else {
		data, err = o.recv(callCtx, ctx, e, &own)
	}
	if data == (ucp.Request{}) {
		return err
	}
	if err != nil {
		data.Cancel()
	}
	_, dataErr := data.Wait(ctx)
	busy.Collect(dataErr)
	if err == nil && dataErr != nil {
		return o.peer.WaitError(dataErr)
	}
	if err == nil && o.proxied != nil {
		return o.proxyError(ctx, o.proxied.AwaitCopy(ctx))
	}
	return err
}

// proxyError tells an interrupted wait for the stream from a failure of the GPU.
func (o *Op) proxyError(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return o.peer.WaitError(err)
	}
	return err
}

// awaitPrevious waits until the previous op of the queue is posted.
func (o *Op) awaitPrevious(ctx context.Context) error {
	await := func(c chan struct{}) error {
		select {
		case <-c:
		case <-ctx.Done():
		}
		return cmp.Or(ctx.Err(), o.queues.monitor.P2PScope.Ctx.Err())
	}
	if o.kernel.Eligible {
		if err := await(o.previous.decided); err != nil {
			return err
		}
		// The caller of Start must not wait for the GPU. So if the previous op waits for its stream, this op
		// uses a message too.
		if o.previous.waitsForStream && !op.IsClosed(o.previous.posted) {
			o.kernel.Eligible = false
			o.order.decide(true)
		}
	}
	return await(o.previous.posted)
}

// send returns the request for the data, if it has posted one. callCtx is the caller's context,
// and ctx also ends when the Comm fails.
func (o *Op) send(callCtx, ctx context.Context, e *ucp.Endpoint, own *op.Signature) (data ucp.Request, err error) {
	var encoded op.Header
	encoded.Encode(own)
	header := e.PostSend(o.queues.headerTag, ucm.Bytes(o.kernel.AppendOffer(callCtx, encoded[:])))
	switch {
	case o.kernel.Op != nil:
		err = o.kernel.AwaitReply(ctx, e)
	case o.kernel.Eligible && callCtx.Err() != nil:
		// The end of the context may have prevented the offer. The op fails before Start returns.
		err = o.peer.WaitError(callCtx.Err())
	}
	if err == nil && o.kernel.Op == nil {
		data, err = o.postData(ctx, e)
	}
	if err != nil {
		header.Cancel()
	}
	_, headerErr := header.Wait(ctx)
	if err == nil && headerErr != nil {
		err = o.peer.WaitError(headerErr)
	}
	return data, err
}

// recv has the same arguments and results as send.
func (o *Op) recv(callCtx, ctx context.Context, e *ucp.Endpoint, own *op.Signature) (data ucp.Request, err error) {
	message := make([]byte, maxHeaderMessage)
	header := e.PostRecv(o.queues.headerTag, ucp.Exact, ucm.Bytes(message))
	onStream := o.event != nil || o.proxied != nil
	if !onStream {
		data, _ = o.postData(ctx, e) // it cannot fail without a stream
	}
	status, err := header.Wait(ctx)
	if err != nil {
		return data, o.peer.WaitError(err)
	}
	err = o.compareSignatures((*op.Header)(message).Decode(), *own)
	switch {
	case err != nil:
	case status.Len > op.HeaderSize:
		err = o.kernel.Reply(callCtx, ctx, e, message[op.HeaderSize:status.Len])
	case o.kernel.Eligible:
		o.kernel.WarnNoKernel(fmt.Errorf("rank %d sends on no stream, or cannot use its GPU's kernels", o.rank))
	}
	if err == nil && onStream && o.kernel.Op == nil {
		return o.postData(ctx, e)
	}
	return data, err
}

// awaitStream waits until the op's stream, if it has one, has reached it.
func (o *Op) awaitStream(ctx context.Context) error {
	if o.proxied != nil {
		return o.proxyError(ctx, o.proxied.AwaitStream(ctx))
	}
	if o.event == nil {
		return nil
	}
	o.order.decide(true)
	if err := o.event.Await(func() bool { return ctx.Err() == nil }); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return o.peer.WaitError(ctx.Err())
	}
	return nil
}

// postData posts the data message, once the op's stream has reached it.
func (o *Op) postData(ctx context.Context, e *ucp.Endpoint) (ucp.Request, error) {
	if err := o.awaitStream(ctx); err != nil {
		return ucp.Request{}, err
	}
	defer close(o.order.posted)
	b := o.Call.Send.Whole
	if o.proxied != nil {
		b = o.proxied.Pinned
	}
	if o.direction == Send {
		return e.PostSend(o.queues.dataTag, b), nil
	}
	return e.PostRecv(o.queues.dataTag, ucp.Exact, b), nil
}

// compareSignatures returns an error unless a receive has the signature of its send.
func (o *Op) compareSignatures(sent, expected op.Signature) error {
	if sent == expected {
		return nil
	}
	return fmt.Errorf("%w: rank %d sent %s, but rank %d expected %s",
		fault.ErrMismatch, o.rank, describe(sent), o.queues.monitor.Rank, describe(expected))
}

func describe(s op.Signature) string {
	text := fmt.Sprintf("%d bytes", s.Count)
	if s.Has(op.Labelled) {
		text += fmt.Sprintf(" with label %d", s.Label)
	}
	if s.Has(op.OnPeerKernel) {
		text += " by a peer kernel, which needs CUDA device memory and a stream at both ends"
	}
	return text
}
