package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
)

// Sends and receives outside a graph run in the order in which they are posted. Their nth batch takes these steps:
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
	// posting is held from Post until the batch is fully queued. It guards the fields below.
	posting sync.Mutex
	batches uint32 // also counts those that Post has given up, since their write of reachedWord may be on a stream
	last    *postedBatch
}

// postedBatch is the sends to one rank, or the receives from one, that a Group has on one stream.
type postedBatch struct {
	proxy   *Proxy
	queue   *queue
	stream  uintptr
	number  uint32
	request *request

	isFullyQueued   bool           // BlockStream has run; it belongs to the caller of Post
	isBroken        atomic.Bool    // BlockStream has failed, so the stream will not write passedWord
	unfinished      sync.WaitGroup // the transfers
	reached, passed chan struct{}

	mu   sync.Mutex
	err  error // the first of its transfers, or of the GPU
	busy fault.BusyBuffers
}

// Transfer is the op.StreamDependency of a posted send or receive.
type Transfer struct {
	// Pinned stands in for the call's buffer, once AwaitStream has returned nil.
	Pinned ucm.Buffer

	batch    *postedBatch
	call     *op.Call
	finished bool
}

// Post queues the steps of a batch up to the store of reached, and returns a Transfer for each call. The
// caller must then begin the calls, in this order, and call BlockStream on the Transfers.
func (p *Proxy) Post(stream uintptr, batch Batch) ([]*Transfer, error) {
	batch.Queue.isPosted = true
	q, r, err := p.claim(batch)
	if err != nil {
		return nil, err
	}
	q.batches++
	b := &postedBatch{proxy: p, queue: q, stream: stream, number: q.batches, request: r, reached: make(chan struct{}), passed: make(chan struct{})}
	previous := op.ClosedChannel
	if q.last != nil {
		previous = q.last.passed
	}
	err = b.enqueue(
		func() error { return p.copyIn(stream, r) },
		func() error { return p.WriteValue(stream, q.addressOf(reachedWord), b.number) },
	)
	if err != nil {
		q.posting.Unlock()
		return nil, err
	}
	q.last = b
	transfers := make([]*Transfer, len(r.calls))
	for i, k := range r.calls {
		transfers[i] = &Transfer{Pinned: k.Send.Whole, batch: b, call: batch.Calls[i]}
	}
	b.unfinished.Add(len(transfers))
	p.running.Go(func() {
		<-previous
		b.serve()
	})
	return transfers, nil
}

// claim returns a queue with posting held. It does not wait for another caller, which may be waiting for a peer.
func (p *Proxy) claim(batch Batch) (*queue, *request, error) {
	size := pinnedBytes(batch)
	if size > MaxPostedBytes {
		return nil, nil, fmt.Errorf("a Group has more than %d MiB for one rank", MaxPostedBytes>>20)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	q, err := p.queueOf(batch.Queue)
	if err != nil {
		return nil, nil, err
	}
	isLocked := q.posting.TryLock()
	if !isLocked {
		return nil, nil, errors.New("another goroutine is posting for the same rank")
	}
	if err := p.reserve(q, size); err != nil {
		q.posting.Unlock()
		return nil, nil, err
	}
	return q, p.newRequest(batch, q.buffer), nil
}

// enqueue stops at the first step that fails.
func (b *postedBatch) enqueue(steps ...func() error) error {
	return b.proxy.InSequences(b.stream, []accel.Sequence{b.queue.sequence}, func() (err error) {
		for i := 0; i < len(steps) && err == nil; i++ {
			err = steps[i]()
		}
		return err
	})
}

// fail records err, which may be nil.
func (b *postedBatch) fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = cmp.Or(b.err, err)
	b.busy.Collect(err)
}

func (b *postedBatch) failure() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err
}

// serve is the host's part. The batch before it has passed.
func (b *postedBatch) serve() {
	defer close(b.passed)
	b.awaitWord(reachedWord)
	close(b.reached)
	b.unfinished.Wait()
	b.mu.Lock()
	err := b.busy.Wrap(b.err)
	b.mu.Unlock()
	if err != nil {
		b.proxy.holdAndFill(b.request, err)
	}
	b.queue.words[doneWord].Store(b.number)
	b.awaitWord(passedWord)
}

func (b *postedBatch) isStored(word int) bool { return int32(b.queue.words[word].Load()-b.number) >= 0 }

func (b *postedBatch) awaitWord(word int) {
	p, start := b.proxy, time.Now()
	gpu.Poll(p.monitor.Spin, func() bool {
		if b.isStored(word) {
			return true
		}
		err := p.CheckFault(start)
		if err != nil {
			b.fail(err)
		}
		return err != nil || p.stopped.Load() || word == passedWord && b.isBroken.Load()
	})
}

// await returns the batch's error once the stream has stored a word, for which c closes, or else the error of ctx.
func (b *postedBatch) await(ctx context.Context, word int, c <-chan struct{}) error {
	select {
	case <-c:
	case <-ctx.Done():
		if !b.isStored(word) { // the program may have synchronized the stream, and closed the Comm, before c closes
			return ctx.Err()
		}
	}
	return b.failure()
}

// AwaitStream waits until the stream has reached the transfer.
func (t *Transfer) AwaitStream(ctx context.Context) error {
	return t.batch.await(ctx, reachedWord, t.batch.reached)
}

// AwaitCopy is called when the data has been sent or received. For a receive, it waits until the data is on the GPU.
func (t *Transfer) AwaitCopy(ctx context.Context) error {
	t.finish(nil)
	if !t.batch.queue.id.IsRecv {
		return nil
	}
	return t.batch.await(ctx, passedWord, t.batch.passed)
}

func (t *Transfer) finish(result error) {
	if !t.finished {
		t.finished = true
		t.batch.fail(result)
		t.batch.unfinished.Done()
	}
}

func (t *Transfer) AssignLocked() {}

// BlockStream queues the remaining steps of the batch, unless another of its transfers has.
func (t *Transfer) BlockStream(r *op.Request) {
	b := t.batch
	if !b.isFullyQueued {
		b.isFullyQueued = true
		b.enqueueRest()
	}
	if b.isBroken.Load() && b.queue.id.IsRecv {
		staged.FillWhenFailed(b.proxy.monitor, t.call, r)
	}
}

func (b *postedBatch) enqueueRest() {
	p, q := b.proxy, b.queue
	defer q.posting.Unlock()
	err := b.enqueue(
		func() error { return p.WaitValue(b.stream, q.addressOf(doneWord), b.number) },
		func() error { return p.copyOut(b.stream, b.request) },
		func() error { return p.WriteValue(b.stream, q.addressOf(passedWord), b.number) },
	)
	if err != nil {
		b.fail(err)
		b.isBroken.Store(true)
		_ = p.monitor.FailOutsideCollective(context.Background(), err, nil, "queue a send or receive") // the next batch would overwrite the pinned memory
	}
}

func (t *Transfer) UnblockStream(result error) (filled <-chan struct{}, _ error) {
	t.finish(result)
	if result == nil {
		return nil, nil
	}
	return t.batch.passed, result
}
