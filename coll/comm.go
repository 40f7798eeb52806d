package coll

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/diag/commlog"
	"github.com/weft/weft/ucp"
)

// Comm is one rank's membership in a group. Any goroutine may use it, but
// collectives match in call order, so a blocking one is refused while another runs.
type Comm struct {
	rank        int
	origin      origin
	plan        plan
	worker      *ucp.Worker
	members     []*member    // by rank, with this one
	flight      *commlog.Log // for metrics and weft status
	runner      runner       // belongs to the running call
	gpu         lazy[gpu]
	missedLulls int // guarded by gpu.opening
	conveyor    lazy[conveyor]
	parentRanks numbering // nil unless Split or Shrink made this Comm
	successors  successors
	election

	// doomed says that no collective can end well any more. hope ends with it.
	doomed atomic.Bool
	hope   scope
	// health ends once any rank's call has failed, which stops sends and receives.
	health scope
	// life ends with Close.
	life scope

	// sending keeps notices in order. It is taken before mu and before the worker's lock.
	sending sync.Mutex

	// The worker's lock is never taken under mu. A GPU driver call can hold that lock until
	// this Comm releases a stream, and closing or failing the Comm needs mu.
	mu sync.Mutex
	calls
	recorder
	board       *board      // nil if this rank shares memory with no other
	awaited     ucp.Request // what the running call waits for, or last did
	verdict     *verdict    // on the earliest call that is known to fail
	outbox      []outgoing  // notices that are not posted yet
	heardOfFail bool
	shrinking   bool
	closed      bool
	err         error
	news        chan struct{} // closed and replaced when something is learned of a peer

	warned     sync.Map // the warnings that were logged
	departures chan *member
	users      sync.WaitGroup // calls that are not collectives; none is added once closed is set
	helpers    sync.WaitGroup // goroutines that end with the worker
	close      func() error
}

// scope is a context that the Comm ends.
type scope struct {
	ctx context.Context
	end context.CancelCauseFunc
}

func newScope(parent context.Context) (s scope) {
	s.ctx, s.end = context.WithCancelCause(parent)
	return s
}

// within returns a context that ends with ctx or with the scope.
func (s scope) within(ctx context.Context) (context.Context, func()) {
	inner, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.ctx, cancel)
	return inner, func() { stop(); cancel() }
}

// newComm takes over the worker.
func newComm(worker *ucp.Worker, o origin, rank int, cards []card) *Comm {
	never := context.Background()
	c := &Comm{
		rank: rank, origin: o, plan: newPlan(o, cards), worker: worker,
		hope: newScope(never), life: newScope(never), health: newScope(never),
		news: make(chan struct{}), departures: make(chan *member, len(cards)), election: newElection(rank, cards),
	}
	c.number = -1
	c.close = sync.OnceValue(c.shutDown)
	for r, card := range cards {
		c.members = append(c.members, &member{rank: r, card: card})
	}
	c.runner.init(c)
	c.flight = commlog.Open(fmt.Sprintf("%.4x", sha256.Sum256([]byte(cards[0].Address))), rank, c.describe)
	c.helpers.Go(c.listen)
	return c
}

// start makes call 0, which connects the ranks. If it fails, c still has to be closed.
func (c *Comm) start(ctx context.Context) error {
	return c.do(ctx, &call{signature: signature{kind: joining}, body: (*runner).setUp}, nil)
}

// Rank returns this member's number, from 0 to Size-1.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return len(c.members) }

// String gives the rank and the size. It keeps a printer from the ranks' addresses,
// which are secrets, and from shared memory that Close has unmapped.
func (c *Comm) String() string { return fmt.Sprintf("weft rank %d of %d", c.rank, len(c.members)) }

// GoString is String, for the %#v verb.
func (c *Comm) GoString() string { return c.String() }

// LocalRank returns the number of lower ranks on this machine, in any container.
func (c *Comm) LocalRank() int { return c.runner.machine.me }

// Err returns the error of the first call that failed, [ucp.ErrClosed] if Close
// came first, and otherwise nil.
func (c *Comm) Err() error {
	c.gpu.Load().settle()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && c.closed {
		return errClosed
	}
	return c.err
}

// Close leaves the group, and ends unfinished calls with [ucp.ErrClosed]. It waits
// only for what this rank has sent to be delivered, at most for the linger time,
// and up to three seconds for the GPU. Calls that this rank has finished still succeed on the others.
func (c *Comm) Close() error { return c.close() }

// Abort is Close that delivers nothing more. The others find this rank dead, perhaps
// in a call that it had finished.
func (c *Comm) Abort() error {
	c.stopCalls()
	for _, failed := range c.successors.failed {
		_ = failed.Abort() // close returns its error
	}
	for _, m := range c.members {
		if e := m.endpoint.Load(); e != nil {
			_ = e.Abort() // it can only tell what was dropped
		}
	}
	return c.close()
}

func (c *Comm) stopCalls() {
	c.life.end(errClosed) // first, since it releases the GPU streams that a lock's holder may wait for
	c.mu.Lock()
	c.closed = true
	c.interrupt()
	c.health.end(errClosed)
	c.mu.Unlock()
	c.until(context.Background(), func() bool { return !c.taken })
	c.users.Wait()
	c.flushNotices()
}

func (c *Comm) shutDown() error {
	defer c.flight.Close()
	c.stopCalls()
	c.mu.Lock()
	failed := c.err != nil
	c.board = nil
	c.mu.Unlock()

	c.runner.windows.unmapGPUs()
	gpuErr := c.gpu.Load().close()
	err := c.worker.Close()
	if failed || errors.Is(err, ucp.ErrPeerLost) || errors.Is(err, ucp.ErrClosed) {
		err = nil // nobody needs what was left undelivered
	}
	gpuErr = errors.Join(gpuErr, c.conveyor.Load().close(c.runner.busy))
	if !failed {
		err = errors.Join(err, gpuErr)
	}
	c.helpers.Wait()
	return errors.Join(err, c.closeShrink(), c.runner.release())
}

// refusal says why no call can start. The caller holds mu.
func (c *Comm) refusal() error {
	if c.closed {
		return errClosed
	}
	return c.err
}

// fail records the Comm's first error. The caller holds mu.
func (c *Comm) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.interrupt()
	c.health.end(err)
}

// warnOnce tells of a slow path.
func (c *Comm) warnOnce(what string, why error) {
	if _, again := c.warned.LoadOrStore(what, nil); !again {
		c.origin.log.Warn("weft: "+what, "rank", c.rank, "cause", why)
	}
}

// interrupt makes the running collective stop waiting. The caller holds mu.
func (c *Comm) interrupt() {
	if !c.doomed.Swap(true) {
		c.hope.end(errInterrupted)
		c.helpers.Go(c.awaited.Cancel) // it takes the worker's lock
	}
	c.publish()
}

// publish wakes whoever waits for news of a peer. The caller holds mu.
func (c *Comm) publish() {
	close(c.news)
	c.news = make(chan struct{})
	if c.board != nil {
		c.board.rouse()
	}
}

// until waits for a condition on what mu guards, and reports whether it came about.
func (c *Comm) until(ctx context.Context, holds func() bool) bool {
	for {
		c.mu.Lock()
		held, news := holds(), c.news
		c.mu.Unlock()
		if held || ctx.Err() != nil {
			return held
		}
		select {
		case <-news:
		case <-ctx.Done():
		}
	}
}
