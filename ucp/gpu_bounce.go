package ucp

import (
	"cmp"
	"runtime"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// bouncePipeline carries a long GPU buffer to or from frames through two host stages: the
// GPU copies one while the transport works on the other.
type bouncePipeline struct {
	current, other bounceBuffer
	gpu            int
	landed         int // bytes in the current stage that have yet to go to the GPU
	err            error
}

// bounceBuffer is a stage that stands for n bytes at offset off of the buffer.
type bounceBuffer struct {
	stage   *ucm.Allocation
	off, n  int
	pending uct.Pending
}

// minBounced is the length below which a copy for each frame is as fast.
const minBounced = 256 << 10

// usesBounce reports whether r has a relay, and gives it one if that pays.
func (r *request) usesBounce() bool {
	return r.bounce != nil || r.buffer.Type() != memtype.Host && r.length >= minBounced && r.startBounce()
}

func (r *request) startBounce() bool {
	w := r.w
	first, err := w.takeStage(hostStage)
	var second *ucm.Allocation
	if err == nil {
		if second, err = w.takeStage(hostStage); err != nil {
			w.putStage(hostStage, first)
		}
	}
	if err != nil {
		w.warnOnce("GPU memory is copied frame by frame", "stages", r.e, err)
		return false
	}
	r.bounce = &bouncePipeline{current: bounceBuffer{stage: first}, other: bounceBuffer{stage: second}, gpu: w.transports.locate(r.buffer).Ordinal}
	return true
}

// await waits for l's copy, which depends on no peer and mostly has ended.
func (y *bouncePipeline) await(l *bounceBuffer) {
	for l.pending != nil {
		if done, err := l.pending.Done(); done || err != nil {
			l.pending, y.err = nil, cmp.Or(y.err, err)
		} else {
			runtime.Gosched()
		}
	}
}

func (r *request) startBounceCopy(l *bounceBuffer, dst, src ucm.Buffer) {
	var err error
	l.pending, err = r.w.startCopy(r.bounce.gpu, dst, src)
	r.bounce.err = cmp.Or(r.bounce.err, err)
	r.w.launchUnderLock()
}

// readAhead returns a copy of at most n bytes from r.offset on, which stays valid
// until the next call.
func (r *request) readAhead(n int) (ucm.Buffer, error) {
	y := r.bounce
	if r.offset >= y.current.off+y.current.n {
		y.current, y.other = y.other, y.current
		if y.current.n == 0 || y.current.off != r.offset {
			r.fillBounceBuffer(&y.current, r.offset)
		}
		// A region may be closed at any time, so nothing of it is read in the background.
		if next := y.current.off + y.current.n; next < r.length && r.op != opRMAReply {
			r.fillBounceBuffer(&y.other, next)
		}
		y.await(&y.current)
	}
	at := r.offset - y.current.off
	return y.current.stage.Buffer().Sub(at, min(n, y.current.n-at)), y.err
}

func (r *request) fillBounceBuffer(l *bounceBuffer, off int) {
	r.bounce.await(l)
	l.off, l.n = off, min(hostStageSize, r.length-off)
	r.startBounceCopy(l, l.stage.Buffer().Sub(0, l.n), r.buffer.Sub(off, l.n))
}

// place returns where n bytes for offset off of r's buffer can land.
func (r *request) place(off, n int) ucm.Buffer {
	switch {
	case !r.usesBounce():
		return r.buffer.Sub(off, n)
	case n > hostStageSize || off+n > r.length:
		return ucm.Buffer{}
	}
	y := r.bounce
	if off != y.current.off+y.landed || y.landed+n > hostStageSize {
		r.writeBehind()
		y.await(&y.current)
		y.current.off = off
	}
	return y.current.stage.Buffer().Sub(y.landed, n)
}

// placed says that the first n bytes of the last place were filled.
func (r *request) placed(n int) {
	if r.bounce != nil {
		r.bounce.landed += n
	}
}

// store writes data at offset off of r's buffer, by the time r ends.
func (r *request) store(off int, data []byte) error {
	if r.usesBounce() {
		if place := r.place(off, len(data)); place.Len() > 0 {
			r.placed(copy(place.Bytes(), data))
			return r.bounce.err
		}
	}
	if r.length >= beyondCache && storeUncached(r.buffer, off, data) {
		return nil
	}
	return r.w.store(r.buffer, off, data)
}

func (r *request) writeBehind() {
	if y := r.bounce; y.landed > 0 {
		r.startBounceCopy(&y.current, r.buffer.Sub(y.current.off, y.landed), y.current.stage.Buffer().Sub(0, y.landed))
		y.current, y.other, y.landed = y.other, y.current, 0
	}
}

// endBounce returns when the GPU has done with r's buffer. It first writes what has
// landed, if that is wanted.
func (r *request) endBounce(write bool) error {
	y := r.bounce
	if y == nil {
		return nil
	}
	if write {
		r.writeBehind()
	}
	for _, l := range [...]*bounceBuffer{&y.current, &y.other} {
		y.await(l)
		r.w.putStage(hostStage, l.stage)
	}
	r.bounce = nil
	return y.err
}
