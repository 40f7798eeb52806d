package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucp"
)

// dialRoot keeps trying, since rank 0 and even the name of its host may not exist yet.
func (j *joiner) dialRoot(ctx context.Context) (*ucp.Endpoint, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		root, err := j.worker.Dial(ctx, j.Root)
		_, unresolved := errors.AsType[*net.DNSError](err)
		if err == nil || ctx.Err() == nil && !unresolved && !errors.Is(err, ucp.ErrPeerLost) {
			return root, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			where := fmt.Sprintf("no answer at %s (%v)", j.Root, err)
			if j.meetsOnHost() {
				where = fmt.Sprintf("job %q has none on this host; across hosts, set WEFT_ROOT and WEFT_TOKEN", j.Job)
			}
			return nil, fmt.Errorf("%w: %w: %s", ctx.Err(), fault.Blame{Absent: []int{0}}.Err(), where)
		}
	}
}

// joinRoot sends this rank's request, and waits for the reply. If ctx ends first it withdraws the
// request, which makes the root reply at once with the ranks that are missing.
func (j *joiner) joinRoot(ctx context.Context, root *ucp.Endpoint) (joinReply, error) {
	graceCtx, cancel := withGracePeriod(ctx)
	defer cancel()
	maxReply := j.Size * tags.MaxJoinRequest
	_ = sendJSON(graceCtx, j.request, root) // if this fails, the receive fails too or gets the reason
	reply, err := recvJSON[joinReply](ctx, root, maxReply)
	if err != nil && ctx.Err() != nil {
		j.request.Withdrawn = &fault.Report{Reporter: j.Rank}
		j.request.Withdrawn.SetCause(ctx.Err())
		_ = sendJSON(graceCtx, j.request, root)
		reply, err = recvJSON[joinReply](graceCtx, root, maxReply)
	}
	switch {
	case err == nil:
		err = reply.err(j.Rank)
	case graceCtx.Err() != nil:
		err = fault.Blame{Silent: []int{0}}.Err()
	default:
		err = fmt.Errorf("%w: %w", fault.Blame{Dead: []int{0}}.Err(), err)
	}
	return reply, fault.WithContextError(ctx, err)
}

// reportDuplicateRoot is for a rank 0 whose address is in use. If another rank 0 listens there,
// this sends it a request, so that both report the conflict.
func (j *joiner) reportDuplicateRoot(ctx context.Context, listenErr error) error {
	dialCtx, cancel := context.WithTimeout(ctx, fault.ReplyTimeout)
	defer cancel()
	other, err := j.worker.Dial(dialCtx, j.Root)
	if err != nil {
		return listenErr
	}
	_, err = j.joinRoot(ctx, other)
	if errors.Is(err, fault.ErrMismatch) {
		return err
	}
	return listenErr
}
