package ucp

import (
	"slices"

	"github.com/weft/weft/ucp/internal/list"
	"github.com/weft/weft/uct"
)

// outbox is an endpoint's sending side. When the transport has room, control
// frames go first, then new messages, and then bulk, whose kinds take turns. So a
// small message overtakes the transfers that are under way.
type outbox struct {
	control     []controlFrame
	pipelines   list.Queue[request] // sends with data frames to go
	roundRobin  uint8               // among the kinds of bulk
	zcopySender *request            // whose memory the transport has borrowed
	hasPending  bool                // something is waiting, here or in the transport

	sends         list.Numbered[request] // that have started and not ended
	lastSentID    uint64                 // messages begun
	confirmedID   uint64                 // of those, how many are known to have arrived
	peerMaxWindow credit                 // the largest window that the peer grants

	burst   burst
	scratch []byte // for building a frame's payload
}

// bytesPerBatch is how much bulk goes out in one flush, and before other traffic may.
const bytesPerBatch = 192 << 10

// sendsPerFlush is how many sends of a backlog go out together.
const sendsPerFlush = 64

type controlFrame struct {
	header  uct.Header
	payload []byte
}

// sendFrame hands the transport a frame, if it has room.
func (e *Endpoint) sendFrame(h uct.Header, payload []byte) bool {
	if len(payload) <= e.path.messageLane.attrs.MaxShort {
		return e.messenger.Send(h, payload)
	}
	room := e.messenger.Reserve(len(payload))
	if room == nil {
		return false
	}
	copy(room, payload)
	e.messenger.Commit(h)
	return true
}

// sendControl sends a frame that needs no credit, now or when there is room.
func (e *Endpoint) sendControl(h uct.Header, payload []byte) {
	if e.life.state >= stateFINSent {
		return
	}
	e.raceSync()
	e.activate()
	if len(e.tx.control) > 0 || !e.sendFrame(h, payload) {
		e.tx.control, e.tx.hasPending = append(e.tx.control, controlFrame{h, slices.Clone(payload)}), true
	}
	if !e.w.corked {
		e.flushTransport()
	} else if !slices.Contains(e.w.unflushed, e) {
		e.w.unflushed = append(e.w.unflushed, e)
	}
}

// uncork pushes the control frames that were sent while the worker was corked.
func (w *Worker) uncork() {
	for _, e := range w.unflushed {
		if e.life.state != stateDown {
			e.flushTransport()
		}
	}
	clear(w.unflushed)
	w.corked, w.unflushed = false, w.unflushed[:0]
}

// flushTransport is flush for a caller that is not prepared for a request to end. It reports
// whether all frames are gone.
func (e *Endpoint) flushTransport() (gone bool) {
	gone = e.messenger.Flush()
	if !gone || e.tx.zcopySender != nil {
		e.tx.hasPending = true
	}
	return gone
}

// submit starts a send, or queues it behind those that wait.
func (e *Endpoint) submit(r *request) {
	e.activate()
	if c := &e.channels[r.msgClass]; !c.answered || c.credit.bytes < r.buffer.Len()*2 && c.credit.bytes < c.window.bytes/2 {
		e.pollForCredit()
	}
	if e.life.sendErr != nil {
		r.complete(e.life.sendErr)
		return
	}
	e.startOrQueue(r)
	e.flush()
}

func (e *Endpoint) startOrQueue(r *request) {
	if backlog := &e.channels[r.msgClass].backlog; !backlog.Empty() || !e.start(r) {
		backlog.Push(&r.link, r)
		e.tx.hasPending = true
	}
}

// pollForCredit reads what has arrived, since a caller that only sends never polls.
func (e *Endpoint) pollForCredit() {
	for i := 0; i < 16 && e.life.state != stateDown && e.progress(); i++ {
	}
}

// start sends r's first frame, if there is room and credit for it, and the other frames
// of an eager send. It reports whether the next send may start.
func (e *Endpoint) start(r *request) bool {
	c := &e.channels[r.msgClass]
	if r.phase == phaseStarted {
		return e.sendFragments(r)
	}
	if c.credit.messages == 0 {
		e.awaitsCredit(r.msgClass, credit{messages: 1})
		e.noteStall(c)
		return false
	}
	e.raceSync()
	size := len(r.header) + r.buffer.Len()
	if r.notifies { // its put must not wait for a match
		return eagerShort{}.start(r)
	}
	p := e.path.eagerPlan(r.buffer, size, r.sync)
	if p != nil && !e.tx.hasEagerCredit(c, size) {
		if e.awaitsCredit(r.msgClass, credit{bytes: max(chargeFor(size), 1)}) {
			return false
		}
		e.w.warnOnce("sends wait to be matched", "credit", e, e.tx.noBytesCause(c))
		p = nil
	}
	if p == nil || r.awaitsStream {
		return e.startRendezvous(r)
	}
	r.packedRoute = packedRoute{protocol: p.protocol, viaBAR: p.viaBAR}
	return p.eager.start(r)
}

// firstFrame returns the header that begins r.
func (r *request) firstFrame(kind uint8, arg uint64) uct.Header {
	return uct.Header{Kind: kind, Flags: flagsOf(r.msgClass, r.packedRoute.protocol), Key: keyOf(r.tag, r.header), Arg: arg}
}

// markStarted accounts for a send whose first frame has gone out.
func (e *Endpoint) markStarted(r *request, payload int) {
	e.tx.spend(&e.channels[r.msgClass], payload)
	r.link.Remove()
	r.phase = phaseStarted
}

// track keeps the send that has just begun, for the frames that will name it.
func (o *outbox) track(r *request) {
	r.id = o.lastSentID
	o.sends.Add(r.id, r)
}

// detachZcopy ends the loan of r's memory, if the transport has it.
func (e *Endpoint) detachZcopy(r *request) {
	if e.tx.zcopySender == r {
		e.messenger.(uct.ZeroCopier).Detach()
		e.tx.zcopySender = nil
	}
}

// progressPending sends a bounded part of what is waiting, and reports whether any went out.
func (e *Endpoint) progressPending() (moved bool) {
	if len(e.tx.control) > 0 {
		moved = e.progressControl()
	}
	if len(e.tx.control) == 0 {
		for s := range e.channels {
			backlog := &e.channels[s].backlog
			for i := 0; i < sendsPerFlush && !backlog.Empty() && e.startWaiting(backlog.Front()); i++ {
				moved = true
			}
		}
		if e.stream.writing() {
			moved = e.stream.sendSegments() || moved
		}
		moved = e.progressBulk() || moved
	}
	moved = e.flush() || moved
	if moved && e.tx.burst.burstLength >= loneSends {
		e.tx.burst.burstAt = now()
	}
	return moved
}

func (e *Endpoint) progressControl() bool {
	sent := 0
	for sent < len(e.tx.control) && e.sendFrame(e.tx.control[sent].header, e.tx.control[sent].payload) {
		sent++
	}
	e.tx.control = e.tx.control[sent:]
	if len(e.tx.control) == 0 {
		e.tx.control = nil
		for s := range classCount {
			e.sendCreditIfDue(s)
		}
		e.sendPongIfOwed()
	}
	return sent > 0
}

// progressBulk gives one kind of bulk a turn: the next one that can send anything.
func (e *Endpoint) progressBulk() (moved bool) {
	const kinds = 3
	for i := 0; i < kinds && !moved; i++ {
		e.tx.roundRobin = (e.tx.roundRobin + 1) % kinds
		switch e.tx.roundRobin {
		case 0:
			moved = e.progressPipeline()
		case 1:
			moved = e.progressAccesses()
		default:
			moved = !e.target.replies.Empty() && e.sendRMAReply(e.target.replies.Front())
		}
	}
	return moved
}

// flush pushes frames out, and reports whether that returned a loan.
func (e *Endpoint) flush() (returned bool) {
	gone := e.messenger.Flush()
	e.tx.hasPending = false
	if r := e.tx.zcopySender; gone && r != nil {
		e.tx.zcopySender, returned = nil, true
		r.zcopySent() // which may send more
	}
	if !gone || len(e.tx.control) > 0 || e.hasBacklog() || e.stream.writing() || !e.tx.pipelines.Empty() || e.hasWaitingAccesses() || !e.target.replies.Empty() {
		e.tx.hasPending = true
	}
	return returned
}

func (r *request) zcopySent() {
	switch {
	case r.offset < r.length || r.op == opRMAReply || r.awaitsATS:
	case r.op == opPut:
		r.putLanded(true)
	default:
		r.finish(nil)
	}
}
