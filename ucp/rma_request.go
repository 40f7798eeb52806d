package ucp

import (
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/ucp/internal/list"
	"github.com/weft/weft/uct"
)

const (
	// maxRMARequests bounds what a target keeps for one peer.
	maxRMARequests = 128
	extentSize     = 16 // in a get or list frame
	// minZcopyPiece is the length from which a piece is worth a system call of its own.
	minZcopyPiece = 32 << 10
)

// initiator is the side of an endpoint that sends accesses as frames.
type initiator struct {
	remotes        map[uint64]*Remote // that have not ended
	lastRemote     uint64
	accesses       int                // operations that have not ended
	accessFrames   uint64             // counts those sent, to tell when to flush
	waitingForRoom list.Queue[Remote] // that wait for room in the transport
	waitingForID   list.Queue[Remote] // that wait for a free question

	// The part of a put's buffer that the last list frame was for.
	listedPut          Request
	listStart, listEnd int

	requests       []rmaRequest // by number, less 1
	freeRequestIDs []uint64
	passedBytes    int // of unanswered gets that a write has followed

	extents, sortedExtents []uct.Extent // scratch
	parts                  []ucm.Buffer
}

// rmaRequest is a frame that waits for its answer. It outlives a cancelled request.
type rmaRequest struct {
	remote        *Remote // nil while the number is free
	request       *request
	flush         bool
	flushedWrites uint64 // for a flush: the count of writes before it

	offset, length, received int  // for a get: the part of the request's buffer
	passed                   bool // a write has followed it
}

// openRequest returns an open question, or nil.
func (in *initiator) openRequest(number uint64) *rmaRequest {
	if number-1 >= uint64(len(in.requests)) || in.requests[number-1].remote == nil {
		return nil
	}
	return &in.requests[number-1]
}

// waitToSend has the endpoint's pump try r again.
func (r *Remote) waitToSend() {
	if e := r.e; !r.waitLink.Linked() {
		e.initiator.waitingForRoom.Push(&r.waitLink, r)
		e.tx.hasPending = true
		e.activate()
	}
}

// hasFreeRequestID reports whether a question is free.
func (in *initiator) hasFreeRequestID() bool {
	return len(in.freeRequestIDs) > 0 || len(in.requests) < maxRMARequests
}

// hasWaitingAccesses reports whether pumpAccesses has a remote to try.
func (e *Endpoint) hasWaitingAccesses() bool {
	return !e.initiator.waitingForRoom.Empty() || !e.initiator.waitingForID.Empty() && e.initiator.hasFreeRequestID()
}

// progressAccesses gives the remotes that wait their turns, and reports whether any moved. Once one
// finds no room the others would find none either, so its cost does not grow with their number.
func (e *Endpoint) progressAccesses() (moved bool) {
	for !e.initiator.waitingForID.Empty() && e.initiator.hasFreeRequestID() {
		r := e.initiator.waitingForID.Front()
		moved = r.advance() || moved
		if r.waitLink.Linked() {
			break
		}
	}
	for !e.initiator.waitingForRoom.Empty() {
		r := e.initiator.waitingForRoom.Front()
		if r.advance() {
			return true
		}
		if r.waitLink.In(&e.initiator.waitingForRoom) {
			break
		}
	}
	return moved
}

// sendRequest sends a question about length more bytes of op, which may be nil. It returns
// nil if that has to wait. With its last question, op leaves the queue.
func (r *Remote) sendRequest(op *request, h uct.Header, payload []byte, length int) *rmaRequest {
	e := r.e
	if !e.initiator.hasFreeRequestID() {
		if !r.waitLink.Linked() {
			e.initiator.waitingForID.Push(&r.waitLink, r)
		}
		return nil
	}
	if len(e.initiator.freeRequestIDs) == 0 {
		e.initiator.requests = append(e.initiator.requests, rmaRequest{})
		e.initiator.freeRequestIDs = append(e.initiator.freeRequestIDs, uint64(len(e.initiator.requests)))
	}
	last := len(e.initiator.freeRequestIDs) - 1
	h.Key, h.Arg = e.initiator.freeRequestIDs[last], r.number
	if !e.sendFrame(h, payload) {
		r.waitToSend()
		return nil
	}
	e.initiator.freeRequestIDs = e.initiator.freeRequestIDs[:last]
	e.initiator.accessFrames++
	r.openRequests++
	r.reading += length
	q := &e.initiator.requests[h.Key-1]
	*q = (rmaRequest{remote: r, request: op})
	if op != nil {
		q.offset, q.length = op.offset, length
		op.access.openRequests++
		op.skip(length)
		if op.offset == op.length {
			op.link.Remove()
		}
	}
	return q
}

func (r *Remote) sendFlush(op *request) {
	if q := r.sendRequest(op, uct.Header{Kind: frame.Flush}, nil, 0); q != nil {
		q.flush, q.flushedWrites, r.flushRequested = true, r.written, r.written
	}
}

// listExtents encodes as many of op's next extents as a frame holds, and counts their bytes.
func (e *Endpoint) listExtents(op *request) (list []byte, n int) {
	n = e.initiator.nextExtents(op, noLimit, uct.MinCopy/extentSize)
	w := wire.Writer(e.tx.scratch[:0])
	for _, x := range e.initiator.extents {
		w = w.Int(x.Offset).Int(x.Len)
	}
	e.tx.scratch = w
	return w, n
}

func (r *Remote) sendGet(op *request) {
	for op.offset < op.length {
		if list, n := r.e.listExtents(op); r.sendRequest(op, uct.Header{Kind: frame.Get}, list, n) == nil {
			return
		}
	}
}

// sendAtomic sends: offset, operation, size, value, what to compare with.
func (r *Remote) sendAtomic(op *request) {
	if !r.admitWrite() {
		return
	}
	e, a := r.e, op.access.atomic
	e.tx.scratch = wire.Writer(e.tx.scratch[:0]).Int(op.access.one[0].Offset).Byte(uint8(a.Op)).Byte(uint8(a.Size)).Uint64(a.Value).Uint64(a.Compare)
	switch h := (uct.Header{Kind: frame.Atomic, Arg: r.number}); {
	case op.access.old != nil:
		r.sendRequest(op, h, e.tx.scratch, 0)
	case e.sendFrame(h, e.tx.scratch):
		e.initiator.accessFrames++
		r.written++
		op.finish(nil)
	default:
		r.waitToSend()
	}
}

func (r *Remote) sendPut(op *request) {
	if !r.admitWrite() {
		return
	}
	e := r.e
	for start := op.offset; op.offset < op.length; {
		n, err := 0, error(nil)
		if op.offset-start < bytesPerBatch && e.tx.zcopySender == nil {
			n, err = r.sendPutFrame(op)
		}
		switch {
		case err != nil:
			op.finish(err)
			return
		case n == 0:
			r.waitToSend()
			return
		}
		e.initiator.accessFrames++
		r.written++
		op.skip(n)
	}
	if e.tx.zcopySender != op { // or else flush ends it
		op.putLanded(true)
	}
}

// sendPutFrame sends op's next bytes, after a list of their extents if there are
// several. It returns 0 if there is no room.
func (r *Remote) sendPutFrame(op *request) (int, error) {
	e := r.e
	if x := op.access.extents; len(x) == 1 {
		return e.sendData(op, uct.Header{Kind: frame.Put, Key: r.number, Arg: uint64(x[0].Offset)}, op.buffer.Sub(op.offset, x[0].Len), minZcopyPiece)
	}
	if e.initiator.listedPut != op.handle() || op.offset >= e.initiator.listEnd {
		list, n := e.listExtents(op)
		if !e.sendFrame(uct.Header{Kind: frame.ExtentList, Key: r.number}, list) {
			return 0, nil
		}
		e.initiator.accessFrames++
		e.initiator.listedPut, e.initiator.listStart, e.initiator.listEnd = op.handle(), op.offset, op.offset+n
	}
	h := uct.Header{Kind: frame.PutExtents, Key: r.number, Arg: uint64(op.offset - e.initiator.listStart)}
	return e.sendData(op, h, op.buffer.Sub(op.offset, e.initiator.listEnd-op.offset), minZcopyPiece)
}

// expects returns the question whose next n bytes are due at this offset.
func (in *initiator) expects(h uct.Header, n int) *rmaRequest {
	if q := in.openRequest(h.Key); q != nil && h.Arg == uint64(q.received) && n <= q.length-q.received {
		return q
	}
	return nil
}

func (in *initiator) placeGetData(h uct.Header, n int) ucm.Buffer {
	if q := in.expects(h, n); q != nil && q.request != nil {
		return q.request.place(q.offset+q.received, n)
	}
	return ucm.Buffer{}
}

func (e *Endpoint) onGetData(h uct.Header, data []byte) {
	q := e.initiator.expects(h, len(data))
	if q == nil {
		e.protocolError("it sent a reply that was not due")
		return
	}
	if op := q.request; op != nil {
		if err := op.store(q.offset+q.received, data); err != nil {
			op.finish(err)
		}
	}
	e.initiator.openRequest(h.Key).received += len(data) // finish may have moved q
}

func (e *Endpoint) onRMAReply(h uct.Header, payload []byte) {
	open := e.initiator.openRequest(h.Key)
	err := rmaStatus(h.Flags).err()
	if open == nil || err == nil && open.received != open.length {
		e.protocolError("it sent an answer that was not due")
		return
	}
	q := *open
	*open, e.initiator.freeRequestIDs = rmaRequest{}, append(e.initiator.freeRequestIDs, h.Key)
	r, op := q.remote, q.request
	r.openRequests--
	r.endRead(q)
	if err == nil && q.flush {
		r.flushed(q.flushedWrites, h.Arg)
	}
	if op != nil {
		op.access.openRequests--
		op.onRMAReply(h.Arg, payload, err)
	}
	if err != nil && rmaStatus(h.Flags) != statusFault {
		r.end(err) // the target refuses all that follows
	}
	if !e.initiator.waitingForID.Empty() {
		e.tx.hasPending = true // the pump gives the free question to the remote that has waited longest
	}
	if !r.waitLink.In(&e.initiator.waitingForID) {
		r.advance()
	}
}

func (r *request) onRMAReply(value uint64, payload []byte, err error) {
	switch state := &r.access; {
	case err != nil:
	case state.openRequests > 0 || r.offset < r.length:
		return
	case r.op == opAttach:
		err = state.remote.attached(payload)
	case r.op == opAtomic:
		*state.old = value
	case r.op == opFlush:
		err = state.remote.takeWriteFault()
	}
	r.finish(err)
}

// endAccesses is for an endpoint that has ended.
func (in *initiator) endAccesses(cause error) {
	for _, r := range in.remotes {
		r.end(cause)
	}
}
