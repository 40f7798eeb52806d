package coll

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/coll/internal/vote"
	"github.com/weft/weft/internal/diag/ranklist"
	"github.com/weft/weft/ucp"
)

// This file connects package vote to the Comm's endpoints and to the clock.

// election is a Comm's part in the vote on its survivors.
type election struct {
	voter *vote.Voter // guarded by Comm.mu
	// fingerprint tells this Comm from any other. With AllowMinority, two decisions can name one worker.
	fingerprint string

	// The worker and the card of the next Comm. They are kept across failed attempts, since a
	// decision may name them at any time. The running Shrink owns them, and then Close.
	nextWorker *ucp.Worker
	nextCard   json.RawMessage
}

func newElection(rank int, cards []card) election {
	digest := sha256.New()
	for _, c := range cards {
		digest.Write([]byte(c.Address))
	}
	return election{voter: vote.New(rank, len(cards)), fingerprint: hex.EncodeToString(digest.Sum(nil)[:12])}
}

// voteNotice is a message of the vote.
type voteNotice struct {
	Comm string // its fingerprint
	vote.Message
}

// voteRoute is how the vote reaches a member. Comm.mu guards it.
type voteRoute struct {
	redialed *ucp.Endpoint // replaces the member's endpoint, if the network broke that
	unsent   []notice      // wait for a connection, which one helper is making
}

// elect holds the vote on c, and returns the chosen Comm, which is not set up yet. The options
// and the errors have the caller's rank numbers.
func (c *Comm) elect(ctx context.Context, config shrinkConfig, numbers numbering) (*Comm, error) {
	if c.nextWorker == nil {
		worker, own, err := c.origin.newWorker()
		if err != nil {
			return nil, err
		}
		c.nextWorker = worker
		c.nextCard, _ = json.Marshal(own) // it has no field that can fail
	}
	application := vote.Application{Card: c.nextCard, Minority: config.minority}
	for rank := range c.Size() {
		if slices.Contains(config.excluded, numbers.of(rank)) {
			application.Excluded = append(application.Excluded, rank)
		}
	}
	if deadline, ok := ctx.Deadline(); ok {
		application.TimeLeft = max(time.Until(deadline), 1)
	}
	result := c.runVote(ctx, application, numbers)
	if result.Outcome != vote.Included {
		return nil, c.voteError(result, numbers)
	}

	d := result.Decision
	cards := make([]card, len(d.Cards))
	for i, encoded := range d.Cards {
		if err := json.Unmarshal(encoded, &cards[i]); err != nil {
			return nil, fmt.Errorf("rank %d sent a malformed card: %w", numbers.of(d.Ranks[i]), err)
		}
	}
	next := newComm(c.nextWorker, c.origin, slices.Index(d.Ranks, c.rank), cards)
	next.parentRanks = numbers.all(d.Ranks)
	c.nextWorker, c.nextCard = nil, nil
	return next, nil
}

// runVote makes one attempt. Its outcome is Pending if ctx ends first.
func (c *Comm) runVote(ctx context.Context, application vote.Application, numbers numbering) vote.Result {
	ticker := time.NewTicker(vote.StepInterval)
	defer ticker.Stop()
	c.mu.Lock()
	c.voter.Start(time.Since(epoch), application)
	c.mu.Unlock()
	for {
		c.mu.Lock()
		result := c.voter.Step(time.Since(epoch))
		expired := result.Outcome == vote.Pending && ctx.Err() != nil
		if expired {
			result.Missing = c.voter.Stop()
		}
		c.sendVotes()
		news := c.news
		c.mu.Unlock()
		c.flushNotices()
		if expired || result.Outcome != vote.Pending {
			return result
		}
		if len(result.Missing.Silent) > 0 {
			c.warnOnce("Shrink waits for ranks that do not answer", numbers.blame(RankError{Silent: result.Missing.Silent}))
		}
		select {
		case <-news:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (c *Comm) voteError(result vote.Result, numbers numbering) error {
	missing := numbers.blame(RankError(result.Missing))
	switch d := result.Decision; {
	case result.Outcome == vote.Repeated:
		return errShrunkTwice
	case result.Outcome == vote.LeftOut && d != nil:
		return fmt.Errorf("%w: the others go on as %s, having found that %w",
			ErrExcluded, ranklist.Fold(numbers.all(d.Ranks)), numbers.blame(RankError(d.Missing)))
	case result.Outcome == vote.LeftOut:
		return fmt.Errorf("%w by other ranks, and too few remain without them: %w", ErrExcluded, missing)
	case result.Outcome == vote.NoQuorum:
		return fmt.Errorf("%w: only %d of %d ranks survive, and the others may go on elsewhere (AllowMinority overrides this): %w",
			ErrMinority, c.Size()-result.Missing.Count(), c.Size(), missing)
	}
	return missing
}

// hearVote passes a message to the voter, and sends its replies. The caller holds mu.
func (c *Comm) hearVote(from int, n *voteNotice) {
	if n.Comm == c.fingerprint {
		c.voter.Receive(time.Since(epoch), from, n.Message)
		c.sendVotes()
	}
}

// sendVotes sends what the voter has queued. The voter repeats requests that get lost.
// The caller holds mu.
func (c *Comm) sendVotes() {
	for _, envelope := range c.voter.TakeOutbox() {
		m := c.members[envelope.To]
		n := notice{Vote: &voteNotice{c.fingerprint, envelope.Message}}
		e := m.endpoint.Load()
		if m.redialed != nil {
			e = m.redialed
		}
		switch {
		case e != nil && !isClosed(e.Done()):
			c.tell(n, e)
		case e != nil && !m.gone.Load(): // listen reports the loss, after the member's last notices
		case !envelope.Optional:
			m.unsent = append(m.unsent, n)
			if len(m.unsent) == 1 {
				c.helpers.Go(func() { c.dialVoter(m) })
			}
		}
	}
}

// dialVoter connects to m, and sends the notices that wait for that.
func (c *Comm) dialVoter(m *member) {
	e, err := c.reconnect(m)
	for errors.Is(err, context.DeadlineExceeded) && c.isVoting() { // a stopped rank does not finish the handshake
		e, err = c.reconnect(m)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	unsent := m.unsent
	m.unsent = nil
	switch {
	case err == nil:
		if m.gone.Load() {
			m.redialed = e
		}
		for _, n := range unsent {
			c.tell(n, e)
		}
	case errors.Is(err, context.DeadlineExceeded): // m is silent, and not known to be lost
	case errors.Is(err, ucp.ErrPeerLost), errors.Is(err, ucp.ErrAuth):
		c.voter.Lost(m.rank)
		c.publish()
	}
}

// reconnect is reach, but makes a new endpoint if m's has ended.
func (c *Comm) reconnect(m *member) (*ucp.Endpoint, error) {
	if !m.gone.Load() {
		return c.reach(c.life.ctx, m)
	}
	address, err := ucp.ParseAddress(m.card.Address)
	if err != nil {
		return nil, err
	}
	return c.worker.Connect(c.life.ctx, address)
}

func (c *Comm) isVoting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.voter.Waiting()
}
