package coll

import (
	"context"
	"fmt"
	"slices"
)

// calls keeps collectives in order. A blocking one runs on its caller's goroutine,
// unless posted ones are ahead of it. Comm.mu guards it.
type calls struct {
	number   int64  // of the latest call to have begun; Join makes call 0
	entry    *entry // its record
	running  bool
	blocking bool // a blocking call has not returned
	taken    bool // a goroutine has the runner, and runs the queue when it is done
	queue    []*queued
	dequeued *queued // the call of the queue that is running, if any
	staged   int     // calls of the queue, with the running one, that wait for a stream
	placing  int     // callers that wait for the runner, to place a call on a stream
}

type queued struct {
	*request
	scope // the context of this call alone
	call  call
	opts  []CallOption
	begun bool // its caller has begun it
}

// do makes a blocking call.
func (c *Comm) do(ctx context.Context, k *call, opts []CallOption) error {
	c.mu.Lock()
	err := c.refusal()
	if err == nil && c.blocking {
		err = fmt.Errorf("%s: %w", k.name(), errOverlap)
	}
	if err != nil {
		c.mu.Unlock()
		return err
	}
	c.blocking = true
	if c.taken {
		return c.doInTurn(ctx, k, opts)
	}
	c.taken = true
	err = c.run(ctx, k, opts)
	c.blocking = false
	c.passRunner()
	c.mu.Unlock()
	return err
}

// doInTurn makes a blocking call behind the posted ones. It unlocks mu.
func (c *Comm) doInTurn(ctx context.Context, k *call, opts []CallOption) error {
	var algorithm string // in the place of the caller's, which must not escape
	q := c.newQueued(k, []CallOption{ReportAlgorithm(&algorithm)})
	q.call.apply(opts)
	if q.call.streamed {
		c.mu.Unlock()
		q.call.takeTurn()
		c.mu.Lock()
	}
	r := c.enqueue(q)
	c.mu.Unlock()
	err := r.Wait(ctx)
	reportAlgorithm(opts, algorithm)
	c.mu.Lock()
	c.blocking = false
	c.mu.Unlock()
	return err
}

func (c *Comm) post(k *call, opts []CallOption) Request {
	k.apply(opts)
	if k.streamed {
		return c.postOnStream(newStreamed(c, k, opts), opts)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.enqueue(c.newQueued(k, slices.Clone(opts)))
}

func (c *Comm) newQueued(k *call, opts []CallOption) *queued {
	q := &queued{scope: newScope(context.Background()), call: *k, opts: opts}
	q.request = newRequest(func(cause error) {
		q.end(cause)
		c.cancelAhead(q)
	})
	return q
}

// cancelAhead passes the end of q's context on to the posted calls that q waits behind.
// It does nothing once q has left the queue, so it never affects a later call.
func (c *Comm) cancelAhead(q *queued) {
	c.mu.Lock()
	defer c.mu.Unlock()
	position := slices.Index(c.queue, q)
	if position < 0 {
		return
	}
	cause := context.Cause(q.ctx)
	if c.dequeued != nil {
		c.dequeued.end(cause)
	}
	for _, ahead := range c.queue[:position] {
		ahead.end(cause)
	}
}

func (c *Comm) enqueue(q *queued) Request {
	if err := c.refusal(); err != nil {
		q.call.turn = nil
		q.finish(err)
		return Request{q.request}
	}
	if q.call.turn != nil {
		c.admitStaged(&q.call)
	}
	c.queue = append(c.queue, q)
	if !c.taken {
		c.taken = true
		go c.drain()
	}
	return Request{q.request}
}

func (c *Comm) admitStaged(k *call) {
	if d := k.ride(); d != nil {
		d.board()
	}
	c.staged++
	if c.placing > 0 {
		c.publish()
	}
}

// drain runs the queue, and then gives the runner back.
func (c *Comm) drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) > 0 {
		q := c.queue[0]
		c.queue[0], c.queue = nil, c.queue[1:]
		c.dequeued = q
		err := c.refusal()
		if q.begun {
			c.mu.Unlock()
			err = c.end(q.ctx, &q.call, q.opts, c.runner.run(&q.call))
		} else if err == nil {
			err = c.run(q.ctx, &q.call, q.opts)
		}
		if t := q.call.turn; t != nil {
			c.staged--
			c.mu.Unlock()
			err = t.pass(c, err)
			c.mu.Lock()
		}
		q.finish(err)
	}
	c.dequeued = nil
	c.releaseRunner()
}

// passRunner is for a caller that has made a call on its own goroutine.
func (c *Comm) passRunner() {
	if len(c.queue) > 0 {
		go c.drain()
	} else {
		c.releaseRunner()
	}
}

func (c *Comm) releaseRunner() {
	c.taken = false
	if c.closed || c.placing > 0 {
		c.publish()
	}
}

// run makes the next call. The caller holds mu, which is let go meanwhile.
func (c *Comm) run(ctx context.Context, k *call, opts []CallOption) error {
	err := c.begin(ctx, k, opts)
	if err == nil {
		err = c.runner.run(k)
	}
	return c.end(ctx, k, opts, err)
}

// begin numbers and checks a call, and unlocks mu.
func (c *Comm) begin(ctx context.Context, k *call, opts []CallOption) error {
	c.number++
	c.running = true
	if c.verdictApplies(c.number) {
		c.interrupt()
	}
	k.apply(opts)
	err := c.runner.prepare(ctx, k)
	c.entry = c.record(c.number, &k.signature)
	c.mu.Unlock()
	c.flight.Begin()
	return err
}

// end returns the call's result, and locks mu.
func (c *Comm) end(ctx context.Context, k *call, opts []CallOption, err error) error {
	r, entry := &c.runner, c.entry
	reportAlgorithm(opts, r.algorithm)
	if err != nil {
		r.abandon()
		err = withDetail(c.diagnose(ctx, err, c.number, nil), r.detail)
		r.awaitAbandoned()
		if c.number > 0 { // Join words its own errors
			err = fmt.Errorf("%s: %w", c.nameCall(k.name(), c.number), err)
		}
	}
	c.flight.End(c.number, k.name(), r.algorithm, k.longest, err)

	c.mu.Lock()
	c.running = false
	entry.algorithm, entry.ended = r.algorithm, true
	entry.err = err
	if err != nil {
		c.fail(err)
		return r.busy.addTo(err)
	}
	return nil
}

func (c *Comm) nameCall(operation string, number int64) string {
	return fmt.Sprintf("%s, call %d on rank %d", operation, number, c.rank)
}
