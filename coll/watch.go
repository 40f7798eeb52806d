package coll

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/weft/weft/ucp"
)

// answerTime is how long a rank may take over a notice before it counts as silent.
const answerTime = time.Second

// notice is what ranks tell each other once something has gone wrong. Beside From,
// one field is set.
type notice struct {
	From     int
	RollCall bool        `json:",omitempty"`
	Presence *presence   `json:",omitempty"`
	Verdict  *verdict    `json:",omitempty"`
	Vote     *voteNotice `json:",omitempty"`
}

// presence answers a roll call.
type presence struct {
	Call    int64
	Running bool
	Last    string // the call of that number
}

// listen takes notices and departures, whether or not a call is running, until the
// worker closes. A peer's notices come before its departure, so one that left because
// of another rank's fault has said so before it is seen to be gone.
func (c *Comm) listen() {
	buffer := make([]byte, maxClaim+8*c.Size())
	expect := func() ucp.Request { return c.worker.PostRecv(tagNotice, ucp.Exact, secretBuffer(buffer)) }
	for request := expect(); ; {
		var departed *member
		select {
		case <-request.Done(): // a Wait would poll, in the way of the calls
		case departed = <-c.departures:
		}
		for ; request.Test(); request = expect() {
			status, err := request.Wait(context.Background())
			if errors.Is(err, ucp.ErrClosed) && c.isClosed() {
				return
			}
			// Only a vote with all ranks' cards is this long, and the voter asks for it again.
			if errors.Is(err, ucp.ErrTruncated) && status.Len <= c.Size()*maxClaim {
				buffer = make([]byte, 2*status.Len)
			}
			var n notice
			if err == nil && json.Unmarshal(buffer[:status.Len], &n) == nil && 0 <= n.From && n.From < c.Size() {
				c.hear(n, status.From)
			}
		}
		if departed != nil {
			c.lose(departed, departed.endpoint.Load().Err())
		}
	}
}

func (c *Comm) isClosed() bool { return c.life.ctx.Err() != nil }

func (c *Comm) hear(n notice, from *ucp.Endpoint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch peer := c.members[n.From]; {
	case n.RollCall:
		here := presence{Call: c.number, Running: c.running}
		if c.number >= 0 {
			here.Last = c.recall(c.number).Call
		}
		c.tell(notice{Presence: &here}, from)
	case n.Presence != nil:
		peer.answer = n.Presence
	case n.Vote != nil:
		c.hearVote(n.From, n.Vote)
	case n.Verdict != nil:
		if !n.Verdict.Failed {
			n.Verdict.Call = min(n.Verdict.Call, c.number+1)
		}
		c.spread(n.Verdict)
	}
	c.publish()
}

// lose notes that m has gone. It may have done its part of the calls that this rank
// has begun, but cannot have finished the next, which needs this rank's agreement.
func (c *Comm) lose(m *member, why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.gone.Load() || c.closed {
		return
	}
	m.loss = why
	m.gone.Store(true)
	c.voter.Lost(m.rank)
	c.spread(&verdict{Call: c.number + 1, Finder: c.rank, Blame: RankError{Dead: []int{m.rank}}})
	c.publish()
}

// spread takes in a verdict, and if it is news passes it to every connected peer. So
// it reaches all ranks, though each is connected to few. The caller holds mu.
func (c *Comm) spread(v *verdict) {
	earlier, firstFailure := c.verdict == nil || v.Call < c.verdict.Call, v.Failed && !c.heardOfFail
	if !earlier && !firstFailure {
		return
	}
	if earlier {
		c.verdict = v
	}
	for _, m := range c.members {
		if e := m.endpoint.Load(); e != nil && m.rank != c.rank && !m.gone.Load() {
			c.tell(notice{Verdict: v}, e)
		}
	}
	if v.Failed {
		c.heardOfFail = true
		c.health.end(errInterrupted)
	}
	if c.verdictApplies(c.number) {
		c.interrupt()
	}
}

func (c *Comm) verdictApplies(call int64) bool { return c.verdict != nil && c.verdict.Call <= call }

// outgoing is an encoded notice and its destination.
type outgoing struct {
	encoded []byte
	to      *ucp.Endpoint
}

// tell queues a notice, which a helper then posts. The caller holds mu, and is a call or
// a helper.
func (c *Comm) tell(n notice, to *ucp.Endpoint) {
	n.From = c.rank
	encoded, _ := json.Marshal(n) // it has no field that can fail
	c.outbox = append(c.outbox, outgoing{encoded, to})
	if len(c.outbox) == 1 {
		c.helpers.Go(c.flushNotices)
	}
}

// flushNotices returns once all queued notices are posted. A call that has queued one
// flushes before it returns, since the process may then exit. Send errors are ignored,
// because the receivers are often the ranks that have failed. The caller does not hold mu.
func (c *Comm) flushNotices() {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.mu.Lock()
	queued := c.outbox
	c.outbox = nil
	c.mu.Unlock()
	for _, n := range queued {
		request := n.to.PostSend(tagNotice, secretBuffer(n.encoded))
		c.helpers.Go(func() {
			<-request.Done()
			_, _ = request.Wait(context.Background())
		})
	}
}

// send is tell for a peer that may not be connected yet. One that cannot be
// connected to before ctx ends stays silent; one that refuses is lost.
func (c *Comm) send(ctx context.Context, n notice, to *member) {
	c.helpers.Go(func() {
		e, err := c.reach(ctx, to)
		if err != nil {
			if ctx.Err() == nil {
				c.lose(to, err)
			}
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tell(n, e)
	})
}

// callRoll asks the members where they are. Their answers come as news.
func (c *Comm) callRoll(ctx context.Context, members ...*member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range members {
		m.answer = nil
		if m.rank != c.rank && !m.gone.Load() {
			c.send(ctx, notice{RollCall: true}, m)
		}
	}
}
