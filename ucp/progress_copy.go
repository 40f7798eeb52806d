package ucp

import (
	"runtime"

	"github.com/weft/weft/ucp/internal/list"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// A chunk is long enough to hide the cost of starting it, and short enough that
// other traffic, a cancellation or the garbage collector does not wait long.
const (
	hostChunk         = 512 << 10
	hostToDeviceChunk = 8 << 20 // a driver copies pageable memory before it returns
	networkChunk      = 16 << 20
)

// chunk returns the most that one step of the plan copies between two memory types.
func (p *plan) chunk(a, b memtype.Type) int {
	switch {
	case p.lane().guarded():
		return networkChunk
	case a == memtype.Host && b == memtype.Host:
		return hostChunk
	case a == memtype.Host || b == memtype.Host:
		return hostToDeviceChunk
	}
	return noLimit
}

// copyTask is a copy to or from a peer's memory, which the worker does chunk by chunk.
type copyTask struct {
	e         *Endpoint           // nil for the wait on a GPU stream
	queued    list.Link[copyTask] // in the worker's copying queue
	pending   uct.Pending         // the chunk that a GPU or a NIC is copying
	importing pendingImport
	short     bool // its chunks can share a turn
	owner     interface {
		// startChunk calls started, or leaves the queue and reports false.
		startChunk() bool
		// copied follows each chunk.
		copied(err error)
	}
}

func (j *copyTask) enqueue() {
	if !j.queued.Linked() {
		j.e.activate()
		j.e.w.copying.Push(&j.queued, j)
	}
}

func (j *copyTask) started(pending uct.Pending, err error) {
	if err == nil && pending != nil {
		j.pending = pending
	} else {
		j.owner.copied(err)
	}
}

// idle reports whether no chunk is being copied any more.
func (j *copyTask) idle() bool {
	if j.pending == nil {
		return true
	}
	done, err := j.pending.Done()
	if !done && err == nil {
		return false
	}
	j.pending = nil
	j.owner.copied(err)
	return true
}

// drain waits for the chunk of a job that depends on no peer.
func (j *copyTask) drain() {
	for !j.idle() {
		runtime.Gosched()
	}
}

// copyBatch is the short chunks that one call of copyChunk has deferred. None outlasts that
// call, since the peer cannot take over a chunk that has begun.
type copyBatch struct {
	tasks []*copyTask
	bytes int
}

// joinsBatch reports whether a chunk of n bytes is to be deferred.
func (j *copyTask) joinsBatch(n int) bool {
	t := &j.e.w.batch
	if !j.short || len(t.tasks) == 0 && j.queued.Next() == nil {
		return false
	}
	t.tasks, t.bytes = append(t.tasks, j), t.bytes+n
	return true
}

func (t *copyBatch) end() {
	for _, j := range t.tasks {
		j.idle()
	}
	clear(t.tasks)
	t.tasks, t.bytes = t.tasks[:0], 0
}

// copyChunk advances the jobs in the order they began, until one has had the CPU
// copy a chunk, or short ones add up to that. It reports whether any moved.
func (w *Worker) copyChunk() (moved bool) {
	const lookAhead = 128
	defer w.uncork()
	defer w.batch.end()
	for j, seen := w.copying.Front(), 0; j != nil && seen < lookAhead && w.batch.bytes < hostChunk; seen++ {
		next := j.queued.Next()
		switch {
		case j.pending != nil:
			w.corked = true
		case len(w.batch.tasks) > 0 && !j.short: // its chunk may take long
			return moved
		case w.corked:
			w.uncork()
		}
		if j.imported() && j.idle() {
			moved = true
			if j.e != nil {
				j.e.usedSinceSweep = true
			}
			// The end of a chunk may have ended the job, or started its next one.
			if j.queued.Linked() && j.pending == nil && j.owner.startChunk() && j.pending == nil {
				break
			}
		}
		j = next
		if j != nil && !j.queued.Linked() {
			break // the last job's end took this one with it
		}
	}
	return moved
}
