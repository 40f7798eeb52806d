package replay

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// LaneID names a lane.
type LaneID struct {
	Rank   int // of the other end, or Collectives
	IsRecv bool
}

// Collectives is the Rank of the lane for collectives.
const Collectives = -1

// A lane's word is 0 while the host has the request, done after that, and otherwise the number of a request.
const done = 1 << 30

type lane struct {
	sequence accel.Sequence
	word     *atomic.Uint32
	wordAddr uintptr // the device's address of word

	// memory has the page of word, and then buffers of growing size. Older graphs go on using the older buffers.
	memory []*ucm.Allocation
	buffer ucm.Buffer // the largest

	mu         sync.Mutex // guards the fields below
	requests   map[uint32]*request
	lastNumber uint32
	sweepAt    int // the number of requests at which those of destroyed graphs are removed
}

// request is the captured calls of one lane that a graph passes to the host at once.
type request struct {
	runner      Runner
	calls       []*op.Call // on pinned memory
	in, out     []stagedBuffer
	isGraphGone func() bool
}

// stagedBuffer is a buffer of the program, and the pinned memory that stands in for it.
type stagedBuffer struct{ onGPU, pinned ucm.Buffer }

func (q *request) run(ctx context.Context) error {
	calls := make([]*op.Call, len(q.calls))
	for i, k := range q.calls {
		calls[i] = k.Clone()
	}
	return q.runner(ctx, calls)
}

func (q *request) fillOutputs() {
	for _, b := range q.out {
		pinned := b.pinned.Bytes()
		for i := range pinned {
			pinned[i] = 0xff
		}
	}
}

// laneOf needs Replayer.capturing held.
func (r *Replayer) laneOf(id LaneID) (*lane, error) {
	if l := r.byID[id]; l != nil {
		return l, nil
	}
	sequence, err := r.NewSequence()
	if err != nil {
		return nil, err
	}
	l := &lane{sequence: sequence, requests: map[uint32]*request{}}
	page, addr, err := r.pin(l, os.Getpagesize())
	if err != nil {
		return nil, errors.Join(err, l.free())
	}
	l.word, l.wordAddr = shmem.Word32(page.Bytes()), addr
	r.byID[id] = l
	lanes := slices.Collect(maps.Values(r.byID))
	r.lanes.Store(&lanes)
	return l, nil
}

// pin adds n bytes to a lane's memory, and returns them with the device's address.
func (r *Replayer) pin(l *lane, n int) (ucm.Buffer, uintptr, error) {
	allocation, err := ucm.Alloc(memtype.Host, n)
	if err != nil {
		return ucm.Buffer{}, 0, err
	}
	l.memory = append(l.memory, allocation)
	addr, err := r.MapHost(allocation.Pointer(), n)
	return allocation.Buffer(), addr, err
}

// reserve makes the lane's buffer at least n bytes long.
func (r *Replayer) reserve(l *lane, n int) error {
	if n <= l.buffer.Len() {
		return nil
	}
	buffer, _, err := r.pin(l, op.CeilDiv(max(n, 2*l.buffer.Len()), os.Getpagesize())*os.Getpagesize())
	if err == nil {
		l.buffer = buffer
	}
	return err
}

// add returns the number of the request.
func (l *lane) add(q *request) uint32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.requests) >= l.sweepAt {
		maps.DeleteFunc(l.requests, func(_ uint32, old *request) bool { return old.isGraphGone() })
		l.sweepAt = 2 * len(l.requests)
	}
	for isTaken := true; isTaken; _, isTaken = l.requests[l.lastNumber] {
		l.lastNumber = l.lastNumber%(done-1) + 1
	}
	l.requests[l.lastNumber] = q
	return l.lastNumber
}

// take returns the request that a graph has made, or nil.
func (l *lane) take() *request {
	number := l.word.Load()
	if number == 0 || number == done {
		return nil
	}
	l.word.Store(0)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.requests[number]
}

func (l *lane) free() error {
	err := l.sequence.Close()
	for _, allocation := range l.memory {
		err = errors.Join(err, allocation.Free())
	}
	return err
}
