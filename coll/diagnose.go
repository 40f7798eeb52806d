package coll

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/ucp"
)

// verdict says why a call, and every later one, fails. A rank that fails spreads one,
// which ends the others' waits, and keeps them from blaming it when it then leaves.
type verdict struct {
	Call     int64
	Blame    RankError
	Finder   int    // the rank that came to it
	Failed   bool   // a call has failed; otherwise the finder has only seen a rank go
	Deadline bool   // passed on the finder
	Reason   string // the finder's error, if it adds to the blame
}

const maxReason = 256

// setCause records the error of the finder's context.
func (v *verdict) setCause(err error) {
	v.Deadline = errors.Is(err, context.DeadlineExceeded)
	if !v.Deadline {
		v.Reason = reasonFor(err)
	}
}

func (v *verdict) renumbered(n numbering) *verdict {
	translated := *v
	translated.Blame, translated.Finder = *n.blame(v.Blame), n.of(v.Finder)
	return &translated
}

func (v *verdict) asError(rank int) error {
	var err error = &v.Blame
	if v.Reason != "" {
		err = fmt.Errorf("%w (rank %d: %s)", err, v.Finder, v.Reason)
	}
	switch {
	case v.Deadline && v.Finder == rank:
		return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	case v.Deadline:
		return fmt.Errorf("%w on rank %d: %w", context.DeadlineExceeded, v.Finder, err)
	}
	return err
}

// diagnose turns what stopped a call into the error to return, and tells the peers
// that the collective of that number fails. A send or receive has a partner.
func (c *Comm) diagnose(ctx context.Context, err error, number int64, partner *member) error {
	if _, shared := errors.AsType[*sharedError](err); shared {
		return err
	}
	symptom, inTransfer := errors.AsType[*transferError](err)
	why := whyEnded(ctx)
	v := verdict{Call: number, Finder: c.rank}
	switch {
	case c.isClosed():
		v.Blame.Dead, v.Reason = []int{c.rank}, "closed its Comm during the call"
		err = errClosed
	case inTransfer && errors.Is(why, context.Canceled):
		err = why
		v.Blame.Absent, v.Reason = []int{c.rank}, reasonFor(err)
	case inTransfer:
		v = c.investigate(inquiry{number, partner, symptom, why != nil})
		numbers := c.numberingFor(number)
		err = withContextError(ctx, v.renumbered(numbers).asError(numbers.of(c.rank)))
	default:
		v.Blame.Absent, v.Reason = []int{c.rank}, reasonFor(err)
	}
	v.Failed = true
	c.mu.Lock()
	c.spread(&v)
	c.mu.Unlock()
	c.flushNotices()
	return err
}

// failApart fails the Comm for a cause other than its running collective, and returns the error.
func (c *Comm) failApart(ctx context.Context, err error, partner *member, what string) error {
	c.mu.Lock()
	next := c.number + 1
	c.mu.Unlock()
	return c.failWith(fmt.Errorf("%s: %w", what, c.diagnose(ctx, err, next, partner)))
}

func (c *Comm) failWith(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(err)
	return err
}

// sharedError is one that every rank finds for itself, so nobody needs to be told.
type sharedError struct{ error }

func (e *sharedError) Unwrap() error { return e.error }

func mismatch(format string, args ...any) error {
	return &sharedError{fmt.Errorf("%w: %s", ErrMismatch, fmt.Sprintf(format, args...))}
}

func reasonFor(err error) string { return fmt.Sprintf("%.*s", maxReason, err) }

// inquiry is the search for the ranks at fault.
type inquiry struct {
	number   int64
	partner  *member // nil for a collective
	symptom  *transferError
	deadline bool
}

func (c *Comm) suspects(q inquiry) []*member {
	if q.partner != nil {
		return []*member{q.partner}
	}
	return c.members
}

// hearsayTime is how long the verdict of a peer that left, and was not connected to
// this rank, may take to come by way of others.
const hearsayTime = 50 * time.Millisecond

// investigate asks every suspect where it is, unless a peer's verdict or a death
// settles the matter.
func (c *Comm) investigate(q inquiry) (v verdict) {
	settled := func() (ok bool) {
		v, ok = c.findings(q)
		return ok
	}
	brief, cancel := context.WithTimeout(context.Background(), hearsayTime)
	defer cancel()
	if q.deadline {
		cancel()
	}
	if c.until(brief, settled) {
		return v
	}
	patient, cancel := context.WithTimeout(context.Background(), answerTime)
	defer cancel()
	c.callRoll(patient, c.suspects(q)...)
	c.until(patient, settled)
	return v
}

// findings returns the verdict if no more were to be learned, and whether that is so.
// The caller holds mu.
func (c *Comm) findings(q inquiry) (_ verdict, settled bool) {
	collective := q.partner == nil
	if collective && c.verdictApplies(q.number) || !collective && c.heardOfFail {
		return *c.verdict, true
	}
	if collective && !q.deadline && c.heardOfFail && c.err != nil {
		// A failed send or receive, or Shrink, has interrupted this call. No peer's verdict will come.
		v := *c.verdict
		v.Call = q.number
		return v, true
	}

	v := verdict{Call: q.number, Finder: c.rank, Deadline: q.deadline}
	numbers := c.numberingFor(q.number)
	var behind []int // still in an earlier call, perhaps held up by the same rank as we are
	for _, m := range c.suspects(q) {
		switch {
		case m.rank == c.rank:
		case m.gone.Load():
			if errors.Is(m.loss, ucp.ErrPeerLost) || q.symptom.peer == m {
				v.Blame.Dead = append(v.Blame.Dead, m.rank)
			}
		case m.answer == nil:
			v.Blame.Silent = append(v.Blame.Silent, m.rank)
		case !collective:
			v.Blame.Absent = append(v.Blame.Absent, m.rank)
		case m.answer.Call < q.number && m.answer.Running:
			behind = append(behind, m.rank)
		case m.answer.Call < q.number:
			v.Blame.Absent = append(v.Blame.Absent, m.rank)
			if v.Reason == "" {
				v.Reason = fmt.Sprintf("the last call of rank %d was %d, %s", numbers.of(m.rank), m.answer.Call, m.answer.Last)
			}
		}
	}
	if len(v.Blame.Dead) > 0 {
		v.Blame, v.Reason = RankError{Dead: v.Blame.Dead}, "" // the others have had no time to answer
		return v, true
	}
	allAnswered := len(v.Blame.Silent) == 0
	if v.Blame.blamesNobody() {
		v.Blame.Absent = behind
	}
	if !q.deadline {
		v.Reason = reasonFor(q.symptom.renumbered(numbers))
	}
	// Without a deadline the cause lies with a peer, whose verdict is on its way.
	return v, q.deadline && allAnswered
}
