package bootstrap

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucp"
)

// joinVersion must rise with any change to what ranks send each other, or share in memory. Ranks
// that differ in it are refused. For that refusal to be understood, the fields Version, Job, Rank,
// Size and Process of joinRequest, and Conflict of joinReply, must keep their encoding.
const joinVersion = 7

type joinRequest struct {
	Version int
	Job     string
	// Launch is the launcher's name for a job that has no other name, if this rank knows one.
	Launch     string `json:",omitempty"`
	Rank, Size int
	Settings   Settings
	Info       PeerInfo
	Process    string    // names the sender in errors
	Survivor   *Survivor `json:",omitempty"` // nil for a rank that calls Join

	Query     bool          `json:",omitempty"` // it only asks for a Status
	Withdrawn *fault.Report `json:",omitempty"`
}

// Survivor describes a rank that comes from an old Comm.
type Survivor struct {
	Rank, Size int  // in that Comm
	Shrinks    int  // how many times the job had shrunk when that Comm was made
	Grows      bool // it has called Grow, and not Replace
}

func (r *joinRequest) replaces() bool { return r.Survivor != nil && !r.Survivor.Grows }
func (r *joinRequest) grows() bool    { return r.Survivor != nil && r.Survivor.Grows }

// hasSameJob lets a Launch match a Job. Under Kubeflow, rank 0 has the launcher's name as its Job,
// because it also listens on this host, while ranks that the user numbers have it as their Launch.
func (r *joinRequest) hasSameJob(other joinRequest) bool {
	if r.Job == "" && other.Job == "" && (r.Launch == "" || other.Launch == "") {
		return true
	}
	return r.jobName() == other.jobName()
}

func (r *joinRequest) jobName() string { return cmp.Or(r.Job, r.Launch) }

func (r *joinRequest) sender() string { return fmt.Sprintf("rank %d (%s)", r.Rank, r.Process) }

// joinReply is the last message to a client, unless it has a Status.
type joinReply struct {
	Status  *joinStatus `json:",omitempty"`
	Elastic bool        `json:",omitempty"`

	// These are set if Join succeeds. Result describes them.
	Infos       []PeerInfo `json:",omitempty"`
	ParentRanks []int      `json:",omitempty"`
	Shrinks     int        `json:",omitempty"`

	Conflict string        `json:",omitempty"`
	OtherJob bool          `json:",omitempty"` // the Conflict is that the root belongs to another job
	Report   *fault.Report `json:",omitempty"` // names the ranks that are missing
	Retry    string        `json:",omitempty"` // why the client has to start again
}

// joinStatus says that the client's request has arrived. The lists are only in the answer to a Query.
type joinStatus struct {
	Process   string // names the root in errors
	Lobby     bool   `json:",omitempty"`
	Missing   []int  `json:",omitempty"`
	Newcomers []int  `json:",omitempty"`
}

// err returns the error of Join on the given rank.
func (r *joinReply) err(rank int) error {
	switch {
	case r.Retry != "":
		return errors.New(r.Retry)
	case r.Conflict != "" && r.Report != nil:
		return fmt.Errorf("%w: %s; %w", fault.ErrMismatch, r.Conflict, r.Report.Err(rank))
	case r.Conflict != "":
		return fmt.Errorf("%w: %s", fault.ErrMismatch, r.Conflict)
	case r.Report != nil:
		return r.Report.Err(rank)
	}
	return nil
}

type joinMessage interface{ joinRequest | joinReply }

// postJSON starts a send to each endpoint, so that one that is stuck delays no other. A send fails
// only if the connection does, which the next receive reports.
func postJSON[M joinMessage](message M, to ...*ucp.Endpoint) []ucp.Request {
	encoded, _ := json.Marshal(message) // no field can fail to encode
	requests := make([]ucp.Request, len(to))
	for i, endpoint := range to {
		requests[i] = endpoint.PostSend(tags.Join, tags.SecretBuffer(encoded))
	}
	return requests
}

// recvJSON waits for a message of at most limit bytes. Once a message has begun to arrive, the end
// of ctx does not lose it.
func recvJSON[M joinMessage](ctx context.Context, from *ucp.Endpoint, limit int) (message M, err error) {
	arrived, err := from.Probe(ctx, tags.Join, ucp.Exact)
	if err != nil {
		return message, err
	}
	return readJSON[M](ctx, arrived, limit)
}

// readJSON receives a message that has arrived.
func readJSON[M joinMessage](ctx context.Context, arrived *ucp.Message, limit int) (message M, err error) {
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
