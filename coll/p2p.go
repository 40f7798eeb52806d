package coll

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// Send sends b to a rank, which may be this one, and may wait for its Recv. Sends and
// receives between two ranks match in the order in which they were made. They are not
// ordered with collectives, and any number may run at once.
func (c *Comm) Send(ctx context.Context, b ucm.Buffer, to int, opts ...CallOption) error {
	return c.newLetter(outward, b, to, opts).deliverNow(ctx)
}

// Recv receives into b what a rank sends. If the two differ in length or [Label], it
// fails with [ErrMismatch].
func (c *Comm) Recv(ctx context.Context, b ucm.Buffer, from int, opts ...CallOption) error {
	return c.newLetter(inward, b, from, opts).deliverNow(ctx)
}

// PostSend starts a [Comm.Send].
func (c *Comm) PostSend(b ucm.Buffer, to int, opts ...CallOption) Request {
	return c.newLetter(outward, b, to, opts).post(opts)
}

// PostRecv starts a [Comm.Recv].
func (c *Comm) PostRecv(b ucm.Buffer, from int, opts ...CallOption) Request {
	return c.newLetter(inward, b, from, opts).post(opts)
}

type direction int

const (
	outward direction = iota
	inward
)

// letter is a send or a receive. It is two messages: an envelope with the sender's
// arguments, and the data.
type letter struct {
	c         *Comm
	direction direction
	buffer    ucm.Buffer
	rank      int
	call      call
	refusal   error // the Comm took no call
	*slot
	previous *slot // nil if there is no such rank
	blocking bool
	direct   bool    // it may be a kernel's copy
	errand   *errand // if it is one, or is offered as one
}

// slot is a letter's among those to or from one rank.
type slot struct {
	// A letter is given to ucp or a GPU after the one before it, however long each takes to connect.
	posted chan struct{}
	// decided closes once the letter is queued on its stream, or known not to be.
	decided chan struct{}
	held    bool // it waits for its stream before it is posted; set before decided closes
}

var firstSlot = &slot{posted: closedChannel, decided: closedChannel}

// decide does nothing the second time.
func (s *slot) decide(held bool) {
	if !isClosed(s.decided) {
		s.held = held
		close(s.decided)
	}
}

func (c *Comm) newLetter(d direction, b ucm.Buffer, rank int, opts []CallOption) *letter {
	l := &letter{c: c, direction: d, buffer: b, rank: rank, slot: &slot{posted: make(chan struct{}), decided: closedChannel}}
	l.call.apply(opts)
	l.call.count, l.call.send.whole = b.Len(), b
	return l
}

func (l *letter) name() string {
	return fmt.Sprintf("%s rank %d, on rank %d", [...]string{"Send to", "Recv from"}[l.direction], l.rank, l.c.rank)
}

// begin gives the letter its place among those to or from its rank, and on its stream.
func (l *letter) begin() {
	c := l.c
	if l.call.streamed {
		c.bindStream(&l.call)
		l.call.takeTurn()
		l.direct = l.mayUseKernels()
		if l.direct {
			l.decided = make(chan struct{})
		}
		l.held = !l.direct
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	l.refusal = c.refusal()
	if l.refusal != nil {
		return
	}
	c.users.Add(1)
	if 0 <= l.rank && l.rank < c.Size() {
		last := &c.members[l.rank].lastPost[l.direction]
		l.previous, *last = cmp.Or(*last, firstSlot), l.slot
	}
}

func (l *letter) deliverNow(ctx context.Context) error {
	l.blocking = true
	l.begin()
	defer l.decide(false)
	return l.deliver(ctx)
}

func (l *letter) post(opts []CallOption) Request {
	p := &postedLetter{letter: l, scope: newScope(context.Background())}
	p.request = newRequest(p.end)
	if l.call.streamed {
		p.request.gpu = &l.c.gpu
		return l.c.postOnStream(p, opts)
	}
	p.begin()
	p.place()
	return Request{p.request}
}

type postedLetter struct {
	*letter
	scope
	request *request
}

func (p *postedLetter) sequence() *Comm  { return nil }
func (p *postedLetter) handle() *request { return p.request }
func (p *postedLetter) arguments() *call { return &p.call }
func (p *postedLetter) hold()            { p.call.turn.hold(p.c, p.request) }

func (p *postedLetter) place() {
	go func() {
		defer p.end(nil)
		defer p.decide(false)
		p.request.finish(p.call.turn.pass(p.c, p.deliver(p.ctx)))
	}()
	<-p.decided
}

func (l *letter) deliver(ctx context.Context) error {
	c := l.c
	if l.refusal != nil {
		return l.refusal
	}
	defer c.users.Done()
	var (
		busy    busyBuffers
		partner *member
		err     error
	)
	l.buffer, err = l.buffer.Resolve()
	if l.previous == nil {
		err = fmt.Errorf("a Comm of size %d has no such rank", c.Size())
	} else if l.call.has(premultiplied) {
		err = errors.New("the option Premultiply goes only with a reduction")
	} else if l.call.grouped {
		err = errBlockingInGroup
	} else if err == nil && l.direction == inward {
		err = l.buffer.CheckDisjoint()
	}
	if err == nil {
		partner = c.members[l.rank]
		err = l.travel(ctx, partner, &busy)
	}
	switch {
	case err == nil && l.errand != nil:
		return l.runErrand()
	case err == nil:
		return nil
	case l.errand != nil:
		busy.note(c.gpu.Load().abandon(l.errand))
	}
	return busy.addTo(c.failApart(ctx, err, partner, l.name()))
}

// travel moves the letter, or leaves it to l.errand.
func (l *letter) travel(life context.Context, peer *member, busy *busyBuffers) error {
	ctx, cancel := l.c.health.within(life)
	defer cancel()
	e, err := l.c.reach(ctx, peer)
	await := func(c chan struct{}) bool {
		if err == nil {
			select {
			case <-c:
			case <-ctx.Done():
			}
			err = cmp.Or(ctx.Err(), l.c.health.ctx.Err())
		}
		return err == nil
	}
	if l.direct && await(l.previous.decided) && l.previous.held && !isClosed(l.previous.posted) {
		l.direct = false // its caller must not wait for the GPU
		l.decide(true)
	}
	if !await(l.previous.posted) {
		return &transferError{peer, err}
	}

	ours := signature{count: l.call.count, label: l.call.label, manner: l.call.manner & labelled}
	var data ucp.Request
	if l.direction == outward {
		data, err = l.send(life, ctx, e, peer, &ours)
	} else {
		data, err = l.receive(life, ctx, e, peer, &ours)
	}
	if data == (ucp.Request{}) {
		return err
	}
	if err != nil {
		data.Cancel()
	}
	_, dataErr := data.Wait(ctx)
	busy.note(dataErr)
	if err == nil && dataErr != nil {
		return &transferError{peer, dataErr}
	}
	return err
}

// send returns the request of the data, if it has posted one.
func (l *letter) send(life, ctx context.Context, e *ucp.Endpoint, peer *member, ours *signature) (data ucp.Request, err error) {
	var h header
	h.encode(ours)
	envelope := e.PostSend(tagEnvelope, ucm.Bytes(l.offer(life, h[:], peer)))
	if l.errand != nil {
		err = l.awaitReply(ctx, e)
	}
	if err == nil && l.errand == nil {
		data, err = l.postData(ctx, e)
	}
	if err != nil {
		envelope.Cancel()
	}
	if _, lost := envelope.Wait(ctx); err == nil && lost != nil {
		err = &transferError{peer, lost}
	}
	return data, err
}

// receive is as send.
func (l *letter) receive(life, ctx context.Context, e *ucp.Endpoint, peer *member, ours *signature) (data ucp.Request, err error) {
	content := make([]byte, headerSize+maxOffer)
	envelope := e.PostRecv(tagEnvelope, ucp.Exact, ucm.Bytes(content))
	if !l.call.streamed {
		data, _ = l.postData(ctx, e) // only a stream can make it fail
	}
	status, err := envelope.Wait(ctx)
	switch theirs := (*header)(content).decode(); {
	case err != nil:
		return data, &transferError{peer, err}
	case theirs != *ours:
		return data, fmt.Errorf("%w: rank %d sent %s, but rank %d expected %s", ErrMismatch, peer.rank, describeLetter(theirs), l.c.rank, describeLetter(*ours))
	case status.Len > headerSize:
		err = l.answer(life, ctx, e, content[headerSize:status.Len], peer)
	case l.direct:
		l.warnHeld(fmt.Errorf("rank %d sends on no stream, or cannot use its GPU's kernels", l.rank))
	}
	if err == nil && l.call.streamed && l.errand == nil {
		return l.postData(ctx, e)
	}
	return data, err
}

// postData makes the letter a message, once its stream has reached it.
func (l *letter) postData(ctx context.Context, e *ucp.Endpoint) (ucp.Request, error) {
	if t := l.call.turn; t != nil {
		l.decide(true)
		if err := t.await(l.c.origin.spin, func() bool { return ctx.Err() == nil }); err != nil {
			return ucp.Request{}, err
		}
		if ctx.Err() != nil {
			return ucp.Request{}, &transferError{l.c.members[l.rank], ctx.Err()}
		}
	}
	defer close(l.posted)
	if l.direction == outward {
		return e.PostSend(tagLetter, l.buffer), nil
	}
	return e.PostRecv(tagLetter, ucp.Exact, l.buffer), nil
}

func describeLetter(s signature) string {
	if s.has(labelled) {
		return fmt.Sprintf("%d bytes with label %d", s.count, s.label)
	}
	return fmt.Sprintf("%d bytes", s.count)
}
