package ucp

import (
	"context"
	"sync"

	"github.com/weft/weft/ucm"
)

// Message is a message that Probe has claimed, so that no receive can match it.
// It counts against the endpoint's cap until it is received or dropped.
type Message struct {
	status  Status
	claimed *recvDesc // nil once it is received or dropped
}

// Probe claims the oldest message from this peer that matches, without receiving
// it, so that a buffer can be sized for it.
func (e *Endpoint) Probe(ctx context.Context, t, mask Tag) (*Message, error) {
	return e.w.probeTag(ctx, e, t, mask)
}

// Probe is Endpoint.Probe for a message from any peer.
func (w *Worker) Probe(ctx context.Context, t, mask Tag) (*Message, error) {
	return w.probeTag(ctx, nil, t, mask)
}

// probeTag runs without the lock.
func (w *Worker) probeTag(ctx context.Context, e *Endpoint, t, mask Tag) (*Message, error) {
	m := new(Message)
	w.lock()
	defer w.unlock()
	if err := w.probe(ctx, e, classTag, t, mask, m); err != nil {
		return nil, err
	}
	return m, nil
}

// probe claims a message into m. It may release the lock.
func (w *Worker) probe(ctx context.Context, e *Endpoint, class msgClass, t, mask Tag, m *Message) error {
	none, err := w.prepare(ctx, ucm.Bytes(nil))
	r := w.newRequest(opProbe, e, t, none, nil)
	r.msgClass = class
	r.probed = m
	_, err = w.wait(ctx, w.startMatching(r, mask, err))
	return err
}

// Tag returns the message's tag.
func (m *Message) Tag() Tag { return m.status.Tag }

// Len returns the message's length in bytes.
func (m *Message) Len() int { return m.status.Len }

// From returns the endpoint that the message came on.
func (m *Message) From() *Endpoint { return m.status.From }

// Recv receives the message into b. If b is unusable or ctx ends first, the message
// stays claimed, or its send fails.
func (m *Message) Recv(ctx context.Context, b ucm.Buffer, opts ...CallOption) (Status, error) {
	w := m.From().w
	b, err := w.prepare(ctx, b)
	w.lock()
	defer w.unlock()
	return w.wait(ctx, m.post(b, opts, err))
}

// PostRecv starts a Recv. b belongs to the request until that has ended.
func (m *Message) PostRecv(b ucm.Buffer, opts ...CallOption) Request {
	w := m.From().w
	b, err := w.transports.resolve(b)
	w.lock()
	defer w.unlock()
	return finishPost(m.post(b, opts, err))
}

func (m *Message) post(b ucm.Buffer, opts []CallOption, err error) Request {
	r := m.From().w.newRequest(opRecv, m.From(), m.Tag(), b, opts)
	err = r.startError(err)
	switch {
	case m.claimed == nil:
		r.complete(errMessageClosed)
	case err != nil:
		r.complete(err)
	case r.w.closed:
		r.complete(errWorkerClosed)
	default:
		claimed := m.claimed
		m.claimed = nil
		r.probed = m
		claimed.match(r)
	}
	return r.handle()
}

// Drop consumes the message without its payload. Its send succeeds. After Recv or
// Drop, it does nothing.
func (m *Message) Drop() {
	w := m.From().w
	w.lock()
	defer w.unlock()
	m.drop()
}

func (m *Message) drop() {
	if m.claimed != nil {
		m.claimed.drop()
		m.claimed = nil
	}
}

// Discard drops the messages from this peer that match and that no receive is
// posted for: those that are waiting, and those that arrive until stop is called.
// It is for replies that nobody waits for any more.
func (e *Endpoint) Discard(t, mask Tag) (stop func()) {
	w := e.w
	filter := &request{requestHead: requestHead{tag: t, mask: mask}}
	w.lock()
	defer w.unlock()
	e.rx.discards.add(filter)
	unmatched := &e.channels[classTag].unmatched
	for m := unmatched.find(t, mask); m != nil; m = unmatched.find(t, mask) {
		m.drop()
	}
	return sync.OnceFunc(func() {
		w.lock()
		defer w.unlock()
		filter.link.Remove()
	})
}
