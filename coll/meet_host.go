package coll

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/ucp"
)

// host is the meeting on rank 0. It gathers the claims, and sends all one outcome.
func (m *meeting) host(ctx context.Context, listener door) (outcome, error) {
	r := roster{own: m.own, guests: make([]*guest, m.size), events: make(chan event)}
	r.guests[0] = &guest{claim: m.own}
	open, closeDoor := context.WithCancel(context.WithoutCancel(ctx))
	var ushers sync.WaitGroup
	ushers.Go(func() {
		for {
			endpoint, err := listener.Accept(open)
			if err != nil {
				return
			}
			ushers.Go(func() { r.receive(open, endpoint) })
		}
	})
	result := r.gather(ctx)
	closeDoor()
	ushers.Wait()
	// This comes before any rank is let go, so that its next Join cannot find it.
	if err := listener.Close(); err != nil {
		return outcome{}, err
	}

	failure := result.err(0)
	if failure == nil {
		result = r.welcome()
	}
	patient, cancel := outlive(ctx)
	defer cancel()
	_ = sendJSON(patient, tagJoin, result, r.audience...) // whoever has gone is named when it does not connect
	return result, withContextError(ctx, failure)
}

// roster is rank 0's record of who has come.
type roster struct {
	own       claim
	events    chan event
	guests    []*guest        // by rank
	audience  []*ucp.Endpoint // the guests, and the claimants in conflict with them
	conflicts []string
}

type guest struct {
	claim    claim
	endpoint *ucp.Endpoint
}

// event is a guest's arrival, or with a verdict its departure.
type event struct {
	guest
	departure *verdict
}

// receive follows one caller until open ends. Callers that are not of this job
// are sent away, and change nothing.
func (r *roster) receive(open context.Context, endpoint *ucp.Endpoint) {
	c, err := recvJSON[claim](open, tagJoin, endpoint, maxClaim)
	if err != nil {
		_ = endpoint.Abort()
		return
	}
	if !c.isOfJob(r.own) {
		refusal := outcome{Conflict: fmt.Sprintf("the root belongs to job %q, not %q", cmp.Or(r.own.Job, r.own.Launch), cmp.Or(c.Job, c.Launch))}
		_ = sendJSON(open, tagJoin, refusal, endpoint)
		_ = endpoint.Shutdown(open)
		return
	}
	report := func(departure *verdict) {
		select {
		case r.events <- event{guest{c, endpoint}, departure}:
		case <-open.Done():
		}
	}
	report(nil)
	if last, err := recvJSON[claim](open, tagJoin, endpoint, maxClaim); err == nil && last.Withdrawn != nil {
		report(last.Withdrawn)
	} else {
		report(&verdict{Blame: RankError{Dead: []int{c.Rank}}})
	}
}

// gather waits until as many have come as the job has ranks, or it is clear that
// the Join fails. After a conflict it waits a little more, so that ranks which
// are just starting hear of it.
func (r *roster) gather(ctx context.Context) outcome {
	var (
		v           verdict
		stopWaiting <-chan time.Time
	)
	for waiting := true; waiting && len(r.audience)+1 < r.own.Size; {
		select {
		case e := <-r.events:
			if e.departure != nil {
				v, waiting = *e.departure, false
			} else if !r.admit(e.guest) && stopWaiting == nil {
				stopWaiting = time.After(answerTime)
			}
		case <-stopWaiting:
			waiting = false
		case <-ctx.Done():
			v.setCause(ctx.Err())
			waiting = false
		}
	}
	for rank, g := range r.guests {
		if g == nil {
			v.Blame.Absent = append(v.Blame.Absent, rank)
		}
	}
	result := outcome{Conflict: strings.Join(r.conflicts, "; ")}
	if !v.Blame.blamesNobody() {
		result.Verdict = &v
	}
	return result
}

// admit gives g its rank, or notes why it cannot have it.
func (r *roster) admit(g guest) bool {
	r.audience = append(r.audience, g.endpoint)
	var conflict string
	switch c := g.claim; {
	case c.Version != r.own.Version:
		conflict = fmt.Sprintf("rank %d (%s) was built with another version of Weft than rank 0", c.Rank, c.Process)
	case c.Size != r.own.Size || c.Rank < 0 || c.Rank >= c.Size:
		conflict = fmt.Sprintf("rank %d (%s) has size %d, but rank 0 has size %d", c.Rank, c.Process, c.Size, r.own.Size)
	case c.Terms != r.own.Terms:
		conflict = fmt.Sprintf("rank %d (%s) has %s, but rank 0 has %s", c.Rank, c.Process, c.Terms, r.own.Terms)
	case r.guests[c.Rank] != nil:
		conflict = fmt.Sprintf("rank %d is claimed twice, by %s and by %s", c.Rank, r.guests[c.Rank].claim.Process, c.Process)
	default:
		r.guests[c.Rank] = &g
		return true
	}
	const listed = 8
	if len(r.conflicts) < listed {
		r.conflicts = append(r.conflicts, conflict)
	}
	return false
}

func (r *roster) welcome() (result outcome) {
	for _, g := range r.guests {
		result.Cards = append(result.Cards, g.claim.Card)
	}
	return result
}
