package ucp

import (
	"slices"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/uct"
)

// stagedRecvs is an endpoint's staged receives. They share one window of stages.
type stagedRecvs struct {
	waiting    []*stagedRecv // that have pieces to ask for
	slots      [max(hostStageWindow, deviceStageWindow)]stageSlot
	requesting bool

	allocation stageAllocation
}

// stagedRecv is the receiver's part in a staged rendezvous.
type stagedRecv struct {
	r      *request // nil once it is released
	e      *Endpoint
	plan   *plan
	kind   stageKind
	buffer ucm.Buffer // as long as what is to move
	gpu    int

	requested int // bytes
	slots     int // that have a piece of it
	failed    bool
}

// stageSlot is a stage that the sender fills, and that we then copy out. It stays the
// sender's until that answers, as it does even after a cancellation.
type stageSlot struct {
	copyTask
	stage         *ucm.Allocation // nil while the slot is free
	kind          stageKind
	registrations registrations // empty once the sender has answered
	transfer      *stagedRecv   // nil if that has ended
	piece         ucm.Buffer    // of its buffer
}

func (stageProtocol) accept(m *recvDesc, p *plan) bool {
	e, r := m.e, m.receive
	s := &stagedRecv{r: r, e: e, plan: p, kind: hostStage, buffer: r.buffer.Sub(0, r.length), gpu: e.w.transports.locate(r.buffer).Ordinal}
	if p.protocol == protoRndvStageDevice {
		s.kind = stageKind{deviceTypeOf(r.buffer.Type()), max(s.gpu, 0)}
	}
	if e.rx.staged == nil {
		e.rx.staged = new(stagedRecvs)
	}
	at := len(e.rx.staged.waiting)
	if size, _, _ := s.kind.geometry(); r.length < size { // a small message overtakes bulk
		at = 0
	}
	e.rx.staged.waiting, r.staged = slices.Insert(e.rx.staged.waiting, at, s), s
	e.life.refs++
	e.requestPieces()
	return true
}

// requestPieces lends stages until the window is full.
func (e *Endpoint) requestPieces() {
	g := e.rx.staged
	if g.requesting {
		return
	}
	for g.requesting = true; len(g.waiting) > 0 && e.life.recvErr == nil; {
		s := g.waiting[0]
		_, window, _ := s.kind.geometry()
		number := slices.IndexFunc(g.slots[:window], func(t stageSlot) bool { return t.stage == nil })
		if number < 0 || e.allocatesStage(s.kind) {
			break
		}
		stage, err := e.w.takeStage(s.kind)
		if err != nil && slices.ContainsFunc(g.slots[:], func(t stageSlot) bool { return t.stage != nil && t.kind == s.kind }) {
			break // that one comes back
		}
		if err != nil {
			e.w.warnOnce("a slower protocol is used", "stages", e, err)
		}
		if err != nil || !s.requestPiece(number, stage) {
			s.fail()
		}
	}
	g.requesting = false
}

// requestPiece has the sender copy the next piece, with: length, lane, key.
func (s *stagedRecv) requestPiece(number int, stage *ucm.Allocation) bool {
	e, t := s.e, &s.e.rx.staged.slots[number]
	n := min(stage.Buffer().Len(), s.buffer.Len()-s.requested)
	if !t.registrations.add(e, s.plan.stageLane, stage.Buffer().Sub(0, n), Write) {
		e.w.putStage(s.kind, stage)
		return false
	}
	t.e, t.owner, t.stage, t.kind, t.transfer, t.piece = e, t, stage, s.kind, s, s.buffer.Sub(s.requested, n)
	e.tx.scratch = t.registrations.appendKeys(wire.Writer(e.tx.scratch[:0]).Int(n))
	h := uct.Header{Kind: frame.StageRTR, Flags: uint8(number), Key: s.r.message.id, Arg: uint64(s.requested)}
	s.requested, s.slots = s.requested+n, s.slots+1
	if s.requested == s.buffer.Len() {
		s.stopRequesting()
	}
	e.sendControl(h, e.tx.scratch)
	return true
}

func (s *stagedRecv) stopRequesting() {
	g := s.e.rx.staged
	if i := slices.Index(g.waiting, s); i >= 0 {
		g.waiting = slices.Delete(g.waiting, i, i+1)
	}
}

func (e *Endpoint) onStageATP(h uct.Header) {
	g := e.rx.staged
	if g == nil || h.Key >= uint64(len(g.slots)) || len(g.slots[h.Key].registrations) == 0 {
		e.protocolError("it filled a stage that was not lent")
		return
	}
	t := &g.slots[h.Key]
	e.logRelease(t.registrations.close())
	if s := t.transfer; s != nil && h.Arg != 0 && !s.failed {
		e.life.noteReceived(s.r.message.id)
		t.enqueue()
		return
	}
	if s := t.free(); s != nil {
		s.fail()
	}
	e.requestPieces()
}

func (t *stageSlot) startChunk() bool {
	t.started(t.e.w.startCopy(t.transfer.gpu, t.piece, t.stage.Buffer().Sub(0, t.piece.Len())))
	return true
}

func (t *stageSlot) copied(err error) {
	switch s := t.free(); {
	case s.r == nil:
	case err != nil:
		s.r.cancel(err)
	case s.failed:
		s.fail()
	case s.slots == 0 && s.requested == s.buffer.Len():
		s.r.message.completeWithATS()
	}
	t.e.requestPieces()
}

// free returns the transfer that the slot was for, if that is still there.
func (t *stageSlot) free() *stagedRecv {
	t.queued.Remove()
	t.e.w.putStage(t.kind, t.stage)
	return t.vacate()
}

func (t *stageSlot) vacate() *stagedRecv {
	s := t.transfer
	t.stage, t.transfer, t.piece = nil, nil, (ucm.Buffer{})
	if s != nil {
		s.slots--
	}
	return s
}

// fail starts over by another protocol, once no piece is under way.
func (s *stagedRecv) fail() {
	s.failed = true
	s.stopRequesting()
	if s.slots > 0 {
		return
	}
	r := s.r
	s.release()
	r.staged = nil
	r.message.rts.noStage |= 1 << s.plan.protocol
	r.message.acceptRendezvous()
}

// release waits only for copies of our own: the sender never sees the buffer.
func (s *stagedRecv) release() bool {
	s.r = nil
	s.stopRequesting()
	for i := range s.e.rx.staged.slots {
		switch t := &s.e.rx.staged.slots[i]; {
		case t.transfer != s:
		case len(t.registrations) > 0:
			t.transfer, t.piece, s.slots = nil, ucm.Buffer{}, s.slots-1
		case t.pending == nil:
			t.free()
		default:
			t.idle()
		}
	}
	if s.slots > 0 {
		return false
	}
	s.e.requestPieces()
	s.e.release()
	return true
}

// endStaging gives up the stages that the peer may still write. It is for an
// endpoint whose receives have ended.
func (e *Endpoint) endStaging() {
	if e.rx.staged == nil {
		return
	}
	for i := range e.rx.staged.slots {
		if t := &e.rx.staged.slots[i]; len(t.registrations) > 0 {
			e.logRelease(t.registrations.close())
			e.w.transports.stages.discard(t.kind, t.stage)
			t.vacate()
		}
	}
}
