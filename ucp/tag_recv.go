package ucp

import (
	"github.com/weft/weft/internal/pool/bufpool"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/list"
)

// inbox is an endpoint's receiving side.
type inbox struct {
	inlineRecv    inlineRecv
	expectsMore   bool                    // the last frame went to a posted receive, and another one waits
	discards      postedQueue             // filters from Discard, as requests that never end
	incomplete    list.Numbered[recvDesc] // messages that more frames will name
	lastArrivedID uint64                  // messages begun
	receiving     int                     // matched messages that are still moving
	staged        *stagedRecvs            // made on first use

	handling           int // handlers that are running for its messages
	failedMessages     int // that are kept only to say why they cannot be received
	reserved           int // its part of the worker's bound
	silentChecks       int // idle checks in a row that found no new message
	arrivedAtIdleCheck uint64
}

// recvDesc is a message from its first frame until it has been received. A whole
// one that finds its receive posted never needs this record.
type recvDesc struct {
	e              *Endpoint
	id             uint64
	arrival        uint64 // orders messages across endpoints
	msgClass       msgClass
	tag            Tag
	header         []byte // of an active message
	size           int
	charge         int
	creditReturned bool
	counted        bool // the fast path has counted it
	packedRoute    packedRoute
	sync           bool // the sender of a whole frame waits for a receipt

	requeued     bool // a cancelled receive gave it back, so its charge is outside the window
	assembling   bool // an eager active message, which is not dispatched until all of it is here
	pipelined    bool // it is a rendezvous whose data frames are under way
	atsRequested bool // the sender of those was told to wait for a receipt

	rendezvous bool
	rts        rtsInfo
	keys       []byte          // of the offer
	payload    *bufpool.Buffer // eager bytes that came before the match

	received, expected int // data frames: bytes that have come, and that will

	inEndpoint, inWorker unmatchedLinks
	receive              *request
	err                  error // why it can no longer be received
}

func (e *Endpoint) blankRecvDesc(s msgClass) *recvDesc {
	var m *recvDesc
	if w, n := e.w, len(e.w.freeRecvDescs); n > 0 {
		m, w.freeRecvDescs = w.freeRecvDescs[n-1], w.freeRecvDescs[:n-1]
	} else {
		m = new(recvDesc)
	}
	m.e, m.msgClass = e, s
	return m
}

// newRecvDesc makes the record of the message that was just admitted, and returns
// what follows its header in the payload. It returns nil for a malformed one.
func (e *Endpoint) newRecvDesc(s msgClass, key uint64, payload []byte, charge int) (*recvDesc, []byte) {
	t, header := Tag(key), []byte(nil)
	if s == classActive {
		var ok bool
		t, header, payload, ok = splitKey(key, payload)
		if !ok {
			e.protocolError("it sent an active message with a malformed header")
			e.returnCredit(s, charge)
			return nil, nil
		}
	}
	m := e.blankRecvDesc(s)
	m.id, m.tag, m.header, m.charge = e.rx.lastArrivedID, t, append(m.header, header...), charge
	return m, payload
}

// copyPayload gives a message all of its payload at once.
func (m *recvDesc) copyPayload(payload []byte) {
	m.size, m.received = len(payload), len(payload)
	if m.size > 0 {
		copy(m.payloadBuffer(), payload)
	}
}

// hasAllPayload reports whether all of the payload is in m.payload.
func (m *recvDesc) hasAllPayload() bool { return !m.rendezvous && m.err == nil && m.received == m.size }

func (m *recvDesc) free() {
	e := m.e
	m.unqueue()
	e.rx.incomplete.Remove(m.id)
	if m.receive != nil {
		e.rx.receiving--
	}
	if m.err != nil {
		e.rx.failedMessages--
	}
	m.returnCredit()
	bufpool.Put(m.payload)
	*m = (recvDesc{header: m.header[:0], keys: m.keys[:0]})
	if len(e.w.freeRecvDescs) < maxFreeListed {
		e.w.freeRecvDescs = append(e.w.freeRecvDescs, m)
	}
}

func (m *recvDesc) unqueue() {
	m.inEndpoint.remove()
	m.inWorker.remove()
}

// returnCredit ends the charge for m, if that has not happened yet.
func (m *recvDesc) returnCredit() {
	switch e := m.e; {
	case m.requeued:
		m.requeued = false
		l := &e.channels[m.msgClass].account
		l.requeued = l.requeued.minus(credit{1, m.charge})
		e.updateReservation()
	case !m.creditReturned:
		m.creditReturned = true
		e.returnCredit(m.msgClass, m.charge)
	}
}

func (m *recvDesc) status() Status { return Status{Tag: m.tag, Len: m.size, From: m.e} }

// findReceive returns the oldest posted receive that matches a message from e.
func (e *Endpoint) findReceive(s msgClass, t Tag) *request {
	return e.w.anyPeer[s].posted.find(t, e.channels[s].posted.find(t, nil))
}

// arrive gives a new message to its receive, or else drops or keeps it.
func (m *recvDesc) arrive() {
	e, s := m.e, m.msgClass
	e.resumeDispatch()
	e.w.lastArrival++
	m.arrival = e.w.lastArrival
	if m.matchPosted() {
		return
	}
	e.channels[s].unmatched.add(&m.inEndpoint, m)
	e.w.anyPeer[s].unmatched.add(&m.inWorker, m)
	e.w.noteUnmatched()
	if e.refuses(m) {
		m.refuse()
	}
}

// matchPosted gives m to a posted receive or to Discard, and reports whether one took it.
func (m *recvDesc) matchPosted() bool {
	switch r := m.e.findReceive(m.msgClass, m.tag); {
	case r != nil:
		r.link.Remove()
		m.match(r)
	case m.msgClass == classTag && m.e.rx.discards.find(m.tag, nil) != nil:
		m.drop()
	default:
		return false
	}
	return true
}

// post matches a receive or probe with a message that is waiting, or queues it.
func (w *Worker) post(r *request) {
	e, q := r.e, &w.anyPeer[r.msgClass]
	if e != nil {
		q = &e.channels[r.msgClass].queues
	}
	var m *recvDesc
	if !q.unmatched.all.Empty() {
		m = q.unmatched.find(r.tag, r.mask)
	}
	switch {
	case w.closed:
		r.complete(errWorkerClosed)
	case m != nil:
		m.match(r)
	case e != nil && e.life.recvErr != nil:
		r.complete(e.life.recvErr)
	default:
		w.enqueue(&q.posted, r)
		if e != nil {
			e.activate()
		}
	}
}

func (w *Worker) enqueue(q *postedQueue, r *request) {
	w.lastPost++
	r.postedAt = w.lastPost
	q.add(r)
}

func (m *recvDesc) drop() {
	r := m.e.w.newRequest(opRecv, m.e, m.tag, ucm.Bytes(nil), nil)
	r.dropping, r.onComplete = true, ignoreResult
	m.match(r)
}

// match hands m to r. A probe only claims it.
func (m *recvDesc) match(r *request) {
	e := m.e
	m.unqueue()
	r.e, r.status = e, m.status()
	if r.op == opProbe {
		*r.probed = Message{r.status, m}
		r.complete(nil)
		return
	}
	r.message, m.receive, r.counted = m, r, m.counted
	r.phase, r.packedRoute, r.length = phaseStarted, m.packedRoute, min(m.size, r.buffer.Len())
	e.rx.receiving++
	m.returnCredit()
	m.proceed()
}

// landsInReceive reports whether the payload goes straight to a receive's buffer.
func (m *recvDesc) landsInReceive() bool { return m.receive != nil && !m.receive.awaitsStream }

// proceed sets a matched message in motion, unless either side waits for its stream.
func (m *recvDesc) proceed() {
	switch r := m.receive; {
	case m.err != nil:
		r.finish(m.err)
	case r.awaitsStream || m.rts.waitsForStream && !r.dropping:
	case m.rendezvous:
		m.acceptRendezvous()
	default:
		m.acceptEager()
	}
}

// acceptEager delivers the bytes that are here. Any others go straight to the buffer.
func (m *recvDesc) acceptEager() {
	r := m.receive
	if m.payload != nil {
		if err := r.storeStart(m.payload.B[:m.received]); err != nil {
			r.cancel(err)
			return
		}
		bufpool.Put(m.payload)
		m.payload = nil
	}
	if m.sync {
		m.e.sendATS(m.id, packedRoute{})
	}
	if m.received == m.size {
		r.finish(nil)
	}
}

// storeStart writes the first bytes of a receive.
func (r *request) storeStart(data []byte) error {
	err := r.w.store(r.buffer, 0, data)
	if r.route != nil {
		r.packedRoute.viaBAR = len(data) == r.status.Len && r.w.transports.copiers[r.buffer.Type()].usedBAR
	}
	return err
}

// onAbort forgets a message that nobody has seen, and fails one that somebody has.
func (m *recvDesc) onAbort() {
	if m.inEndpoint.all.Linked() {
		m.free()
	} else {
		m.fail(ErrAborted)
	}
}

// fail ends a message that cannot be completed. Unmatched, it keeps its place for
// receives from its peer, so that they cannot skip it unawares; receives from any
// peer do not depend on it.
func (m *recvDesc) fail(err error) {
	switch {
	case m.receive != nil:
		m.receive.finish(err)
	case m.assembling:
		m.free()
	default:
		m.err = err
		m.e.rx.failedMessages++
		m.inWorker.remove()
		m.e.rx.incomplete.Remove(m.id)
		bufpool.Put(m.payload)
		m.payload = nil
		m.returnCredit()
	}
}
