package fault

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/weft/weft/coll/internal/vote"
	"github.com/weft/weft/ucp"
)

// Election is a rank's part in the vote on which ranks survive a Shrink. It connects the state
// machine of package vote to the endpoints and to the clock. Monitor.Mu guards it.
type Election struct {
	// Fingerprint tells this Comm from any other. Votes carry it, because with AllowMinority two
	// decisions can name the same worker.
	Fingerprint string

	monitor *Monitor
	voter   *vote.Voter
	routes  []voteRoute // by rank
}

type voteMsg struct {
	Comm string // the Fingerprint
	vote.Message
}

// voteRoute is how votes reach one peer.
type voteRoute struct {
	redialed *ucp.Endpoint // replaces the peer's endpoint, if the network broke that
	unsent   []controlMsg  // these wait for a connection, which one helper goroutine is making
}

func (e *Election) init(m *Monitor) {
	digest := sha256.New()
	for _, p := range m.Peers {
		digest.Write([]byte(p.Address))
	}
	e.Fingerprint = hex.EncodeToString(digest.Sum(nil)[:12])
	e.monitor = m
	e.voter = vote.New(m.Rank, m.Size())
	e.routes = make([]voteRoute, m.Size())
}

// SetWitnessLocked gives the vote a way to break a tie between two halves.
func (e *Election) SetWitnessLocked(w vote.Witness) { e.voter.SetWitness(w) }

// Run makes one attempt to reach a decision. The outcome is vote.Pending if ctx ends first.
// Warnings use the given rank numbers. The caller must not hold Monitor.Mu.
func (e *Election) Run(ctx context.Context, request vote.ShrinkRequest, numbers Numbering) vote.Result {
	m := e.monitor
	ticker := time.NewTicker(vote.StepInterval)
	defer ticker.Stop()
	m.Mu.Lock()
	e.voter.Start(Now(), request)
	m.Mu.Unlock()
	for {
		m.Mu.Lock()
		result := e.voter.Step(Now())
		expired := result.Outcome == vote.Pending && ctx.Err() != nil
		if expired {
			result.Missing = e.voter.Stop()
		}
		e.sendQueuedLocked()
		changed := m.changed
		m.Mu.Unlock()
		m.flushControl()
		if expired || result.Outcome != vote.Pending {
			return result
		}
		if len(result.Missing.Silent) > 0 {
			m.WarnOnce("Shrink waits for ranks that do not answer", numbers.Blame(Blame{Silent: result.Missing.Silent}).Err())
		}
		select {
		case <-changed:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// onMessageLocked passes a message to the voter, and sends its replies.
func (e *Election) onMessageLocked(from int, msg *voteMsg) {
	if msg.Comm == e.Fingerprint {
		e.voter.Receive(Now(), from, msg.Message)
		e.sendQueuedLocked()
	}
}

// sendQueuedLocked sends what the voter has queued. The voter repeats requests that get lost.
func (e *Election) sendQueuedLocked() {
	m := e.monitor
	for _, queued := range e.voter.TakeOutbox() {
		p := m.Peers[queued.To]
		route := &e.routes[queued.To]
		msg := controlMsg{Vote: &voteMsg{e.Fingerprint, queued.Message}}
		endpoint := cmp.Or(route.redialed, p.Endpoint())
		switch {
		case endpoint != nil && !hasEnded(endpoint):
			m.postControlLocked(msg, endpoint)
		case endpoint != nil && !p.Lost(): // receiveControl reports the loss, after the peer's last messages
		case !queued.Optional:
			route.unsent = append(route.unsent, msg)
			if len(route.unsent) == 1 {
				m.helpers.Go(func() { e.connectAndSend(p) })
			}
		}
	}
}

func hasEnded(e *ucp.Endpoint) bool {
	select {
	case <-e.Done():
		return true
	default:
		return false
	}
}

// connectAndSend connects to p, and sends the messages that wait for the connection.
func (e *Election) connectAndSend(p *Peer) {
	m := e.monitor
	endpoint, err := e.reconnect(p)
	for errors.Is(err, context.DeadlineExceeded) && e.isWaiting() { // a stopped rank does not finish the handshake
		endpoint, err = e.reconnect(p)
	}
	m.Mu.Lock()
	defer m.Mu.Unlock()
	route := &e.routes[p.Rank]
	unsent := route.unsent
	route.unsent = nil
	switch {
	case err == nil:
		if p.Lost() {
			route.redialed = endpoint
		}
		for _, msg := range unsent {
			m.postControlLocked(msg, endpoint)
		}
	case errors.Is(err, context.DeadlineExceeded): // p is silent, and not known to be lost
	case errors.Is(err, ucp.ErrPeerLost), errors.Is(err, ucp.ErrAuth):
		e.voter.Lost(p.Rank)
		m.NotifyChangedLocked()
	}
}

// reconnect is Monitor.Connect, but makes a new endpoint if p's has ended.
func (e *Election) reconnect(p *Peer) (*ucp.Endpoint, error) {
	m := e.monitor
	if p.Lost() {
		return m.dial(m.CloseScope.Ctx, p)
	}
	return m.Connect(m.CloseScope.Ctx, p)
}

func (e *Election) isWaiting() bool {
	e.monitor.Mu.Lock()
	defer e.monitor.Mu.Unlock()
	return e.voter.Waiting()
}
