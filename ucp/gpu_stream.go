package ucp

import (
	"fmt"
	"runtime"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/uct"
)

// A request with OnStream takes its place in matching or in its Remote's queue at
// once, and waits only before it would touch its buffer. A send does so as an offer,
// and a ready frame follows.

// streamQueues is a worker's, by the application's stream.
type streamQueues struct {
	orders map[appStream]*streamDependencies
	groups map[groupKey]*[]Request // that Together has yet to hold the stream for
}

// appStream is a stream of the application's, with the transport that can order it.
type appStream struct {
	copier uct.GPUCopier
	id     uct.GPUStream
}

// streamDependencies is the requests that wait for one stream of the application's. They
// get their turn in order, so only the first one's mark is polled.
type streamDependencies struct {
	copyTask
	w      *Worker
	stream appStream
	waits  []streamWait
}

type streamWait struct {
	event   uct.Pending
	request Request
}

// streamCopier returns the transport that orders a transfer of b on a stream, or nil.
// It needs no lock.
func (ts *transports) streamCopier(b ucm.Buffer) uct.GPUCopier {
	if b.Type().Valid() && ts.copiers[b.Type()].main != nil {
		return ts.copiers[b.Type()].main.gpu
	}
	for _, t := range ts.all {
		if t.gpu != nil {
			return t.gpu
		}
	}
	return nil
}

// recordEvent marks the stream that handle names on the calling thread. It runs without the lock.
func (ts *transports) recordEvent(handle uintptr, b ucm.Buffer) (appStream, uct.Pending, error) {
	copier := ts.streamCopier(b)
	if copier == nil {
		return appStream{}, nil, fmt.Errorf("%w: OnStream needs a GPU, and this worker has none (`weft info` says why)", ErrUnsupported)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	id, err := copier.FindStream(handle, b)
	if err != nil {
		return appStream{}, nil, err
	}
	mark, err := copier.Mark(id)
	return appStream{copier, id}, mark, err
}

// recordStreamEvent has r wait for what is queued on its stream, or else sets r.err, so that
// r fails before it has matched or offered anything. The driver may block, so it lets
// go of the lock. Nothing else knows of r yet.
func (r *request) recordStreamEvent() {
	w := r.w
	if w.closed {
		return // r is about to fail
	}
	w.unlock()
	stream, mark, err := w.transports.recordEvent(r.stream, r.buffer)
	w.lock()
	if err != nil {
		r.err = streamError(err)
		return
	}
	if w.closed {
		r.err = errWorkerClosed
		return
	}
	order := w.dependenciesOf(stream)
	order.waits = append(order.waits, streamWait{mark, r.handle()})
	r.appStream, r.awaitsStream = &order.stream, true
}

func (w *Worker) dependenciesOf(stream appStream) *streamDependencies {
	if order := w.transports.gpuStreams.orders[stream]; order != nil {
		return order
	}
	if w.transports.gpuStreams.orders == nil {
		w.transports.gpuStreams.orders = map[appStream]*streamDependencies{}
	}
	order := &streamDependencies{w: w, stream: stream}
	order.owner = order
	w.transports.gpuStreams.orders[stream] = order
	w.copying.Push(&order.queued, &order.copyTask)
	w.wakeProgress()
	return order
}

func streamError(cause error) error { return fmt.Errorf("wait for the GPU stream: %w", cause) }

// startError returns why r cannot start: err, or what is wrong with its options or its buffer.
func (r *request) startError(err error) error {
	if err != nil {
		return err
	}
	if !r.buffer.Contiguous() && r.err == nil && (r.op == opRecv || r.op == opRead || r.op == opGet) {
		return r.buffer.CheckDisjoint()
	}
	return r.err
}

func (o *streamDependencies) startChunk() bool {
	if len(o.waits) == 0 {
		o.queued.Remove()
		delete(o.w.transports.gpuStreams.orders, o.stream)
		return false
	}
	o.started(o.waits[0].event, nil)
	return true
}

func (o *streamDependencies) copied(err error) {
	h := o.waits[0].request
	o.waits = o.waits[1:]
	switch {
	case h.ended() || h.r.phase == phaseReleasing:
	case err != nil:
		h.r.cancel(streamError(err))
	default:
		h.r.resume()
	}
}

// resume follows the stream's reaching r.
func (r *request) resume() {
	r.awaitsStream = false
	switch {
	case r.op == opSend && r.sentRTS:
		r.e.sendControl(uct.Header{Kind: frame.StreamReady, Key: r.id}, nil)
	case r.op == opRecv && r.message != nil:
		r.message.proceed()
	case r.op == opWrite:
		r.e.stream.sendSegments()
	case r.op == opRead:
		r.e.stream.advance(false)
	case r.op >= opAttach:
		r.access.remote.advance()
	}
}

func (m *recvDesc) onReady() {
	if waited := m.rts.waitsForStream; waited {
		m.rts.waitsForStream = false
		if m.receive != nil {
			m.proceed()
		}
	}
}

// endStreamWaits is for a worker that nobody drives any more.
func (w *Worker) endStreamWaits() {
	for _, order := range w.transports.gpuStreams.orders {
		order.queued.Remove()
		for _, wait := range order.waits {
			if h := wait.request; !h.ended() {
				h.r.cancel(errWorkerClosed)
			}
		}
	}
	clear(w.transports.gpuStreams.orders)
}
