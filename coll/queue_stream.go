package coll

import (
	"context"
	"slices"
	"time"
)

// streamed is a collective that is posted on a stream. Its caller queues it there if the
// GPUs take it. Otherwise it joins the Comm's queue, and is staged.
type streamed struct {
	queued
	c *Comm
}

func newStreamed(c *Comm, k *call, opts []CallOption) *streamed {
	s := &streamed{c: c}
	s.scope = newScope(context.Background())
	s.request, s.call = newRequest(s.end), *k
	s.gpu = &c.gpu
	for i := range opts {
		if opts[i].algorithm != nil { // k has the others already
			s.opts = append(s.opts, opts[i])
		}
	}
	return s
}

func (s *streamed) sequence() *Comm  { return s.c }
func (s *streamed) handle() *request { return s.request }
func (s *streamed) arguments() *call { return &s.call }
func (s *streamed) begin()           {}
func (s *streamed) hold()            { s.call.turn.hold(s.c, s.request) }

func (s *streamed) place() {
	c := s.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.call.turn == nil && c.plan.collectivesHaveKernels() && s.takeRunner() {
		if s.launch() {
			return
		}
		s.begun = true
	} else {
		c.mu.Unlock()
	}
	if s.call.turn == nil {
		if d := c.newRide(&s.call); d != nil {
			s.call.turn = &turn{ride: d}
		}
		s.call.takeTurn()
	}
	c.mu.Lock()
	context.AfterFunc(s.ctx, func() { c.cancelAhead(&s.queued) })
	if !s.begun {
		c.enqueue(&s.queued)
		return
	}
	c.queue = slices.Insert(c.queue, 0, &s.queued)
	c.admitStaged(&s.call)
	c.passRunner()
}

// takeRunner waits for the calls ahead, unless one of them waits for a stream. The caller holds mu.
func (s *streamed) takeRunner() bool {
	c := s.c
	var expiry <-chan time.Time
	if c.taken && s.call.unwatched {
		expiry = time.After(c.origin.config.postPatience)
	}
	for patient := true; patient && c.taken && c.staged == 0 && c.refusal() == nil && s.ctx.Err() == nil; {
		news := c.news
		c.placing++
		c.mu.Unlock()
		select {
		case <-news:
		case <-s.ctx.Done():
		case <-expiry:
			patient = false
		}
		c.mu.Lock()
		c.placing--
	}
	if c.taken || c.refusal() != nil {
		return false
	}
	c.taken = true
	return true
}

// launch begins the call. If the GPUs decline it, it reports false, and has unlocked mu.
func (s *streamed) launch() bool {
	c, r, k := s.c, &s.c.runner, &s.call
	var x *errand
	err := c.begin(s.ctx, k, s.opts)
	if err == nil {
		if k.unwatched {
			if why := r.awaitArrivals(); why != nil {
				c.warnOnce(stagedWarning, why)
				k.declined = true
				return false
			}
		}
		r.checkLife()
		if r.ok() {
			x = r.launch(k, true)
		}
		err = r.err
		if k.declined {
			return false
		}
	}
	if x == nil {
		s.finish(c.end(s.ctx, k, s.opts, err))
	} else {
		s.leaveToGPU(x)
	}
	c.passRunner()
	return true
}

// leaveToGPU takes the place of Comm.end for a call whose kernels are queued. The call is
// recorded as ended only when x ends. It locks mu.
func (s *streamed) leaveToGPU(x *errand) {
	c, g := s.c, s.c.gpu.Load()
	reportAlgorithm(s.opts, gpuAlgorithm) // before the request can end
	x.request = s.request
	x.timing = c.flight.Queue(x.number, x.operation, gpuAlgorithm, s.call.longest)
	g.track(&g.collectives, x)

	c.mu.Lock()
	c.running = false
	c.entry.kernel = s.request
}
