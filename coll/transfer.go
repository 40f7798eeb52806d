package coll

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// The tags carry no call number: messages from one rank match in order, and no
// call follows one that failed.
const (
	tagJoin ucp.Tag = iota
	tagNotice
	tagRelay
	tagData
	tagEnvelope
	tagLetter
	tagKnock
	tagReply
)

// transfers are the sends and receives that the running call has posted.
type transfers struct {
	sends, recvs []transfer // oldest first
	busy         busyBuffers
}

type transfer struct {
	peer    *member
	request ucp.Request
}

// transferError is only a symptom: the peer may have stopped because of a third rank.
type transferError struct {
	peer *member // nil if the call was waiting for nobody
	err  error
}

func (e *transferError) Error() string {
	if e.peer == nil {
		return e.err.Error()
	}
	return fmt.Sprintf("transfer with rank %d: %v", e.peer.rank, e.err)
}

func (e *transferError) Unwrap() error { return e.err }

var errInterrupted = errors.New("interrupted")

// endpoint returns nil if the call has failed.
func (r *runner) endpoint(m *member) *ucp.Endpoint {
	if !r.ok() {
		return nil
	}
	if e := m.endpoint.Load(); e != nil {
		return e
	}
	ctx, cancel := r.c.hope.within(r.ctx)
	defer cancel()
	e, err := r.c.reach(ctx, m)
	if err != nil {
		r.fail(&transferError{m, err})
	}
	return e
}

// send posts a message, unless b is empty. b is in use until flush.
func (r *runner) send(to int, b ucm.Buffer) {
	if b.Len() > 0 {
		r.postSend(to, tagData, b)
	}
}

// expect posts the receive for a send, which arrive or flush then waits for.
func (r *runner) expect(from int, b ucm.Buffer) {
	if b.Len() > 0 {
		r.postRecv(from, tagData, b)
	}
}

// recv is expect and arrive.
func (r *runner) recv(from int, b ucm.Buffer) {
	r.expect(from, b)
	r.arrive()
}

func (r *runner) postSend(to int, tag ucp.Tag, b ucm.Buffer) {
	m := r.c.members[to]
	if e := r.endpoint(m); e != nil {
		r.sends = append(r.sends, transfer{m, e.PostSend(tag, b)})
	}
}

func (r *runner) postRecv(from int, tag ucp.Tag, b ucm.Buffer) {
	m := r.c.members[from]
	if e := r.endpoint(m); e != nil {
		r.recvs = append(r.recvs, transfer{m, e.PostRecv(tag, ucp.Exact, b)})
	}
}

// arrive waits for the receives, and returns the length of the last.
func (r *runner) arrive() int { return r.awaitBut(&r.recvs, 0) }

// flush waits for all transfers.
func (r *runner) flush() {
	r.awaitBut(&r.recvs, 0)
	r.awaitBut(&r.sends, 0)
}

// awaitBut waits for all but the youngest transfers of a list.
func (r *runner) awaitBut(list *[]transfer, youngest int) (length int) {
	ended := 0
	for ; ended < len(*list)-youngest && r.ok(); ended++ {
		length = r.await((*list)[ended])
	}
	if ended > 0 {
		*list = append((*list)[:0], (*list)[ended:]...)
	}
	return length
}

// await ends t, for better or worse.
func (r *runner) await(t transfer) int {
	c := r.c
	c.mu.Lock()
	c.awaited = t.request
	c.mu.Unlock()
	if c.doomed.Load() {
		t.request.Cancel()
	}
	status, err := t.request.Wait(r.ctx)
	if err != nil {
		r.busy.note(err)
		r.fail(&transferError{t.peer, err})
	}
	r.checkLife()
	return status.Len
}

// abandon stops all that a failed call has under way.
func (r *runner) abandon() {
	if r.local != nil {
		r.local.board.withdraw(r.c.number)
	}
	r.sends, r.recvs = append(r.sends, r.recvs...), nil
	for _, t := range r.sends {
		t.request.Cancel()
	}
}

// awaitAbandoned waits for all transfers at once, so that those which a frozen
// peer holds up take their time only once.
func (r *runner) awaitAbandoned() {
	errs := make([]error, len(r.sends))
	var all sync.WaitGroup
	for i, t := range r.sends {
		all.Go(func() { _, errs[i] = t.request.Wait(context.Background()) })
	}
	all.Wait()
	for _, err := range errs {
		r.busy.note(err)
	}
	r.sends = nil
}
