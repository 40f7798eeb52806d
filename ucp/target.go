package ucp

import (
	"sync"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/list"
	"github.com/weft/weft/uct"
)

// target is the side of an endpoint that does a peer's accesses for it.
type target struct {
	served        map[uint64]*attachment
	answers       list.Queue[request] // that wait for room, in the order they were asked
	unanswered    int
	snapshotBytes int // in those answers

	// The extents of the peer's latest list, as one buffer.
	listed    ucm.Buffer
	listedFor *attachment
}

func (e *Endpoint) onList(number uint64, payload []byte) {
	var v verdict
	e.listedFor = e.served[number]
	e.listed, v = e.listedFor.reachAll(Write, payload)
	e.listedFor.note(v)
}

// placePut returns where the data of a put goes.
func (e *Endpoint) placePut(h uct.Header, n int) (ucm.Buffer, verdict) {
	a := e.served[h.Key]
	a.snapshotReads()
	switch {
	case h.Kind == framePut:
		return a.reach(Write, h.Arg, n)
	case a.verdict() != verdictDone:
		return ucm.Buffer{}, a.verdict()
	case a != e.listedFor || h.Arg > wire.MaxInt || uct.CheckRange(int(h.Arg), n, e.listed.Len()) != nil:
		return ucm.Buffer{}, verdictDenied
	}
	return e.listed.Sub(int(h.Arg), n), verdictDone
}

func (e *Endpoint) onPut(h uct.Header, data []byte) {
	b, v := e.placePut(h, len(data))
	if v == verdictDone {
		v = verdictOf(e.w.store(b, 0, data))
	}
	e.served[h.Key].note(v)
}

func (e *Endpoint) onQuestion(h uct.Header, payload []byte) {
	a := e.served[h.Arg]
	if h.Kind == frameAtomic && h.Key == 0 {
		_, v := e.doAtomic(a, payload)
		a.note(v)
		return
	}
	e.unanswered++
	if e.unanswered > maxQuestions || len(payload) > uct.MinCopy {
		e.violate("it asked too much at a time")
		return
	}
	r := e.w.newRequest(opAnswer, e, Tag(h.Key), ucm.Buffer{}, nil)
	r.then = forget
	answer := &r.access
	answer.attachment = a
	switch h.Kind {
	case frameAttach:
		r.header, answer.verdict = e.attach(h.Arg, payload, nil)
	case frameAtomic:
		answer.value, answer.verdict = e.doAtomic(a, payload)
	case frameGet:
		r.buffer, answer.verdict = a.reachAll(Read, payload)
		r.length = r.buffer.Len()
	default:
		answer.verdict = a.verdict()
		if a != nil {
			answer.value = a.writeFaults
		}
	}

	// A short answer overtakes those of other attachments.
	overtakes := r.length <= minFragment && (a == nil || a.answering == 0)
	inTurn := e.answers.Empty()
	e.answers.Push(&r.link, r)
	if a != nil {
		a.answering++
	}
	e.backedUp = true
	if inTurn || overtakes {
		e.sendAnswer(r)
		e.push()
	}
}

// sendAnswer sends a turn's worth of r, and reports whether any went out.
func (e *Endpoint) sendAnswer(r *request) (moved bool) {
	e.raceSync()
	answer := &r.access
	for start := r.offset; r.offset < r.length && answer.verdict == verdictDone && !answer.padded; moved = true {
		answer.verdict = answer.attachment.verdict()
		if answer.verdict != verdictDone {
			break
		}
		h := uct.Header{Kind: frameReply, Key: uint64(r.tag), Arg: uint64(r.offset)}
		n, err := e.sendData(r, h, r.buffer.Sub(r.offset, r.length-r.offset), minBorrowed)
		if err != nil {
			answer.verdict = verdictOf(err)
			break
		}
		r.offset += n
		if n == 0 || r.offset-start >= bytesPerTurn {
			return moved || n > 0
		}
	}
	if answer.padded && answer.verdict == verdictDone {
		answer.verdict = verdictFault
	}
	if e.lender == r || !e.put(uct.Header{Kind: frameAnswer, Flags: uint8(answer.verdict), Key: uint64(r.tag), Arg: answer.value}, r.header) {
		return moved
	}
	e.unanswered--
	e.snapshotBytes -= answer.snapshot
	if answer.attachment != nil {
		answer.attachment.answering--
	}
	r.finish(nil)
	return true
}

// doAtomic does what sendAtomic describes.
func (e *Endpoint) doAtomic(a *attachment, payload []byte) (old uint64, _ verdict) {
	a.snapshotReads()
	in := wire.NewReader(payload)
	off := in.Uint64()
	op := uct.Atomic{Op: uct.AtomicOp(in.Byte()), Size: int(in.Byte()), Value: in.Uint64(), Compare: in.Uint64()}
	word, v := a.reach(Atomic, off, op.Size)
	var err error
	switch {
	case v != verdictDone:
		return 0, v
	case in.Err() != nil || op.Size != 4 && op.Size != 8 || word.Pointer()%uintptr(op.Size) != 0:
		return 0, verdictDenied
	case word.Bytes() != nil:
		old, err = applyTo(op, word.Bytes())
	default:
		old, err = e.w.applyOnDevice(op, word)
	}
	return old, verdictOf(err)
}

// deviceAtomics makes atomics on device memory indivisible against each other.
// Only the process that owns the memory does them, whichever way a peer comes.
var deviceAtomics sync.Mutex

func (w *Worker) applyOnDevice(op uct.Atomic, word ucm.Buffer) (uint64, error) {
	deviceAtomics.Lock()
	defer deviceAtomics.Unlock()
	copied := ucm.Slice(make([]uint64, 1)).Bytes()[:op.Size]
	if err := w.load(copied, word, 0); err != nil {
		return 0, err
	}
	old, err := op.Apply(copied)
	if err != nil || op.Op == uct.CompareAndSwap && old != op.Compare {
		return old, err
	}
	return old, w.store(word, 0, copied)
}

// endServing is for an endpoint that has ended.
func (e *Endpoint) endServing() {
	for r := range e.answers.All() {
		r.finish(nil)
	}
	for _, a := range e.served {
		a.end()
	}
}
