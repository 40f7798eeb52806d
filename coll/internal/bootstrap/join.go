package bootstrap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucp"
)

// The ranks exchange their PeerInfo through rank 0, the root. The messages are JSON, with tags.Join:
//
//	rank i                                     rank 0
//	connects to the root's address or ID
//	         -- joinRequest -->                waits for the requests of all ranks
//	         -- joinRequest, Withdrawn -->     only if rank i's context ends first
//	         <-- joinReply --                  all PeerInfos, or why Join fails
//
// This uses a temporary worker on each rank, so that a client which turns out not to belong to the
// job never reaches the worker of the Comm.

// joinVersion must rise with any change to what ranks send each other, or share in memory. Ranks
// that differ in it are refused. For that refusal to be understood, the fields Version, Job, Rank,
// Size and Process of joinRequest, and Conflict of joinReply, must keep their encoding.
const joinVersion = 4

type joinRequest struct {
	Version int
	Job     string
	// Launch is the launcher's name for a job that has no other name, if this rank knows one.
	Launch     string `json:",omitempty"`
	Rank, Size int
	Settings   Settings
	Info       PeerInfo
	Process    string        // names the sender in errors
	Withdrawn  *fault.Report `json:",omitempty"`
}

func (r *joinRequest) hasSameJob(other joinRequest) bool {
	return r.Job == other.Job && (r.Launch == other.Launch || r.Launch == "" || other.Launch == "")
}

type joinReply struct {
	Infos    []PeerInfo    // by rank, if Join succeeds
	Conflict string        `json:",omitempty"`
	Report   *fault.Report `json:",omitempty"` // names the ranks that are missing
}

// err returns the error of Join on the given rank.
func (r *joinReply) err(rank int) error {
	switch {
	case r.Conflict != "" && r.Report != nil:
		return fmt.Errorf("%w: %s; %w", fault.ErrMismatch, r.Conflict, r.Report.Err(rank))
	case r.Conflict != "":
		return fmt.Errorf("%w: %s", fault.ErrMismatch, r.Conflict)
	case r.Report != nil:
		return r.Report.Err(rank)
	}
	return nil
}

// joiner is one rank's state in that protocol.
type joiner struct {
	*Config
	request joinRequest
	worker  *ucp.Worker // the temporary one
}

// ExchangeInfo sends this rank's PeerInfo, and returns that of all ranks.
func (c *Config) ExchangeInfo(ctx context.Context, own PeerInfo) ([]PeerInfo, error) {
	if c.Size == 1 && c.Options.ID == nil {
		return []PeerInfo{own}, nil
	}
	hostname, _ := os.Hostname() // it appears only in errors
	j := joiner{Config: c, request: joinRequest{
		Version: joinVersion, Job: c.Job, Launch: c.launch, Rank: c.Rank, Size: c.Size, Settings: c.Settings,
		Info: own, Process: fmt.Sprintf("pid %d on %s", os.Getpid(), hostname),
	}}
	join := j.joinAtAddress
	if c.Options.ID != nil {
		join = j.joinByID
	}
	reply, err := join(ctx)
	if err == nil && (len(reply.Infos) != c.Size || reply.Infos[c.Rank] != own) {
		err = errors.New("rank 0 sent a malformed answer")
	}
	return reply.Infos, err
}

// joinAtAddress joins at Identity.Root.
func (j *joiner) joinAtAddress(ctx context.Context) (_ joinReply, err error) {
	opts := j.Options.Worker
	if j.meetsOnHost() { // a Unix socket leads only to shared memory, whatever the Comm will use
		opts = append(slices.Clip(opts), ucp.WithTransports("shm"))
	}
	if j.worker, err = ucp.NewWorker(opts...); err != nil {
		return joinReply{}, err
	}
	defer j.worker.Close() // this delivers the replies, and has nothing else to lose

	if j.Rank > 0 {
		root, err := j.dialRoot(ctx)
		if err != nil {
			return joinReply{}, err
		}
		return j.joinRoot(ctx, root)
	}
	l, err := j.worker.Listen(j.listenAddress())
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return joinReply{}, j.reportDuplicateRoot(ctx, err)
	case err != nil:
		return joinReply{}, err
	}
	return j.serve(ctx, l)
}

type joinMessage interface{ joinRequest | joinReply }

// sendJSON sends to all endpoints at once, so that one that is stuck delays no other.
func sendJSON[M joinMessage](ctx context.Context, message M, to ...*ucp.Endpoint) error {
	encoded, err := json.Marshal(message)
	if err != nil {
		return err
	}
	requests := make([]ucp.Request, len(to))
	for i, endpoint := range to {
		requests[i] = endpoint.PostSend(tags.Join, tags.SecretBuffer(encoded))
	}
	errs := make([]error, len(to))
	for i, request := range requests {
		_, errs[i] = request.Wait(ctx)
	}
	return errors.Join(errs...)
}

// recvJSON waits for a message of at most limit bytes. Once a message has begun to arrive, the end
// of ctx does not lose it.
func recvJSON[M joinMessage](ctx context.Context, from *ucp.Endpoint, limit int) (message M, err error) {
	arrived, err := from.Probe(ctx, tags.Join, ucp.Exact)
	if err != nil {
		return message, err
	}
	if n := arrived.Len(); n > limit {
		arrived.Drop()
		return message, fmt.Errorf("a control message has %d bytes, more than %d", n, limit)
	}
	ctx, cancel := withGracePeriod(ctx)
	defer cancel()
	encoded := make([]byte, arrived.Len())
	if _, err := arrived.Recv(ctx, tags.SecretBuffer(encoded)); err != nil {
		return message, err
	}
	err = json.Unmarshal(encoded, &message)
	return message, err
}

// withGracePeriod returns a context that ends fault.ReplyTimeout after ctx does.
func withGracePeriod(ctx context.Context) (context.Context, context.CancelFunc) {
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(fault.ReplyTimeout, cancel) })
	return extended, func() {
		stop()
		cancel()
	}
}
