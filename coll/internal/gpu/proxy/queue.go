package proxy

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

// QueueID names a queue.
type QueueID struct {
	Rank   int // of the other end, or Collectives
	IsRecv bool

	isPosted bool // the queue is not for graphs
}

// Collectives is the Rank of the queue for collectives.
const Collectives = -1

// The indexes of a queue's words.
const (
	requestWord = iota // for graphs; the others are for posted batches
	reachedWord
	doneWord
	passedWord
	wordCount
)

const wordSize = 4

// The requestWord is 0 while the host has the request, served after that, and otherwise the number of a request.
const served = 1 << 30

type queue struct {
	id        QueueID
	sequence  accel.Sequence
	words     [wordCount]*atomic.Uint32
	wordsAddr uintptr // the device's address of the first
	unusable  error   // set if the driver lets no stream wait on memory
	postedState

	// memory has the page of the words, and then buffers of growing size. Older graphs go on using the older buffers.
	memory []*ucm.Allocation
	buffer ucm.Buffer // the largest

	// serving is held while a graph's request runs. The GPU already orders those, but Go's memory model does not know that.
	serving sync.Mutex

	mu         sync.Mutex // guards the fields below
	requests   map[uint32]*request
	lastNumber uint32
	sweepAt    int // the number of requests at which those of destroyed graphs are removed
}

// request is the calls of one queue that a stream passes to the host at once.
type request struct {
	runner      Runner
	calls       []*op.Call // on pinned memory, unless the batch has EnqueueKernels
	in, out     []stagedBuffer
	isGraphGone func() bool
}

// stagedBuffer is a buffer of the program, and the pinned memory that stands in for it.
type stagedBuffer struct{ onGPU, pinned ucm.Buffer }

func (r *request) run(ctx context.Context) error {
	calls := make([]*op.Call, len(r.calls))
	for i, k := range r.calls {
		calls[i] = k.Clone()
	}
	return r.runner(ctx, calls)
}

func (r *request) fillOutputs() {
	for _, b := range r.out {
		pinned := b.pinned.Bytes()
		for i := range pinned {
			pinned[i] = 0xff
		}
	}
}

// queueOf needs Proxy.mu held.
func (p *Proxy) queueOf(id QueueID) (*queue, error) {
	if q := p.byID[id]; q != nil {
		return q, q.unusable
	}
	sequence, err := p.NewSequence()
	if err != nil {
		return nil, err
	}
	q := &queue{id: id, sequence: sequence, requests: map[uint32]*request{}}
	page, addr, err := p.pin(q, os.Getpagesize())
	if err != nil {
		return nil, errors.Join(err, q.free())
	}
	q.wordsAddr = addr
	for i := range q.words {
		q.words[i] = shmem.Word32(page.Bytes()[i*wordSize:])
	}
	p.byID[id] = q
	queues := slices.Collect(maps.Values(p.byID))
	p.queues.Store(&queues)
	q.unusable = p.WaitValue(p.Stream(), q.addressOf(doneWord), 0) // this wait ends at once
	return q, q.unusable
}

func (q *queue) addressOf(word int) uintptr { return q.wordsAddr + uintptr(word*wordSize) }

// pin adds n bytes to a queue's memory, and returns them with the device's address.
func (p *Proxy) pin(q *queue, n int) (ucm.Buffer, uintptr, error) {
	allocation, err := ucm.Alloc(memtype.Host, n)
	if err != nil {
		return ucm.Buffer{}, 0, err
	}
	q.memory = append(q.memory, allocation)
	addr, err := p.MapHost(allocation.Pointer(), n)
	return allocation.Buffer(), addr, err
}

// reserve makes the queue's buffer at least n bytes long.
func (p *Proxy) reserve(q *queue, n int) error {
	if n <= q.buffer.Len() {
		return nil
	}
	buffer, _, err := p.pin(q, op.CeilDiv(max(n, 2*q.buffer.Len()), os.Getpagesize())*os.Getpagesize())
	if err == nil {
		q.buffer = buffer
	}
	return err
}

// add returns the number of the request.
func (q *queue) add(r *request) uint32 {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.requests) >= q.sweepAt {
		maps.DeleteFunc(q.requests, func(_ uint32, old *request) bool { return old.isGraphGone() })
		q.sweepAt = 2 * len(q.requests)
	}
	for isTaken := true; isTaken; _, isTaken = q.requests[q.lastNumber] {
		q.lastNumber = q.lastNumber%(served-1) + 1
	}
	q.requests[q.lastNumber] = r
	return q.lastNumber
}

// take returns the request that a graph has made, or nil.
func (q *queue) take() *request {
	number := q.words[requestWord].Load()
	if number == 0 || number == served {
		return nil
	}
	q.words[requestWord].Store(0)
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.requests[number]
}

func (q *queue) free() error {
	err := q.sequence.Close()
	for _, allocation := range q.memory {
		err = errors.Join(err, allocation.Free())
	}
	return err
}
