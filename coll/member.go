package coll

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/ucp"
)

// card is what a rank tells the others of itself when a Comm is made.
type card struct {
	Address string // encoded; a secret
	Process string // tells processes apart, in any PID namespace
	location
}

func randomName() string { return rand.Text() }

var processKey = sync.OnceValue(randomName)

// newWorker returns the worker of a Comm that is to be, and its card.
func (o *origin) newWorker() (*ucp.Worker, card, error) {
	worker, err := ucp.NewWorker(o.config.worker...)
	if err != nil {
		return nil, card{}, err
	}
	address, err := worker.Address()
	if err != nil {
		_ = worker.Close() // it has no peers to report
		return nil, card{}, err
	}
	return worker, card{Address: address.Encode(), Process: processKey(), location: o.locate()}, nil
}

// member is a rank, as this one knows it.
type member struct {
	rank     int
	card     card
	endpoint atomic.Pointer[ucp.Endpoint] // nil until it is needed
	gone     atomic.Bool                  // set under Comm.mu, after loss
	exited   atomic.Bool                  // hasLeft has found so, at probedAt
	probedAt atomic.Int64                 // since epoch

	// These are guarded by Comm.mu.
	loss     error     // why its endpoint has ended, or could not be made
	answer   *presence // to this rank's latest roll call
	lastPost [2]*slot
	voteRoute
}

// reach returns m's endpoint, and connects if this is its first use.
func (c *Comm) reach(ctx context.Context, m *member) (*ucp.Endpoint, error) {
	if e := m.endpoint.Load(); e != nil {
		return e, nil
	}
	address, err := ucp.ParseAddress(m.card.Address)
	if err != nil {
		return nil, err
	}
	e, err := c.worker.Connect(ctx, address)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed
	}
	if m.endpoint.CompareAndSwap(nil, e) && m.rank != c.rank {
		c.helpers.Go(func() {
			<-e.Done()
			c.departures <- m
		})
		if c.verdict != nil {
			c.tell(notice{Verdict: c.verdict}, e)
		}
	}
	return m.endpoint.Load(), nil
}

// reachAll connects to the ranks, several at a time, and returns an error for each.
func (c *Comm) reachAll(ctx context.Context, ranks []int) []error {
	// A machine's handshakes share its cores, and each has only the connect timeout.
	const most, forAMachine = 16, 64
	own, neighbors := c.members[c.rank], 0
	for _, m := range c.members {
		if m.card.Boot == own.card.Boot {
			neighbors++
		}
	}
	atOnce := min(max(forAMachine/neighbors, 1), most)
	var (
		all   sync.WaitGroup
		slots = make(chan struct{}, atOnce)
		errs  = make([]error, len(ranks))
	)
	for i, rank := range ranks {
		slots <- struct{}{}
		all.Go(func() {
			_, errs[i] = c.reach(ctx, c.members[rank])
			<-slots
		})
	}
	all.Wait()
	return errs
}
