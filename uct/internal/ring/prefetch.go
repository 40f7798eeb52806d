package ring

import "github.com/weft/weft/internal/cpu/fence"

// A cache line takes longer to cross between cores than a small message takes to handle,
// so each side asks for its lines early. Nothing here changes what is delivered.

// Slots are asked for in groups of these sizes.
const readGroup, writeGroup = 8, 4

// group returns the slots from n, which is a multiple of size.
func (l *layout) group(n, size uint32) []byte {
	return l.slots[n%slotCount*slotSize:][:size*slotSize]
}

// strideFor returns the distance between the lines that messages of n bytes fill.
func strideFor(n int) int {
	if slotBytes(n) > cacheLine {
		return cacheLine
	}
	return slotSize
}

// fetchSlots asks for the group after the next, once the writer has filled the next. A reader
// that is nearer would take every line from under the writer, at a crossing each.
func (r *Reader) fetchSlots(n int) {
	if _, ready := r.peek(r.tail.slots + readGroup - 1); ready {
		fence.PrefetchEvery(r.group(r.tail.slots+readGroup, readGroup), strideFor(n))
	}
}

// claimSlots takes the group after the next two, if it is free, for messages of n bytes.
func (w *Writer) claimSlots(n int) {
	first := w.head.slots + 2*writeGroup
	switch end := first + writeGroup; {
	case end-w.tail.slots > slotCount:
		w.tail = unpack(w.consumed.Load())
		if end-w.tail.slots > slotCount {
			return
		}
	case end-w.tail.slots > slotCount-writeGroup:
		fence.PrefetchEvery(w.consumedLine, cacheLine)
	}
	fence.PrefetchEveryForWrite(w.group(first, writeGroup), strideFor(n))
}

// longestClaimed is the payload beyond which a copy keeps enough misses under way itself.
const longestClaimed = 4 << 10

// claimBulk starts taking the cache lines that another payload of n bytes would fill.
func (w *Writer) claimBulk(n int) {
	if offset, end := placeBulk(w.head.bulk, n); end-w.tail.bulk <= bulkSize {
		fence.PrefetchEveryForWrite(w.bulk[offset:][:n], cacheLine)
	}
}

// idleClaim is the bulk bytes that a writer takes while it waits for an answer: as many as it
// has written since its last wait. All three count as head.bulk does.
type idleClaim struct{ from, next, end uint32 }

func (w *Writer) hasIdleClaim() bool { return w.idle.next != w.idle.end || w.idle.from != w.head.bulk }

// claimWhileIdle takes a step, short enough not to keep the answer waiting.
func (w *Writer) claimWhileIdle() {
	const step, most = 1 << 10, 64 << 10
	c := &w.idle
	if written := w.head.bulk - c.from; written > 0 {
		*c = idleClaim{w.head.bulk, w.head.bulk, w.head.bulk}
		end := c.from + min(written, most)
		if written > longestClaimed && end-w.tail.bulk > bulkSize {
			w.tail = unpack(w.consumed.Load())
		}
		if written > longestClaimed && end-w.tail.bulk <= bulkSize {
			c.end = end
		}
	}
	start := c.next % bulkSize
	if n := min(c.end-c.next, step, bulkSize-start); n > 0 {
		fence.PrefetchEveryForWrite(w.bulk[start:][:n], cacheLine)
		c.next += n
	}
}
