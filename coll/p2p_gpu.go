package coll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// A letter between two streams of one host takes the steps of a collective on GPUs, with
// the receiver as its driver. The sender's envelope has the offer:
//
//	ticket, address, key, and except from older builds, its GPU's UUID
//
// The receiver's reply says whether it has launched the copy, and that launch's number.
// If it has not, the data follows as a message.
const (
	maxOffer  = 8 + 8 + 1 + 255 + 16
	replySize = 1 + 8
)

// mayUseKernels is what can be told before the letter's turn among its kind. A letter
// runs on a goroutine of its own, to which the per-thread stream would be another. Its
// Post waits for the peer's, so outside a Group that has to be asked for.
func (l *letter) mayUseKernels() bool {
	if l.call.unwatched && l.c.plan.gpuDriver == autoDriver {
		return false
	}
	mates := l.c.mates()
	return l.call.streamed && l.call.turn.marked && l.call.stream != accel.PerThreadStream &&
		l.c.plan.hasKernels(len(mates)) && slices.Contains(mates, l.rank)
}

func (l *letter) newErrand(ctx context.Context, g *gpu, peer *member) (*errand, *series) {
	sender, receiver := l.c.members[l.c.rank], peer
	if l.direction == inward {
		sender, receiver = receiver, sender
	}
	x := g.newErrand(ctx, l.c.members[peer.rank:][:1])
	x.letter, x.drivers = l, append(x.drivers, driver{member: receiver, line: g.desks[g.mate(receiver.rank)].line(1 + g.mate(sender.rank))})
	return x, l.series(g)
}

func (l *letter) series(g *gpu) *series { return &g.letters[l.direction][g.mate(l.rank)] }

// gpuFor returns nil if the letter has to be a message.
func (l *letter) gpuFor(ctx context.Context) *gpu {
	if !l.direct {
		return nil
	}
	l.call.send.whole = l.buffer
	g, why := l.c.gpuFor(ctx, &l.call)
	if why != nil {
		l.warnHeld(why)
		return nil
	}
	return g
}

func (l *letter) warnHeld(why error) {
	if l.call.touchesGPU() && !errors.Is(why, errSetUpInterrupted) {
		l.c.warnOnce("a send or receive on GPU buffers holds its stream until the host has moved it", why)
	}
}

// offer appends one to the envelope if it can, and then sets l.errand.
func (l *letter) offer(ctx context.Context, envelope wire.Writer, peer *member) wire.Writer {
	g := l.gpuFor(ctx)
	if g == nil {
		return envelope
	}
	x, s := l.newErrand(ctx, g, peer)
	defer g.placed(x)
	g.tidy()
	why := g.enter(s, x, l.call.stream, true)
	with := envelope.Uint64(uint64(s.ready.value)).Uint64(uint64(l.buffer.Pointer()))
	if why == nil {
		with, why = x.lend(with, l.buffer, peer)
	}
	if why != nil {
		l.warnHeld(why)
		return envelope
	}
	l.errand = x
	uuid := g.uuid()
	return with.Fixed(uuid[:])
}

// awaitReply clears l.errand if the receiver declines.
func (l *letter) awaitReply(ctx context.Context, e *ucp.Endpoint) error {
	g, x, reply := l.c.gpu.Load(), l.errand, make([]byte, replySize)
	if _, err := e.Recv(ctx, tagReply, ucp.Exact, ucm.Bytes(reply)); err != nil {
		return &transferError{x.peers[0], err}
	}
	in := wire.NewReader(reply)
	if !in.Bool() {
		l.warnHeld(fmt.Errorf("rank %d receives on no stream, or cannot use its GPU's kernels", l.rank))
		closeLeases(x.leases)
		l.errand = nil
		return nil
	}
	x.drivers[0].last = uint32(in.Uint64())
	defer g.placed(x)
	return g.leave(l.series(g), x, true)
}

// answer replies to an offer, and sets l.errand if it takes it. The errand lasts as long as life.
func (l *letter) answer(life, ctx context.Context, e *ucp.Endpoint, offer []byte, peer *member) error {
	reply := wire.Writer(nil).Bool(false).Uint64(0)
	if g := l.gpuFor(ctx); g != nil {
		x, s := l.newErrand(life, g, peer)
		in := wire.NewReader(offer)
		g.tidy()
		x.ready = append(x.ready, g.desks[g.mate(l.rank)].line(1+g.mate(l.c.rank)).readyFlag(uint32(in.Uint64())))
		addr, key, source := uintptr(in.Uint64()), in.Bytes(), none
		var why error
		if in.More() {
			why = g.barred[[16]byte(in.Fixed(16))]
		}
		why = cmp.Or(in.Err(), why)
		if why == nil {
			source, why = g.borrow(x, peer, addr, l.buffer.Len(), key)
		}
		if why != nil {
			l.warnHeld(why)
			closeLeases(x.leases)
		} else {
			l.errand = x
			if err := l.copyFrom(g, s, source); err != nil {
				return err
			}
			reply = reply[:0].Bool(true).Uint64(uint64(s.gate.Launched))
		}
	}
	if err := e.Send(ctx, tagReply, ucm.Bytes(reply)); err != nil {
		return &transferError{peer, err}
	}
	return nil
}

func (l *letter) copyFrom(g *gpu, s *series, source ucm.Buffer) error {
	x, stream, task := l.errand, l.call.stream, &accel.Task{Inputs: 1, Outputs: 1}
	addRow(task, []ucm.Buffer{source}, []ucm.Buffer{l.buffer})
	defer g.placed(x)
	err := g.enter(s, x, stream, false)
	if err == nil {
		err = g.await(x, stream, x.ready...)
	}
	if err == nil {
		err = g.Launch(stream, &s.gate, task)
	}
	x.drivers[0].last = s.gate.Launched
	return errors.Join(err, g.leave(s, x, true))
}

// runErrand lets the next letter and the caller go on, and waits for the copy.
func (l *letter) runErrand() error {
	g, copied := l.c.gpu.Load(), newRequest(nil)
	l.errand.request = copied
	g.track(l.series(g), l.errand)
	_ = l.call.turn.pass(l.c, nil) // there is nothing to hold the stream for
	close(l.posted)
	l.decide(false)
	if l.blocking {
		g.hurry(copied)
	}
	<-copied.done
	_ = l.call.turn.await(0, func() bool { return false }) // this gives back the mark, which has passed
	return copied.err
}
