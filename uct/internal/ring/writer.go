package ring

import (
	"encoding/binary"

	"github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/uct"
)

// Writer is the sending end of a ring. Its Send, Reserve and Commit are those of
// a uct.Messenger.
type Writer struct {
	layout
	head position
	tail position // what the reader had consumed when we last looked

	reserved    int
	reservedEnd uint32 // head.bulk after the reserved payload

	idle      idleClaim
	fence     fence.Fence
	refused   bool
	refusedAt position
}

// NewWriter returns the writer of the ring in mem, which starts as Size zeros.
func NewWriter(mem []byte) Writer { return Writer{layout: newLayout(mem)} }

// Send queues a message of up to MaxInline bytes, or reports that there is no room.
func (w *Writer) Send(h uct.Header, payload []byte) bool {
	if !w.fits(w.head.bulk) && !w.fitsNow(w.head.bulk) {
		return false
	}
	slot := w.slot(w.head.slots)
	word := w.describe(slot, h, len(payload))
	copy(slot[slotHeader:][:len(payload)], payload)
	fence.Release64(shmem.Word64(slot[:]), word)
	if w.head.slots%writeGroup == 0 {
		w.claimSlots(int(word & lengthMask))
	}
	return true
}

// Reserve returns room for a payload of n bytes, or nil.
func (w *Writer) Reserve(n int) []byte {
	offset, end := 0, w.head.bulk
	if n > MaxInline {
		offset, end = placeBulk(end, n)
	}
	if !w.fits(end) && !w.fitsNow(end) {
		return nil
	}
	w.reserved, w.reservedEnd = n, end
	if n > MaxInline {
		return w.bulk[offset:][:n]
	}
	return w.slot(w.head.slots)[slotHeader:][:n]
}

func (w *Writer) fits(bulkEnd uint32) bool {
	return w.head.slots-w.tail.slots < slotCount && bulkEnd-w.tail.bulk <= bulkSize
}

// fitsNow asks the reader's line, which costs a cache miss.
func (w *Writer) fitsNow(bulkEnd uint32) bool {
	w.tail = unpack(w.consumed.Load())
	if w.fits(bulkEnd) {
		return true
	}
	w.refused, w.refusedAt = true, w.tail
	return false
}

// Commit publishes the reserved payload.
func (w *Writer) Commit(h uct.Header) {
	w.head.bulk = w.reservedEnd
	slot := w.slot(w.head.slots)
	fence.Release64(shmem.Word64(slot[:]), w.describe(slot, h, w.reserved))
	if w.head.slots%writeGroup == 0 {
		w.claimSlots(w.reserved)
	}
	if w.reserved > MaxInline && w.reserved <= longestClaimed {
		w.claimBulk(w.reserved)
	}
}

// describe takes the next slot, and returns the first word, whose store publishes it.
func (w *Writer) describe(slot *[slotSize]byte, h uct.Header, n int) uint64 {
	w.head.slots++
	binary.LittleEndian.PutUint64(slot[8:], h.Key)
	binary.LittleEndian.PutUint64(slot[16:], h.Arg)
	return uint64(w.head.slots)<<markShift | uint64(h.Kind)<<kindShift | uint64(h.Flags)<<flagsShift | uint64(n)
}

// ReaderWantsDoorbell reports true once for each time that the reader armed.
func (w *Writer) ReaderWantsDoorbell() bool {
	w.fence.Wait()
	return takeFlag(w.asleep)
}

// Arm asks for a doorbell when there may be room for a refused message. It
// reports false if there may be already.
func (w *Writer) Arm() bool {
	if !w.refused {
		return true
	}
	w.starved.Store(1)
	w.refused = unpack(w.consumed.Load()) == w.refusedAt
	return w.refused
}

// Bulk returns the bulk area if the reader is done with all of it, and else nil.
func (w *Writer) Bulk() []byte {
	if unpack(w.consumed.Load()).bulk != w.head.bulk {
		return nil
	}
	return w.bulk[:]
}
