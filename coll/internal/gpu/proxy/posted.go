package proxy

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
)

// The host knows of the sends and receives that are posted outside a graph. So their queues only count batches:
//
//	stream                                      host
//	copies the sends to pinned memory
//	stores reached = n                   -->    sends and receives
//	waits for done = n                   <--    stores done = n
//	copies the receives from pinned memory
//	stores passed = n                    -->    ends the requests

// MaxPostedBytes bounds a batch that is posted, and so the pinned memory of its queue.
const MaxPostedBytes = 256 << 20

// postedState is the part of a queue for posted batches.
type postedState struct {
	// posting is held from Post until the batch is complete on its stream. It guards the fields below.
	posting sync.Mutex
	batches uint32 // also counts those that could not be queued, since their store may be on the stream
	last    *postedBatch
}

// postedBatch is the sends to one rank, or the receives from one, that a Group has on one stream.
type postedBatch struct {
	proxy   *Proxy
	queue   *queue
	stream  uintptr
	number  uint32
	request *request

	isComplete      bool           // all its work is on the stream; it belongs to the caller of Post
	unfinished      sync.WaitGroup // the transfers
	reached, passed chan struct{}

	mu  sync.Mutex
	err error // the first of its transfers, or of the GPU
}

// Transfer is the op.StreamDependency of a posted send or receive.
type Transfer struct {
	// Pinned stands in for the call's buffer, once AwaitStream has returned nil.
	Pinned ucm.Buffer

	batch    *postedBatch
	finished bool
}

// Post queues the first half of a batch, and returns a Transfer for each call. It returns nil if the batch cannot use
// the Proxy. Otherwise the caller must give the calls their positions, and then call BlockStream on the Transfers.
func (p *Proxy) Post(stream uintptr, batch Batch) []*Transfer {
	batch.Queue.isPosted = true
	q, r := p.claim(batch)
	if q == nil {
		return nil
	}
	q.batches++
	b := &postedBatch{proxy: p, queue: q, stream: stream, number: q.batches, request: r, reached: make(chan struct{}), passed: make(chan struct{})}
	previous := op.ClosedChannel
	if q.last != nil {
		previous = q.last.passed
	}
	err := b.enqueue(func() error {
		return cmp.Or(p.copyIn(stream, r), p.WriteValue(stream, q.addressOf(reachedWord), b.number))
	})
	if err != nil {
		q.posting.Unlock()
		return nil
	}
	q.last = b
	transfers := make([]*Transfer, len(r.calls))
	for i, k := range r.calls {
		transfers[i] = &Transfer{Pinned: k.Send.Whole, batch: b}
	}
	b.unfinished.Add(len(transfers))
	p.running.Go(func() {
		<-previous
		b.serve()
	})
	return transfers
}

// claim returns a queue with posting held, or nil. It does not wait for another caller, which may be waiting for a peer.
func (p *Proxy) claim(batch Batch) (*queue, *request) {
	size := pinnedBytes(batch)
	if size > MaxPostedBytes {
		return nil, nil
	}
	p.capturing.Lock()
	defer p.capturing.Unlock()
	q, err := p.queueOf(batch.Queue)
	if err != nil || !q.posting.TryLock() {
		return nil, nil
	}
	if err := p.reserve(q, size); err != nil {
		q.posting.Unlock()
		return nil, nil
	}
	return q, p.newRequest(batch, q.buffer)
}

func (b *postedBatch) enqueue(work func() error) error {
	return b.proxy.InSequences(b.stream, []accel.Sequence{b.queue.sequence}, work)
}

// fail records err, unless there is an earlier error. It returns the earliest.
func (b *postedBatch) fail(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = cmp.Or(b.err, err)
	return b.err
}

// serve is the host's part. The batch before it has passed.
func (b *postedBatch) serve() {
	defer close(b.passed)
	b.awaitWord(reachedWord)
	close(b.reached)
	b.unfinished.Wait()
	if err := b.fail(nil); err != nil {
		b.proxy.holdAndFill(b.request, err)
	}
	b.queue.words[doneWord].Store(b.number)
	b.awaitWord(passedWord)
}

func (b *postedBatch) awaitWord(word int) {
	p, start := b.proxy, time.Now()
	gpu.Poll(p.monitor.Spin, func() bool {
		if int32(b.queue.words[word].Load()-b.number) >= 0 {
			return true
		}
		if fault := p.CheckFault(start); fault != nil {
			return b.fail(fault) != nil
		}
		return p.stopped.Load()
	})
}

// await returns the batch's error once c has closed, or else that of ctx.
func (b *postedBatch) await(ctx context.Context, c <-chan struct{}) error {
	select {
	case <-c:
		return b.fail(nil)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AwaitStream waits until the stream has reached the transfer.
func (t *Transfer) AwaitStream(ctx context.Context) error { return t.batch.await(ctx, t.batch.reached) }

// AwaitCopy is called when the data has been sent or received. It waits until the stream has passed the transfer.
func (t *Transfer) AwaitCopy(ctx context.Context) error {
	t.finish(nil)
	return t.batch.await(ctx, t.batch.passed)
}

func (t *Transfer) finish(result error) {
	if !t.finished {
		t.finished = true
		_ = t.batch.fail(result) // the caller has its own result
		t.batch.unfinished.Done()
	}
}

func (t *Transfer) AssignLocked() {}

// BlockStream queues the second half of the batch, unless another of its transfers has.
func (t *Transfer) BlockStream(*op.Request) {
	b := t.batch
	if b.isComplete {
		return
	}
	b.isComplete = true
	p, q := b.proxy, b.queue
	defer q.posting.Unlock()
	err := b.enqueue(func() error {
		return cmp.Or(
			p.WaitValue(b.stream, q.addressOf(doneWord), b.number),
			p.copyOut(b.stream, b.request),
			p.WriteValue(b.stream, q.addressOf(passedWord), b.number),
		)
	})
	if err != nil {
		_ = b.fail(err) // AwaitCopy returns it
		q.words[passedWord].Store(b.number)
	}
}

func (t *Transfer) UnblockStream(result error) (filled <-chan struct{}, _ error) {
	t.finish(result)
	if result == nil {
		return nil, nil
	}
	return t.batch.passed, result
}
