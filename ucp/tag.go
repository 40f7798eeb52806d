package ucp

import (
	"context"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Send sends b with tag t, and returns when b may be reused. That may be as late as when the
// peer has matched it. If ctx ends first, the peer gets the complete original message, an
// error, or nothing.
func (e *Endpoint) Send(ctx context.Context, t Tag, b ucm.Buffer, opts ...CallOption) error {
	w := e.w
	if host := b.Bytes(); len(opts) == 0 && e.limits.fitsEagerOnly(host, len(host)) && ctx.Err() == nil {
		w.lock()
		sent := e.sendEagerOnly(classTag, uint64(t), host)
		w.unlock()
		if sent {
			return nil
		}
	}
	b, err := w.prepare(ctx, b)
	w.lock()
	_, err = w.wait(ctx, e.postSend(w.newRequest(opSend, e, t, b, opts), err))
	w.unlock()
	return err
}

// PostSend starts a Send. b belongs to the request until that has ended.
func (e *Endpoint) PostSend(t Tag, b ucm.Buffer, opts ...CallOption) Request {
	w := e.w
	if host := b.Bytes(); len(opts) == 0 && !e.pollIsSyscall && e.limits.fitsEagerOnly(host, len(host)) {
		w.lock()
		sent := e.sendEagerOnly(classTag, uint64(t), host)
		if !sent {
			h := e.postDeclinedSend(t, host)
			w.unlock()
			return h
		}
		r := w.allocRequest()
		r.completeInline(e, t, len(host))
		h := r.handle()
		w.unlock()
		return h
	}
	b, err := w.transports.resolve(b)
	w.lock()
	var h Request
	r := w.newRequest(opSend, e, t, b, opts)
	if e.pollIsSyscall {
		h = finishPost(e.postInBurst(r, err))
	} else {
		h = finishPost(e.postSend(r, err))
	}
	w.unlock()
	return h
}

// Recv receives into b the oldest message from this peer that matches. After the
// peer has closed, and what it sent has been received, it returns io.EOF. If ctx
// ends first, a message that it had matched stays for the next receive, or its send fails.
func (e *Endpoint) Recv(ctx context.Context, t, mask Tag, b ucm.Buffer, opts ...CallOption) (Status, error) {
	w := e.w
	if host := b.Bytes(); len(opts) == 0 && len(host) > 0 && ctx.Err() == nil {
		w.lock()
		tag, n, received := e.recvNext(classTag, uint64(t), uint64(mask), host)
		if !received {
			return w.recvAndUnlock(ctx, e, t, mask, b, nil, nil)
		}
		w.unlock()
		return Status{Tag: Tag(tag), Len: n, From: e}, nil
	}
	return w.recv(ctx, e, t, mask, b, opts)
}

// Recv is Endpoint.Recv for a message from any peer. A peer that closes or dies
// does not fail it, unless it has matched that peer's message.
func (w *Worker) Recv(ctx context.Context, t, mask Tag, b ucm.Buffer, opts ...CallOption) (Status, error) {
	return w.recv(ctx, nil, t, mask, b, opts)
}

// PostRecv starts a Recv. b belongs to the request until that has ended.
func (e *Endpoint) PostRecv(t, mask Tag, b ucm.Buffer, opts ...CallOption) Request {
	return e.w.postRecv(e, t, mask, b, opts)
}

// PostRecv starts a Recv. b belongs to the request until that has ended.
func (w *Worker) PostRecv(t, mask Tag, b ucm.Buffer, opts ...CallOption) Request {
	return w.postRecv(nil, t, mask, b, opts)
}

// prepare resolves the buffer of a blocking call, or says why the call should not
// start. It runs without the lock.
func (w *Worker) prepare(ctx context.Context, b ucm.Buffer) (ucm.Buffer, error) {
	if ctx.Err() != nil {
		return b, contextError(ctx)
	}
	return w.transports.resolve(b)
}

// postSend starts a send, or ends it with err. For GPU memory it may release the lock.
func (e *Endpoint) postSend(r *request, err error) Request {
	r.status = Status{Tag: r.tag, Len: r.buffer.Len(), From: e}
	err = r.startError(err)
	if err != nil {
		r.complete(err)
	} else {
		e.submit(r)
	}
	h := r.handle()
	if r.bounce != nil {
		e.w.launchForPost()
	}
	e.w.noteCall()
	return h
}

// recv runs without the lock.
func (w *Worker) recv(ctx context.Context, e *Endpoint, t, mask Tag, b ucm.Buffer, opts []CallOption) (Status, error) {
	b, err := w.prepare(ctx, b)
	w.lock()
	return w.recvAndUnlock(ctx, e, t, mask, b, opts, err)
}

// recvAndUnlock takes the results of prepare, which contiguous host memory does not need.
func (w *Worker) recvAndUnlock(ctx context.Context, e *Endpoint, t, mask Tag, b ucm.Buffer, opts []CallOption, err error) (Status, error) {
	status, err := w.wait(ctx, w.startMatching(w.newRequest(opRecv, e, t, b, opts), mask, err))
	w.unlock()
	return status, err
}

// postRecv runs without the lock. A receive into contiguous host memory, with no option and no trace, takes a
// short path, which sets only the fields that such a request needs.
func (w *Worker) postRecv(e *Endpoint, t, mask Tag, b ucm.Buffer, opts []CallOption) Request {
	if len(opts) == 0 && b.Type() == memtype.Host && b.Contiguous() && b.Len() > 0 && recording.Load() == nil {
		w.lock()
		r := w.allocRequest()
		r.op, r.phase, r.msgClass = opRecv, phaseQueued, classTag
		r.fastPathOK, r.completedInline = true, false
		r.e, r.tag, r.mask, r.buffer = e, t, mask, b
		h := r.handle()
		if e != nil && e.canPostDirectly() {
			w.enqueue(&e.channels[classTag].posted, r)
			e.usedSinceSweep = true
		} else {
			w.post(r)
		}
		w.noteCall()
		w.unlock()
		return h
	}
	b, err := w.transports.resolve(b)
	w.lock()
	h := finishPost(w.startMatching(w.newRequest(opRecv, e, t, b, opts), mask, err))
	w.unlock()
	return h
}

// startMatching posts a receive or probe, or ends it with err.
func (w *Worker) startMatching(r *request, mask Tag, err error) Request {
	r.mask = mask
	err = r.startError(err)
	if err != nil {
		r.complete(err)
	} else {
		w.post(r)
	}
	w.noteCall()
	return r.handle()
}
