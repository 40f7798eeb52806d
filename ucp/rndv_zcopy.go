package ucp

import (
	"errors"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/uct"
)

// zcopyTransfer is one side's part in a rendezvous that copies from buffer to buffer.
// Either side may lend its buffer, borrow the other's, or both.
type zcopyTransfer struct {
	copyTask
	r           *request
	buffer      ucm.Buffer   // ours; it stays reachable from here for as long as it is lent
	gpu         uct.GPU      // that holds it
	stageCopies []*stageCopy // the sender's, in a staged rendezvous

	// The loan of our buffer.
	claim         claim.Owned
	registrations registrations

	// The peer's buffer.
	remoteMapping
	held   claim.Held
	inside bool // we have entered held, to write a chunk
	length int
	chunk  int
	next   int // when one side takes every chunk, so that there is no claim to count them

	plan         *plan // the receiver's
	receivedATP  bool  // the sender has done all that it will
	putAllChunks bool  // by its own word, which is all there is on a guarded lane
	failed       error // of this side's own copy
}

func (e *Endpoint) newZcopyTransfer(r *request) *zcopyTransfer {
	e.life.refs++
	var d *zcopyTransfer
	if spare := e.w.freeZcopyTransfers; len(spare) > 0 {
		d, e.w.freeZcopyTransfers = spare[len(spare)-1], spare[:len(spare)-1]
	} else {
		d = new(zcopyTransfer)
	}
	d.e, d.owner, d.r, d.buffer, d.gpu = e, d, r, r.buffer, e.w.transports.locate(r.buffer)
	return d
}

// recycle is for a direct that is released, and whose request has let go of it.
func (d *zcopyTransfer) recycle() {
	if w := d.e.w; len(w.freeZcopyTransfers) < maxFreeListed {
		*d = zcopyTransfer{registrations: d.registrations}
		w.freeZcopyTransfers = append(w.freeZcopyTransfers, d)
	}
}

var errOutOfClaims = errors.New("too many transfers or attachments on one endpoint")

// openClaim opens a claim on our buffer, and reports whether one was free.
func (d *zcopyTransfer) openClaim(chunks int) (ok bool) {
	d.claim, ok = d.e.path.claims.Lend(chunks)
	if !ok {
		d.e.w.warnOnce("a slower protocol is used", "claims", d.e, errOutOfClaims)
	}
	return ok
}

// appendTicketAndKeys writes the ticket and the keys.
func (d *zcopyTransfer) appendTicketAndKeys(w wire.Writer) wire.Writer {
	return d.registrations.appendKeys(w.Uint64(uint64(d.claim.Ticket)))
}

// importBuffer attaches d.length bytes of the peer's buffer.
func (d *zcopyTransfer) importBuffer(l *lane, key []byte, id protocolID) error {
	err := d.open(l, key, d.length)
	_, defers := d.remote.(uct.Deferrer)
	d.short = defers && id != protoRndvMapped && 2*d.chunk <= hostChunk
	if err != nil || id != protoRndvMapped {
		return err
	}
	return d.startMapping(&d.remoteMapping, d.gpu.Ordinal)
}

// stillExported reports whether the peer's buffer has been ours to use through l so far.
func (d *zcopyTransfer) stillExported(l *lane) bool {
	if l.guarded() {
		return !errors.Is(d.failed, uct.ErrRevoked)
	}
	return d.held.Valid()
}

// takeNext is for a side that copies every chunk.
func (d *zcopyTransfer) takeNext() (chunk int, ok bool) {
	if d.next == d.chunks() {
		return 0, false
	}
	d.next++
	return d.next - 1, true
}

// copy starts moving one chunk, to our buffer or from it.
func (d *zcopyTransfer) copy(chunk int, toUs bool) (uct.Pending, error) {
	off := chunk * d.chunk
	n := min(d.chunk, d.length-off)
	switch ours, mapped := d.buffer.Sub(off, n), d.mapped.Len() > 0; {
	case n <= 0:
		return nil, uct.ErrRange
	case mapped && toUs:
		return d.e.w.startCopy(d.gpu.Ordinal, ours, d.mapped.Sub(off, n))
	case mapped:
		return d.e.w.startCopy(d.gpu.Ordinal, d.mapped.Sub(off, n), ours)
	case toUs && d.joinsBatch(n):
		return d.remote.(uct.Deferrer).DeferGet(off, ours)
	case toUs:
		return d.remote.Get(off, ours)
	case d.joinsBatch(n):
		return d.remote.(uct.Deferrer).DeferPut(off, ours)
	default:
		return d.remote.Put(off, ours)
	}
}

func (d *zcopyTransfer) startChunk() bool {
	receiving := d.plan != nil
	next, done := d.nextToPut, d.putsDone
	if receiving {
		next, done = d.nextToGet, d.getsDone
	}
	chunk, ok := next()
	if ok {
		d.started(d.copy(chunk, receiving))
	} else {
		d.queued.Remove()
		done()
	}
	return ok
}

func (d *zcopyTransfer) copied(err error) {
	d.failed = err
	if d.plan == nil {
		d.e.life.steps++
	} else if m := d.r.message; m != nil {
		d.e.noteFetched(m.id)
	}
	if d.inside {
		d.inside = false
		d.held.Leave(err == nil)
	}
}

// release takes our buffer back and lets go of the peer's.
func (d *zcopyTransfer) release() bool {
	d.queued.Remove()
	beingWritten := d.claim.Open() && !d.claim.Revoke() && !d.e.path.exited()
	if filling := !d.stopStageCopies(); !d.idle() || beingWritten || filling {
		return false
	}
	if d.claim.Open() {
		d.claim.Free()
	}
	d.e.logRelease(errors.Join(d.registrations.close(), d.close()))
	d.e.release()
	return true
}
