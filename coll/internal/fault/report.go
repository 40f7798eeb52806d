package fault

import (
	"context"
	"errors"
	"fmt"
)

// Report says why a collective fails, and with it every later one. A rank whose call fails
// gossips a report. That ends the waits of the other ranks, and keeps them from blaming the
// reporter when it then exits.
type Report struct {
	Call     int64
	Blame    Blame
	Reporter int    // the rank that made the report
	Failed   bool   // a call has failed; otherwise the reporter has only lost a connection
	Deadline bool   // the reporter's deadline has passed
	Reason   string // the reporter's error, if it says more than Blame
}

// SetCause records the error of the reporter's context.
func (r *Report) SetCause(err error) {
	r.Deadline = errors.Is(err, context.DeadlineExceeded)
	if !r.Deadline {
		r.Reason = reasonFor(err)
	}
}

// reasonFor returns the text of err, cut to a length that fits a report.
func reasonFor(err error) string {
	const maxLength = 256
	return fmt.Sprintf("%.*s", maxLength, err)
}

// Err returns the report as the error of a call on the given rank.
func (r *Report) Err(rank int) error {
	err := r.Blame.Err()
	if r.Reason != "" {
		err = fmt.Errorf("%w (rank %d: %s)", err, r.Reporter, r.Reason)
	}
	switch {
	case r.Deadline && r.Reporter == rank:
		return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	case r.Deadline:
		return fmt.Errorf("%w on rank %d: %w", context.DeadlineExceeded, r.Reporter, err)
	}
	return err
}
