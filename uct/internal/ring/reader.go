package ring

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/uct"
)

// ErrCorrupt means that the writer broke the ring's format.
var ErrCorrupt = errors.New("the shared ring is corrupt")

// Telling the writer about room costs a cache miss, so it is done in steps. A
// full ring holds several, so a refused writer always hears.
const (
	publishSlots = slotCount / 4
	publishBulk  = bulkSize / 8
)

// Reader is the receiving end of a ring. It trusts nothing in it.
type Reader struct {
	layout
	tail      position
	published position
	idleAt    uint32 // tail.slots at the last poll that found nothing
	armed     bool
	end       error // what Poll returns once the ring is empty

	replies    *Writer
	wakeWriter func()
}

// NewReader returns the reader of the ring in mem. wakeWriter rings the doorbell.
func NewReader(mem []byte, wakeWriter func()) Reader {
	return Reader{layout: newLayout(mem), wakeWriter: wakeWriter}
}

// RepliesGoTo names the ring of the other direction.
func (r *Reader) RepliesGoTo(w *Writer) { r.replies = w }

// peek returns the first word of message n's slot, and whether it is that message's.
func (r *Reader) peek(n uint32) (word uint64, ready bool) {
	word = shmem.Word64(r.slot(n)[:]).Load()
	return word, uint32(word>>markShift) == (n+1)&markMask
}

// Poll hands the next message to to, and reports whether there was one.
func (r *Reader) Poll(to uct.Receiver) (bool, error) {
	if r.armed {
		r.armed = false
		r.asleep.Store(0)
	}
	word, ready := r.peek(r.tail.slots)
	if !ready {
		r.idleAt = r.tail.slots
		if r.replies != nil && r.replies.hasIdleClaim() {
			r.replies.claimWhileIdle()
		}
		return false, r.end
	}
	slot, n := r.slot(r.tail.slots), int(word&lengthMask)
	var payload []byte
	switch {
	case n <= MaxInline:
		payload = slot[slotHeader:][:n:n]
	case n <= MaxPayload:
		var offset int
		offset, r.tail.bulk = placeBulk(r.tail.bulk, n)
		payload = r.bulk[offset:][:n:n]
	default:
		return false, ErrCorrupt
	}
	to.Receive(uct.Header{
		Kind:  uint8(word >> kindShift),
		Flags: uint8(word >> flagsShift),
		Key:   binary.LittleEndian.Uint64(slot[8:]),
		Arg:   binary.LittleEndian.Uint64(slot[16:]),
	}, payload)

	if r.tail.slots == r.idleAt && r.replies != nil {
		// A lone message is often answered, and the lines can come while the answer is made.
		fence.PrefetchEveryForWrite(r.replies.slot(r.replies.head.slots)[:slotBytes(n)], cacheLine)
	}
	r.tail.slots++
	if r.tail.slots%readGroup == 0 {
		r.endGroup(n)
	}
	if n > MaxInline && r.tail.bulk-r.published.bulk >= publishBulk {
		r.publish()
	}
	return true, nil
}

// endGroup follows every readGroup'th message, which had n bytes.
func (r *Reader) endGroup(n int) {
	switch unpublished := r.tail.slots - r.published.slots; {
	case unpublished >= publishSlots:
		r.publish()
	case unpublished >= publishSlots-readGroup:
		fence.PrefetchForWrite(r.consumed)
	}
	if r.tail.slots-r.idleAt >= readGroup {
		r.fetchSlots(n)
	}
}

func (r *Reader) publish() {
	r.published = r.tail
	r.consumed.Store(r.tail.pack())
	if takeFlag(r.starved) {
		r.wakeWriter()
	}
}

// Arm asks for a doorbell on the next message. It reports false if one is here.
func (r *Reader) Arm() bool {
	if r.published != r.tail {
		r.publish()
	}
	r.armed = true
	r.asleep.Store(1)
	_, ready := r.peek(r.tail.slots)
	return !ready && r.end == nil
}

// WriterGone has Poll fail with io.EOF when it has handed over all that is left.
func (r *Reader) WriterGone() { r.end = io.EOF }
