package ucp

import "github.com/weft/weft/uct"

// The first mapping of a peer's GPU memory can wait in the driver for as long as a kernel
// runs. So the transport makes it in the background, and mapIn is called only after that.

// startImport returns nil if mapIn would not wait, or else a channel that says when to ask again.
func (w *remoteMapping) startImport(gpu int) <-chan struct{} {
	if w.mapped.Len() > 0 {
		return nil
	}
	mapper, ok := w.remote.(uct.GPUMapper)
	if !ok {
		return nil
	}
	return mapper.StartMap(gpu)
}

// awaitImport lets go of the lock until mapIn would not wait, or the window has closed.
// It fails if the worker closes first.
func (w *Worker) awaitImport(of *remoteMapping, gpu int) error {
	for imported := of.startImport(gpu); imported != nil; imported = of.startImport(gpu) {
		w.unlock()
		select {
		case <-imported:
		case <-w.closeCtx.Done():
		}
		w.lock()
		if w.closed {
			return errWorkerClosed
		}
	}
	return nil
}

// pendingImport is a window that a job needs mapped before its next chunk.
type pendingImport struct {
	mapping *remoteMapping // nil if there is none
	gpu     int
}

// startMapping maps w now, or else has the job wait for that in the copying queue. A later
// failure goes to the owner's copied.
func (j *copyTask) startMapping(w *remoteMapping, gpu int) error {
	if j.startsImport(w, gpu) {
		return nil
	}
	return w.mapLocally(gpu)
}

func (j *copyTask) startsImport(w *remoteMapping, gpu int) bool {
	j.importing = pendingImport{}
	if w.startImport(gpu) == nil {
		return false
	}
	j.importing = pendingImport{w, gpu}
	return true
}

// imported reports whether the job can go on.
func (j *copyTask) imported() bool {
	w, gpu := j.importing.mapping, j.importing.gpu
	if w == nil {
		return true
	}
	if j.startsImport(w, gpu) {
		return false
	}
	if w.remote == nil { // it was closed meanwhile
		return true
	}
	if err := w.mapLocally(gpu); err != nil {
		j.owner.copied(err)
	}
	return true
}

// importsFirst reports whether op has to wait for the region's mapping. It then owns the
// Remote's job, as it would for a chunk.
func (r *Remote) importsFirst(op *request) bool {
	r.importing = pendingImport{} // it may be that of a cancelled operation
	plan := op.access.plan
	if plan.protocol != protoRMAMapped {
		return false
	}
	w := r.mappingOn(plan.lane())
	if w.mapped.Len() > 0 || r.checkGate() != nil {
		return false
	}
	waits := r.startsImport(w, r.e.w.transports.locate(op.buffer).Ordinal)
	if waits {
		r.copying, op.access.chunk = op, op.length-op.offset
	}
	return waits
}

// awaitMapping prepares Map. It may let go of the lock.
func (r *Remote) awaitMapping() error {
	if r.err != nil || !r.permits(Map, 0, 0) {
		return nil // Map says what is wrong
	}
	for l := range r.e.path.reaching(uct.Map, r.class) {
		if w := r.mappingOn(l); w != nil {
			return r.e.w.awaitImport(w, noGPU.Ordinal)
		}
	}
	return nil
}
