package coll

import (
	"github.com/weft/weft/internal/cpu/prefetchcopy"
	"github.com/weft/weft/ucm"
)

// Kernels and boards work on contiguous host memory. Any other buffer passes through
// scratch memory, a piece at a time. Messages take a buffer as it is.

// scratch is a rank's extra memory. Each part grows on demand, up to a size of the plan.
type scratch struct {
	input, output     area // stand in for a piece of the caller's buffers
	partial           area // the partial results of a round
	incoming          area // a peer's, or a piece that this rank passes on
	stageIn, stageOut area // of a call in pieces, if this rank's are not on its conveyor
}

type area []byte

// take returns n bytes of any content.
func (a *area) take(n int) []byte {
	if cap(*a) < n {
		*a = make([]byte, n)
	}
	return (*a)[:n]
}

// copy does nothing if dst is src.
func (r *runner) copy(dst, src ucm.Buffer) {
	switch to, from := dst.Bytes(), src.Bytes(); {
	case !r.ok() || src.Len() == 0 || dst == src:
	case to != nil && from != nil:
		prefetchcopy.Copy(to, from)
	default:
		r.fail(ucm.Copy(dst, src))
	}
}

// load copies src to the start of dst, and returns its length.
func (r *runner) load(dst []byte, src ucm.Buffer) int {
	r.copy(ucm.Bytes(dst), src)
	return src.Len()
}

// store fills dst from the start of src.
func (r *runner) store(dst ucm.Buffer, src []byte) { r.copy(dst, ucm.Bytes(src[:dst.Len()])) }

// take is store from cells that this rank is the next to write.
func (r *runner) take(dst ucm.Buffer, cells []byte) {
	if host := dst.Bytes(); host != nil && r.ok() {
		prefetchcopy.CopyExclusive(host, cells)
	} else {
		r.store(dst, cells)
	}
}

// source returns the content of b, until its next use.
func (r *runner) source(b ucm.Buffer) []byte {
	if host := b.Bytes(); host != nil {
		return host
	}
	staged := r.input.take(b.Len())
	r.load(staged, b)
	return staged
}

// sink returns where to put what is meant for b. A store of it to b must follow.
func (r *runner) sink(b ucm.Buffer) []byte {
	if host := b.Bytes(); host != nil {
		return host
	}
	return r.output.take(b.Len())
}

// copyBlock copies a block of any length, in steps that do not hold up the garbage
// collector, nor the end of the call.
func (r *runner) copyBlock(dst, src ucm.Buffer) {
	for off := 0; off < src.Len() && r.ok(); off += r.c.plan.Segment {
		r.copy(piece(dst, off, r.c.plan.Segment), piece(src, off, r.c.plan.Segment))
		r.checkLife()
	}
}
