package bootstrap

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucp"
)

// listener accepts the connections of the other ranks.
type listener interface {
	Accept(context.Context) (*ucp.Endpoint, error)
	Close() error
}

// serve is rank 0's part of the protocol. It collects the requests, and sends all clients one reply.
func (j *joiner) serve(ctx context.Context, l listener) (joinReply, error) {
	r := rootState{own: j.request, admitted: make([]*joinRequest, j.Size), events: make(chan clientEvent)}
	r.admitted[0] = &j.request
	acceptCtx, stopAccepting := context.WithCancel(context.WithoutCancel(ctx))
	var acceptors sync.WaitGroup
	acceptors.Go(func() {
		for {
			endpoint, err := l.Accept(acceptCtx)
			if err != nil {
				return
			}
			acceptors.Go(func() { r.serveClient(acceptCtx, endpoint) })
		}
	})
	reply := r.collect(ctx)
	stopAccepting()
	acceptors.Wait()
	// The listener closes before any rank gets a reply, so that a rank's next Join cannot reach it.
	if err := l.Close(); err != nil {
		return joinReply{}, err
	}

	failure := reply.err(0)
	if failure == nil {
		for _, request := range r.admitted {
			reply.Infos = append(reply.Infos, request.Info)
		}
	}
	graceCtx, cancel := withGracePeriod(ctx)
	defer cancel()
	_ = sendJSON(graceCtx, reply, r.clients...) // a rank that has gone is blamed when the Comm is set up
	return reply, fault.WithContextError(ctx, failure)
}

// rootState is rank 0's record of the requests so far.
type rootState struct {
	own       joinRequest
	events    chan clientEvent
	admitted  []*joinRequest  // by rank; nil for a rank that is missing
	clients   []*ucp.Endpoint // all that get the reply, including those with a conflict
	conflicts []string
}

// clientEvent says that a client has sent its request, or that it has left.
type clientEvent struct {
	request  joinRequest
	endpoint *ucp.Endpoint
	left     *fault.Report // nil unless the client has withdrawn or died
}

// serveClient reads one client's messages until ctx ends. A client of another job is refused, and
// does not affect this one.
func (r *rootState) serveClient(ctx context.Context, endpoint *ucp.Endpoint) {
	request, err := recvJSON[joinRequest](ctx, endpoint, tags.MaxJoinRequest)
	if err != nil {
		_ = endpoint.Abort()
		return
	}
	if !request.hasSameJob(r.own) {
		conflict := fmt.Sprintf("the root belongs to job %q, not %q", cmp.Or(r.own.Job, r.own.Launch), cmp.Or(request.Job, request.Launch))
		_ = sendJSON(ctx, joinReply{Conflict: conflict}, endpoint)
		_ = endpoint.Shutdown(ctx)
		return
	}
	sendEvent := func(left *fault.Report) {
		select {
		case r.events <- clientEvent{request, endpoint, left}:
		case <-ctx.Done():
		}
	}
	sendEvent(nil)
	second, err := recvJSON[joinRequest](ctx, endpoint, tags.MaxJoinRequest)
	if err == nil && second.Withdrawn != nil {
		sendEvent(second.Withdrawn)
	} else {
		sendEvent(&fault.Report{Blame: fault.Blame{Dead: []int{request.Rank}}})
	}
}

// collect waits until there are as many requests as ranks, or until Join is sure to fail. After a
// conflict it waits a little longer, so that ranks which are just starting get the error too.
// The reply that it returns has no Infos yet.
func (r *rootState) collect(ctx context.Context) joinReply {
	var (
		report        fault.Report
		afterConflict <-chan time.Time
	)
	for waiting := true; waiting && len(r.clients)+1 < r.own.Size; {
		select {
		case event := <-r.events:
			if event.left != nil {
				report = *event.left
				waiting = false
				break
			}
			r.clients = append(r.clients, event.endpoint)
			admitted := r.admit(&event.request)
			if !admitted && afterConflict == nil {
				afterConflict = time.After(fault.ReplyTimeout)
			}
		case <-afterConflict:
			waiting = false
		case <-ctx.Done():
			report.SetCause(ctx.Err())
			waiting = false
		}
	}
	for rank, request := range r.admitted {
		if request == nil {
			report.Blame.Absent = append(report.Blame.Absent, rank)
		}
	}
	reply := joinReply{Conflict: strings.Join(r.conflicts, "; ")}
	if !report.Blame.IsEmpty() {
		reply.Report = &report
	}
	return reply
}

// admit gives a client the rank that it asks for, or records a conflict and returns false.
func (r *rootState) admit(request *joinRequest) bool {
	client := fmt.Sprintf("rank %d (%s)", request.Rank, request.Process)
	var conflict string
	switch {
	case request.Version != r.own.Version:
		conflict = client + " was built with another version of Weft than rank 0: all ranks of a job must run the same release"
	case request.Size != r.own.Size || request.Rank < 0 || request.Rank >= request.Size:
		conflict = fmt.Sprintf("%s has size %d, but rank 0 has size %d", client, request.Size, r.own.Size)
	case !request.Settings.compatibleWith(r.own.Settings):
		conflict = fmt.Sprintf("%s has %s, but rank 0 has %s", client, request.Settings, r.own.Settings)
	case r.admitted[request.Rank] != nil:
		conflict = fmt.Sprintf("rank %d is claimed twice, by %s and by %s", request.Rank, r.admitted[request.Rank].Process, request.Process)
	default:
		r.admitted[request.Rank] = request
		return true
	}
	const maxListed = 8
	if len(r.conflicts) < maxListed {
		r.conflicts = append(r.conflicts, conflict)
	}
	return false
}
