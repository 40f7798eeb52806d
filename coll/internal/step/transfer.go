package step

import (
	"context"
	"slices"
	"sync"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// transfer is a send or receive that the running call has posted.
type transfer struct {
	peer    *fault.Peer
	request ucp.Request
}

// transferQueue has the sends or the receives that have not been waited for, oldest first.
type transferQueue struct {
	pending []transfer
	posted  int // since the Comm began
}

func (q *transferQueue) add(t transfer) {
	q.pending = append(q.pending, t)
	q.posted++
}

// Endpoint returns the endpoint of a peer, and connects if needed. It returns nil if the call has failed.
func (r *Runner) Endpoint(p *fault.Peer) *ucp.Endpoint {
	if !r.OK() {
		return nil
	}
	if e := p.Endpoint(); e != nil {
		return e
	}
	ctx, cancel := r.Monitor.CollScope.Merge(r.Ctx)
	defer cancel()
	e, err := r.Monitor.Connect(ctx, p)
	if err != nil {
		r.Fail(p.WaitError(err))
	}
	return e
}

// PostSend sends b to a rank, unless b is empty. b is in use until WaitSends or Flush.
func (r *Runner) PostSend(to int, b ucm.Buffer) {
	if b.Len() > 0 {
		r.postSend(to, tags.Data, b)
	}
}

// PostRecv starts to receive b from a rank, unless b is empty. WaitRecvs or Flush must follow.
func (r *Runner) PostRecv(from int, b ucm.Buffer) {
	if b.Len() > 0 {
		r.postRecv(from, tags.Data, b)
	}
}

// Recv is PostRecv, followed by a wait for all receives.
func (r *Runner) Recv(from int, b ucm.Buffer) {
	r.PostRecv(from, b)
	r.WaitRecvs(0)
}

func (r *Runner) postSend(to int, tag ucp.Tag, b ucm.Buffer) {
	p := r.Monitor.Peers[to]
	e := r.Endpoint(p)
	if e != nil {
		r.sends.add(transfer{p, e.PostSend(tag, b)})
		r.BytesSent[to] += b.Len()
	}
}

func (r *Runner) postRecv(from int, tag ucp.Tag, b ucm.Buffer) {
	p := r.Monitor.Peers[from]
	e := r.Endpoint(p)
	if e != nil {
		r.recvs.add(transfer{p, e.PostRecv(tag, ucp.Exact, b)})
	}
}

// WaitRecvs waits until at most inFlight receives remain. It returns the length of the last one that ended.
func (r *Runner) WaitRecvs(inFlight int) int { return r.waitOldest(&r.recvs.pending, inFlight) }

// WaitSends waits until at most inFlight sends remain.
func (r *Runner) WaitSends(inFlight int) { r.waitOldest(&r.sends.pending, inFlight) }

// Mark stands for all transfers that were posted up to some point.
type Mark struct{ Sends, Recvs int }

// Mark returns the mark of the transfers that have been posted so far.
func (r *Runner) Mark() Mark { return Mark{r.sends.posted, r.recvs.posted} }

// WaitFor waits for the transfers of m, but not for later ones.
func (r *Runner) WaitFor(m Mark) {
	r.WaitRecvs(r.recvs.posted - m.Recvs)
	r.WaitSends(r.sends.posted - m.Sends)
}

// Flush waits for all sends and receives.
func (r *Runner) Flush() {
	r.WaitRecvs(0)
	r.WaitSends(0)
}

func (r *Runner) waitOldest(list *[]transfer, inFlight int) (lastLength int) {
	ended := 0
	for ; ended < len(*list)-inFlight && r.OK(); ended++ {
		t := (*list)[ended]
		ucphook.ExpectMessage(r.Monitor.Worker)
		status, err := r.Monitor.Await(r.Ctx, t.request)
		if err != nil {
			r.Busy.Collect(err)
			r.Fail(t.peer.WaitError(err))
		}
		r.CheckAborted()
		lastLength = status.Len
	}
	if ended > 0 {
		*list = append((*list)[:0], (*list)[ended:]...)
	}
	return lastLength
}

// Abort cleans up after a call that has failed with err, tells the other ranks, and returns the
// diagnosed error. Buffers that a stopped peer can still write are added to Busy.
func (r *Runner) Abort(err error) error {
	m := r.Monitor
	if r.Local != nil {
		r.Local.Shm.MarkFailed(m.CallNumber)
	}
	pending := slices.Concat(r.sends.pending, r.recvs.pending)
	r.sends.pending, r.recvs.pending = nil, nil
	for _, t := range pending {
		t.request.Cancel()
	}
	err = fault.WithDetail(m.Diagnose(r.Ctx, err, m.CallNumber, nil), r.Detail)

	// A transfer with a stopped peer takes a while to give up, so wait for all in parallel.
	results := make([]error, len(pending))
	var all sync.WaitGroup
	for i, t := range pending {
		all.Go(func() { _, results[i] = t.request.Wait(context.Background()) })
	}
	all.Wait()
	for _, result := range results {
		r.Busy.Collect(result)
	}
	return err
}
