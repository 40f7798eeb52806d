package coll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/coll/internal/vote"
)

// ShrinkOption changes which ranks Shrink keeps.
type ShrinkOption func(*shrinkConfig)

type shrinkConfig struct {
	excluded []int
	minority bool
}

// Exclude leaves ranks out without waiting for them, such as those that a [RankError] calls
// absent or silent. All survivors should exclude the same.
func Exclude(ranks ...int) ShrinkOption {
	return func(c *shrinkConfig) { c.excluded = append(c.excluded, ranks...) }
}

// AllowMinority lets any number of survivors go on, if all of them pass it. Several groups
// may then go on, for example one on each side of a split network.
func AllowMinority() ShrinkOption { return func(c *shrinkConfig) { c.minority = true } }

var (
	errShrunk      = errors.New("the Comm was given up for Shrink")
	errShrinking   = errors.New("another Shrink is running on this Comm")
	errShrunkTwice = errors.New("an earlier Shrink has made this Comm's successor: use or shrink that one")
)

// maxSetUps bounds how many new Comms one Shrink tries to set up.
const maxSetUps = 8

// successors are the Comms that a vote has chosen, but whose set-up failed on this rank. It may
// have succeeded on another, so the old vote is never reopened. The survivors vote on the failed
// successor, where they meet the ranks that got it and have seen it fail since.
// The running Shrink owns this state, and then Close.
type successors struct {
	failed  []*Comm // kept open, so that slow ranks can still learn the result of their votes
	current *Comm   // on which the next vote is held; nil for the Comm itself
}

// Shrink makes a Comm of the ranks that survive, in their old order. All of them call
// it, usually after a failure. c is failed from then on, and still has to be closed.
//
// It leaves out dead ranks at once, and waits for every rank that answers to call it too. It
// waits for a silent rank for three quarters of the time until ctx's deadline, or for
// 30 seconds if there is none.
//
// More than half of the ranks must survive. Exactly half will do if rank 0 is among them, or
// if all share a host and the rest have exited without going on. So at most one Comm comes
// out of c, unless [AllowMinority] is passed. A rank that the others have left out gets
// [ErrExcluded], and too few ranks get [ErrMinority]. After any error but ErrExcluded, Shrink
// may be called again. A [RankError] has the rank numbers of c.
func (c *Comm) Shrink(ctx context.Context, opts ...ShrinkOption) (*Comm, error) {
	var config shrinkConfig
	for _, opt := range opts {
		opt(&config)
	}
	if err := c.beginShrink(config.excluded); err != nil {
		return nil, fmt.Errorf("shrink on rank %d: %w", c.rank, err)
	}
	defer c.endShrink()
	ctx, cancel := c.life.within(ctx)
	defer cancel()
	next, err := c.shrink(ctx, config)
	switch {
	case err == nil:
		return next, nil
	case c.isClosed():
		err = errClosed
	default:
		err = withContextError(ctx, err)
	}
	return nil, fmt.Errorf("shrink on rank %d: %w", c.rank, err)
}

// beginShrink fails the Comm on all ranks, so that none stays in a call.
func (c *Comm) beginShrink(excluded []int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return errClosed
	case c.shrinking:
		return errShrinking
	case slices.Contains(excluded, c.rank):
		return fmt.Errorf("%w, and should only Close", ErrExcluded)
	case slices.ContainsFunc(excluded, func(rank int) bool { return rank < 0 || rank >= c.Size() }):
		return fmt.Errorf("cannot exclude ranks %v from a Comm of size %d", excluded, c.Size())
	}
	c.spread(&verdict{Call: c.number + 1, Finder: c.rank, Failed: true, Blame: RankError{Absent: []int{c.rank}}, Reason: errShrunk.Error()})
	c.fail(errShrunk)
	c.shrinking = true
	c.users.Add(1)
	return nil
}

func (c *Comm) endShrink() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shrinking = false
	c.users.Done()
}

// shrink votes and sets up the chosen Comm, and does so again if a rank is lost in between.
func (c *Comm) shrink(ctx context.Context, config shrinkConfig) (*Comm, error) {
	for setUps := 1; ; setUps++ {
		voting, numbers := c, numbering(nil)
		if c.successors.current != nil {
			voting = c.successors.current
			numbers = voting.parentRanks
		}
		next, err := voting.elect(ctx, config, numbers)
		if err != nil {
			return nil, err
		}
		err = next.startWithin(ctx, patience(ctx))
		if err == nil {
			c.successors.current = nil
			return next, nil
		}
		c.successors.failed = append(c.successors.failed, next)
		c.successors.current = next
		if !errors.Is(err, &RankError{}) || ctx.Err() != nil || setUps == maxSetUps {
			return nil, fmt.Errorf("setting up the new Comm: %w", err)
		}
	}
}

// startWithin limits the set-up, so that time is left to go on without a rank that stops in it.
func (c *Comm) startWithin(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return c.start(ctx)
}

// patience returns how long to wait for a rank that goes silent now.
func patience(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return vote.DefaultPatience
	}
	return vote.Patience(time.Until(deadline))
}

// closeShrink releases what Shrink has kept for a retry. No Shrink is running.
func (c *Comm) closeShrink() error {
	var errs []error
	if c.nextWorker != nil {
		_ = c.nextWorker.Close() // nothing was sent on it
	}
	for _, failed := range c.successors.failed {
		errs = append(errs, failed.Close())
	}
	return errors.Join(errs...)
}
