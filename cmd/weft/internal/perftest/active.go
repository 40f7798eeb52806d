package perftest

import (
	"bytes"
	"fmt"

	"github.com/weft/weft/ucp"
)

// responder is a side whose work is done in its handler. For each round the loop
// lends the side to the handler's goroutine, and sleeps until it is given back.
type responder struct {
	*side
	in             *inbox
	out            *outbox // nil if it does not answer
	ours, expected []byte  // headers

	// Worked out once, since the handler runs under the clock.
	looks, leads bool // it needs the payload in its inbox; it is the client
	to           ucp.HandlerID

	rounds chan int
	ended  chan error

	// These are the handler's.
	handled, n int
	failed     bool
}

// handlerOf returns where this goroutine, or its peer, takes messages.
func (s *side) handlerOf(r role) ucp.HandlerID { return ucp.HandlerID(2*s.thread + int(r)) }

func (s *side) headerFrom(r role) []byte {
	header := make([]byte, s.spec.Header)
	s.pattern(r, 0).fill(header)
	return header
}

func newResponder(s *side, in *inbox, out *outbox) (*responder, error) {
	r := &responder{
		side: s, in: in, out: out,
		ours: s.headerFrom(s.role), expected: s.headerFrom(s.role.peer()),
		looks: !in.plain || in.rewrites, leads: s.role == client, to: s.handlerOf(s.role.peer()),
		rounds: make(chan int, 1), ended: make(chan error, 1),
	}
	stop, err := s.worker.Handle(s.handlerOf(s.role), r.handle)
	if err != nil {
		return nil, err
	}
	s.onRelease(func() error {
		stop()
		return nil
	})
	return r, nil
}

// run has the handler take n messages.
func (r *responder) run(n int) error {
	r.rounds <- n
	select {
	case err := <-r.ended:
		return err
	case <-r.ep.Done():
	case <-r.ctx.Done():
	}
	return r.interrupted()
}

func (r *responder) handle(m *ucp.ActiveMessage) {
	if r.failed {
		return
	}
	if r.handled == r.n {
		r.handled, r.n = 0, <-r.rounds // a round's first message may be ahead of its loop
	}
	r.handled++
	// As in ucx_perftest, a payload that came with its header may stay where it is.
	var err error
	if r.looks || m.Data() == nil {
		err = r.take(m)
	}
	if err == nil && r.out != nil {
		err = r.answer(m)
	}
	r.failed = err != nil
	if r.failed || r.handled == r.n {
		r.ended <- err
	}
}

func (r *responder) take(m *ucp.ActiveMessage) error {
	if r.spec.Check && !bytes.Equal(m.Header(), r.expected) {
		r.wrong.note(fmt.Sprintf("the header of message %d to the %s differs", r.in.messages+1, r.role))
	}
	status, err := m.Recv(r.ctx, r.in.slots[0])
	if err != nil {
		return err
	}
	return r.in.read(0, status.Len)
}

// answer sends the server's pong, or the client's next ping.
func (r *responder) answer(m *ucp.ActiveMessage) error {
	var opts options
	if r.leads {
		if r.handled == r.n {
			return nil
		}
		opts = r.optionsFor(r.handled, r.n)
	}
	if err := r.out.write(0); err != nil {
		return err
	}
	if err := m.Reply(r.ctx, r.to, r.ours, r.out.slots[0], opts...); err != nil || !r.leads {
		return err
	}
	return r.tick(r.handled) // while the message travels
}

// activeSends returns the sending of out to the peer's handler.
func (s *side) activeSends(out *outbox) operation {
	id, header, requests := s.handlerOf(s.role.peer()), s.headerFrom(s.role), make([]ucp.Request, s.window)
	return operation{
		do: func(opts options) error {
			if err := out.write(0); err != nil {
				return err
			}
			return s.ep.SendActive(s.ctx, id, header, out.slots[0], opts...)
		},
		post: func(slot int, opts options) error {
			if err := out.write(slot); err != nil {
				return err
			}
			requests[slot] = s.ep.PostSendActive(id, header, out.slots[slot], opts...)
			return nil
		},
		wait: s.waitFor(requests),
	}
}

func activeLatency(s *side) (loop, error) {
	out, in, err := s.newBoxes()
	if err != nil {
		return nil, err
	}
	r, err := newResponder(s, in, out)
	if err != nil {
		return nil, err
	}
	if s.role == server {
		return r.run, nil
	}
	send := s.activeSends(out)
	return func(n int) error {
		if err := send.do(s.optionsFor(0, n)); err != nil {
			return err
		}
		return r.run(n)
	}, nil
}

func activeBandwidth(s *side) (loop, error) {
	if s.role == client {
		out, err := s.newOutbox()
		send := s.activeSends(out)
		return func(n int) error { return s.repeat(send, n) }, err
	}
	s.window = 1 // the handler takes one message at a time
	in, err := s.newInbox()
	if err != nil {
		return nil, err
	}
	r, err := newResponder(s, in, nil)
	if err != nil {
		return nil, err
	}
	return r.run, nil
}
