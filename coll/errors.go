package coll

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weft/weft/internal/diag/ranklist"
	"github.com/weft/weft/ucp"
)

// ErrMismatch means that ranks made different calls, or made conflicting claims
// in Join.
var ErrMismatch = errors.New("ranks disagree")

// ErrExcluded means that the other ranks shrink without this one. It should close its Comm.
var ErrExcluded = errors.New("this rank is excluded")

// ErrMinority means that Shrink has found too few ranks to go on. The others may be dead,
// or may go on without this rank. Shrink can be tried again.
var ErrMinority = errors.New("no majority")

var (
	errClosed          = fmt.Errorf("communicator %w", ucp.ErrClosed)
	errBlockingInGroup = errors.New("a Group takes only the Post forms of calls")
	errOverlap         = errors.New("another call is running on this Comm: " +
		"collectives match in call order, so make them one at a time, post them, or Split a Comm for each goroutine")
)

// RankError names the ranks that kept a call from ending, in ascending order.
// After a deadline that all ranks were merely too slow for, it names none.
type RankError struct {
	// Dead ranks have exited, lost their connection, or closed their Comm.
	Dead []int
	// Silent ranks do not answer: they are stopped, or cut off.
	Silent []int
	// Absent ranks have not made the call, or gave it up.
	Absent []int
}

func (e *RankError) Error() string {
	var parts []string
	for _, group := range []struct {
		ranks []int
		state string
	}{{e.Dead, "dead"}, {e.Silent, "silent"}, {e.Absent, "absent"}} {
		switch len(group.ranks) {
		case 0:
		case 1:
			parts = append(parts, fmt.Sprintf("rank %d is %s", group.ranks[0], group.state))
		default:
			parts = append(parts, fmt.Sprintf("ranks %s are %s", ranklist.Fold(group.ranks), group.state))
		}
	}
	if len(parts) == 0 {
		return "every rank has made the call and answers"
	}
	return strings.Join(parts, ", ")
}

// Is reports a dead rank as [ucp.ErrPeerLost], and makes every RankError match an empty one.
func (e *RankError) Is(target error) bool {
	if other, ok := target.(*RankError); ok {
		return other != nil && other.blamesNobody()
	}
	return target == ucp.ErrPeerLost && len(e.Dead) > 0
}

func (e *RankError) blamesNobody() bool { return len(e.Dead)+len(e.Silent)+len(e.Absent) == 0 }

// whyEnded is ctx.Err, but knows of a deadline that was passed on as a cause.
func whyEnded(ctx context.Context) error {
	err := ctx.Err()
	if err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// withContextError makes sure that a failure after the end of ctx says so.
func withContextError(ctx context.Context, err error) error {
	why := whyEnded(ctx)
	if err == nil || why == nil || errors.Is(err, why) {
		return err
	}
	return fmt.Errorf("%w: %w", why, err)
}

// withDetail accepts a nil detail.
func withDetail(err, detail error) error {
	if detail == nil {
		return err
	}
	return fmt.Errorf("%w; %w", err, detail)
}

// busyBuffers lists the buffers that frozen peers can still write.
type busyBuffers []*ucp.BusyError

func (b *busyBuffers) note(err error) {
	if busy, ok := errors.AsType[*ucp.BusyError](err); ok {
		*b = append(*b, busy)
	}
}

// addTo puts before err a BusyError that is released when all of these are.
func (b busyBuffers) addTo(err error) error {
	if len(b) == 0 {
		return err
	}
	released := make(chan struct{})
	go func() {
		for _, busy := range b {
			<-busy.Released
		}
		close(released)
	}()
	return fmt.Errorf("%w; %w", &ucp.BusyError{Released: released}, err)
}
