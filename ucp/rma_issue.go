package ucp

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// The operations of a Remote go out one after another. One that copies directly has
// taken effect when the next starts, and frames keep their order (see rma_order.go). So a
// direct access behind frames has to wait, as a fence does, until those have landed.
// Puts on a guarded lane may start early, since that keeps their order.

// accessState is the part of a request that concerns a region.
type accessState struct {
	remote *Remote
	plan   *plan
	avoid  laneSet // that cannot reach the local buffer

	extents []uct.Extent // what is left to move; the first may be cut short at its start
	one     [1]uct.Extent
	chunk   int // the bytes that are being copied directly

	pipelined       uct.Pending // all of a put, started before its turn
	triedPipelining bool

	atomic       uct.Atomic
	old          *uint64 // where a fetching atomic's result goes
	value        uint64
	openRequests int // questions without an answer

	atomicLane *lane
	inFrames   bool // that lane could not do it

	attachment *attachment // of an answer
	status     rmaStatus
	padded     bool // the transport could not read a part of it
	snapshot   int  // the bytes of it that were copied out of the region
}

// peek appends the extents of the next bytes, within both limits, and counts those.
func (a *accessState) peek(dst []uct.Extent, maxBytes, maxExtents int) ([]uct.Extent, int) {
	n := 0
	for _, x := range a.extents[:min(len(a.extents), maxExtents)] {
		if n == maxBytes {
			break
		}
		x.Len = min(x.Len, maxBytes-n)
		dst, n = append(dst, x), n+x.Len
	}
	return dst, n
}

// skip notes that the next n bytes have moved.
func (r *request) skip(n int) {
	r.offset += n
	for a := &r.access; n > 0; {
		x := &a.extents[0]
		part := min(n, x.Len)
		x.Offset, x.Len, n = x.Offset+part, x.Len-part, n-part
		if x.Len == 0 {
			a.extents = a.extents[1:]
		}
	}
}

// post queues an operation, or ends it with err.
func (r *Remote) post(op *request, err error) Request {
	e, h := r.e, op.handle()
	op.status = Status{Len: op.buffer.Len(), From: e}
	if err = cmp.Or(op.startError(err), e.life.sendErr, r.err); err != nil {
		op.complete(err)
		return h
	}
	op.access.remote, op.length = r, op.buffer.Len()
	e.initiator.accesses++
	r.queue.Push(&op.link, op)
	if r.queue.Front() == op {
		r.advance()
	} else {
		r.startPipelinedPuts()
	}
	e.w.noteCall()
	return h
}

// advance starts operations until one has to wait. It reports whether any moved.
func (r *Remote) advance() (moved bool) {
	if r.advancing || r.err != nil {
		return false
	}
	r.advancing = true
	r.waitLink.Remove()
	framesBefore := r.e.initiator.accessFrames
	for op := r.queue.Front(); op != nil && r.err == nil && r.pending == nil && r.orphanedPuts == 0; op = r.queue.Front() {
		r.issue(op)
		if r.queue.Front() == op {
			break
		}
		moved = true
	}
	r.startPipelinedPuts()
	r.advancing = false
	if clear := r.host != nil && r.err == nil && r.pending == nil && r.queue.Empty() && r.allLanded() && r.writeFaults == r.reportedFaults; clear != r.fastPathOK.Load() {
		r.fastPathOK.Store(clear)
	}
	if r.e.initiator.accessFrames == framesBefore {
		return moved
	}
	r.e.activate()
	r.e.flushTransport()
	return true
}

// issue takes op as far as it can go now.
func (r *Remote) issue(op *request) {
	if op.awaitsStream {
		return
	}
	r.e.raceSync()
	switch op.op {
	case opAttach:
		r.sendRequest(op, uct.Header{Kind: frame.Attach}, op.header, 0)
	case opFence:
		if r.awaitLanding() {
			op.finish(nil)
		}
	case opFlush:
		if r.allLanded() {
			op.finish(cmp.Or(r.checkGate(), r.takeWriteFault()))
		} else {
			r.sendFlush(op)
		}
	case opAtomic:
		r.issueAtomic(op)
	default:
		r.issueCopy(op)
	}
}

// allLanded reports whether all that went in frames has taken effect.
func (r *Remote) allLanded() bool { return r.landed == r.written && r.openRequests == 0 }

// awaitLanding is settled, and otherwise sees to it that an answer comes to say so.
func (r *Remote) awaitLanding() bool {
	if r.flushRequested != r.written {
		r.sendFlush(nil)
	}
	return r.allLanded()
}

// checkGate finds a closed region before the frame that says so has arrived.
func (r *Remote) checkGate() error {
	if r.gate.Number == 0 {
		return nil
	}
	pass, open := r.gate.Enter()
	r.gate.Leave(pass)
	if !open {
		return errRegionClosed
	}
	return nil
}

func (r *Remote) issueAtomic(op *request) {
	state := &op.access
	if r.host == nil {
		r.issueUnmappedAtomic(op)
		return
	}
	if !r.awaitLanding() {
		return
	}
	pass, open := r.gate.Enter()
	err := errRegionClosed
	if open {
		state.value, err = applyTo(state.atomic, r.host[state.one[0].Offset:])
	}
	r.gate.Leave(pass)
	if err == nil && state.old != nil {
		*state.old = state.value
	}
	op.packedRoute = packedRoute{protocol: protoRMAMapped, lanes: r.hostLane.bit()}
	op.finish(err)
}

// issueUnmappedAtomic uses a lane that has atomics, or else the target's CPU.
func (r *Remote) issueUnmappedAtomic(op *request) {
	state := &op.access
	for l := range r.e.path.reaching(uct.Atomics, r.class) {
		if w := r.mappingOn(l); w != nil && l.guarded() && r.class.Type == memtype.Host && !state.inFrames {
			if r.awaitLanding() {
				op.packedRoute = packedRoute{protocol: protoRMADirect, lanes: l.bit()}
				r.copying, state.chunk, state.atomicLane = op, state.atomic.Size, l
				r.enqueue()
				r.started(w.remote.Atomic(state.one[0].Offset, state.atomic, &r.fetched))
			}
			return
		}
	}
	op.packedRoute = packedRoute{protocol: protoRMAFrames}.with(r.class.Type)
	r.sendAtomic(op)
}

// applied follows a lane's atomic. One that is known not to have run goes in a frame.
func (r *Remote) applied(op *request, err error) {
	state := &op.access
	if err == nil && state.old != nil {
		*state.old = r.fetched
	}
	if err == nil || errors.Is(err, uct.ErrOutcomeUnknown) {
		op.finish(err)
		return
	}
	r.queued.Remove()
	if !errors.Is(err, uct.ErrUnsupported) {
		r.dropMapping(state.atomicLane, err)
	}
	state.chunk, state.inFrames = 0, true
	if r.advancing {
		r.issue(op)
	}
	r.advance()
}

func (r *Remote) choosePlan(op *request) {
	state := &op.access
	local := ucm.Class{Type: op.buffer.Type(), Scattered: !op.buffer.Contiguous()}
	if r.e.path.guarded != 0 { // nothing else cares whether it is shared
		local = op.buffer.Class()
	}
	t := r.transfer(op.op.right(), local)
	state.plan = r.candidatesFor(t).cheapestBatch(op.length, max(len(state.extents), 1), func(p *plan) bool {
		return r.allows(p) && p.lane().bit()&state.avoid == 0
	})
	op.packedRoute = state.plan.packedRoute(t)
}

func (r *Remote) issueCopy(op *request) {
	state := &op.access
	if state.plan == nil {
		r.choosePlan(op)
	}
	switch {
	case op.length == 0 && op.notify && r.openRequests > 0: // its notification must not pass a get
	case op.length == 0:
		op.putLanded(r.landed != r.written)
	case state.plan.protocol == protoRMAFrames && op.op == opPut:
		r.sendPut(op)
	case state.plan.protocol == protoRMAFrames:
		r.sendGet(op)
	case r.queued.Linked() || !r.awaitLanding():
	default:
		r.startChunk()
		switch {
		case r.queue.Front() != op:
		case state.plan == nil: // its lane has failed
			r.issueCopy(op)
		default:
			r.enqueue()
		}
	}
}

// candidatesFor is the endpoint's, with the last one at hand.
func (r *Remote) candidatesFor(t transfer) *candidates {
	if r.lastCandidates == nil || t != r.lastTransfer {
		r.lastTransfer, r.lastCandidates = t, r.e.path.candidatesFor(t)
	}
	return r.lastCandidates
}

// maxChunkExtents bounds the pieces of one direct copy.
const maxChunkExtents = 1024

// startChunk copies a part of the first operation directly.
func (r *Remote) startChunk() bool {
	op := r.queue.Front()
	e, state := r.e, &op.access
	if r.importsFirst(op) {
		return true
	}
	if !state.plan.lane().guarded() {
		r.pass, r.inside = r.gate.Enter()
		if !r.inside {
			r.gate.Leave(r.pass)
			r.end(errRegionClosed)
			return false
		}
	}
	r.copying = op
	if state.pipelined != nil {
		r.pending, state.chunk, state.pipelined = state.pipelined, op.length, nil
		return true
	}
	state.chunk = e.initiator.nextExtents(op, state.plan.chunk(op.buffer.Type(), r.class.Type), maxChunkExtents)
	local, w := op.buffer.Sub(op.offset, state.chunk), r.mappingOn(state.plan.lane())
	if state.plan.protocol == protoRMAMapped {
		r.started(r.copyThroughMapping(w, e.initiator.extents, local, op.op == opPut))
	} else {
		r.started(copyThroughLane(w, e.initiator.extents, local, op.op == opPut, &state.chunk))
	}
	return true
}

func (r *Remote) copyThroughMapping(w *remoteMapping, extents []uct.Extent, local ucm.Buffer, put bool) (uct.Pending, error) {
	gpu := r.e.w.transports.locate(local).Ordinal
	if err := w.mapLocally(gpu); err != nil {
		return nil, err
	}
	region := w.mapped.Sub(extents[0].Offset, extents[0].Len)
	if len(extents) > 1 {
		parts := r.e.initiator.parts[:0]
		for _, x := range extents {
			parts = append(parts, w.mapped.Sub(x.Offset, x.Len))
		}
		r.e.initiator.parts, region = parts, ucm.Vector(parts...)
	}
	if put {
		return r.e.w.startCopy(gpu, region, local)
	}
	return r.e.w.startCopy(gpu, local, region)
}

// copyThroughLane copies the extents, or only the first, and then cuts n down to it.
func copyThroughLane(w *remoteMapping, extents []uct.Extent, local ucm.Buffer, put bool, n *int) (uct.Pending, error) {
	switch batcher, ok := w.remote.(uct.Batcher); {
	case ok && len(extents) > 1 && put:
		return batcher.PutExtents(extents, local)
	case ok && len(extents) > 1:
		return batcher.GetExtents(extents, local)
	}
	*n = extents[0].Len
	if put {
		return w.remote.Put(extents[0].Offset, local.Sub(0, *n))
	}
	return w.remote.Get(extents[0].Offset, local.Sub(0, *n))
}

func (r *Remote) copied(err error) {
	if r.inside {
		r.inside = false
		r.gate.Leave(r.pass)
	}
	op := r.copying
	r.copying = nil
	if op == nil {
		return // it was cancelled
	}
	switch state := &op.access; {
	case errors.Is(err, uct.ErrRevoked):
		r.end(errRegionClosed)
	case op.op == opAtomic:
		r.applied(op, err)
	case err != nil && state.plan.protocol == protoRMAMapped && isFault(err):
		op.finish(fmt.Errorf("%w: %w", ErrAccess, err))
	case err != nil && state.plan.lane() == r.hostLane:
		op.finish(err) // the mapping is sound, so the buffer is at fault
	case err != nil:
		r.queued.Remove()
		if l := state.plan.lane(); isFault(err) || l.guarded() && errors.Is(err, uct.ErrUnsupported) {
			r.e.laneFailed(l, err) // for this buffer only
			state.avoid |= l.bit()
		} else {
			r.dropMapping(l, err)
		}
		state.plan, state.chunk = nil, 0 // the rest goes another way
		r.advance()
	default:
		op.skip(state.chunk)
		if op.offset == op.length {
			op.putLanded(false)
		}
	}
}

// putLanded ends a put or a direct get, or turns a put into its notification. For
// data in frames, the target holds that back unless they have all landed.
func (r *request) putLanded(inFrames bool) {
	if !r.notify || r.op != opPut {
		r.finish(nil)
		return
	}
	e, remote, h := r.e, r.access.remote, r.handle()
	if remote.writeFaults != remote.reportedFaults {
		r.finish(fmt.Errorf("no notification was sent, since %w", errWriteFault))
		return
	}
	r.link.Remove()
	remote.removeOperation(r)
	r.countTransfer()
	if r.route != nil {
		*r.route, r.route = e.path.routeOf(r.packedRoute), nil
	}
	r.access = accessState{}
	r.op, r.tag, r.buffer, r.packedRoute = opSend, r.notifyTag, ucm.Bytes(nil), packedRoute{protocol: protoEagerShort}
	r.offset, r.length, r.notifies = 0, 0, true
	if inFrames {
		r.notifyCondition, r.writesBeforeNotify = notifyConditionOf(remote.number, remote.reportedFaults), remote.written
	}
	e.activate()
	e.startOrQueue(r)
	if inFrames && h.waitsToStart() {
		remote.keepNotification(h)
	}
	e.flushTransport()
	remote.advance()
}

// removeOperation drops all that refers to an operation that has left the queue. It reports
// whether a chunk of it is still being copied.
func (r *Remote) removeOperation(op *request) (copying bool) {
	r.e.initiator.accesses--
	if op.access.chunk > 0 { // it has the job
		r.queued.Remove()
		r.copying = nil
		copying = !r.idle()
	}
	for i := 0; op.access.openRequests > 0; i++ {
		if q := &r.e.initiator.requests[i]; q.request == op {
			q.request = nil
			op.access.openRequests--
		}
	}
	return copying
}
