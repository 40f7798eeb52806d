// Package p2p carries out the sends and receives of a Comm. They are not ordered with collectives,
// and any number may run at the same time. Each send is two messages:
//
//	sender  -- header: length and label -->  receiver, which compares them with its own
//	sender  -- data -->                      receiver
//
// If both ends are on GPU streams, the header may carry an offer, and a copy kernel may replace
// the data message. Package shared describes that. With peer kernels, there is no data message either.
package p2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/gpu/proxy"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

type Direction int

const (
	Send Direction = iota
	Recv
)

// Queues keeps the sends to each rank in order, and the receives from each rank.
type Queues struct {
	monitor            *fault.Monitor
	kernels            *shared.Backend
	peer               *peer.Backend
	headerTag, dataTag ucp.Tag
	last               [][2]*order                    // of the latest op, by rank and Direction; Monitor.Mu guards it
	counts             [][2]int64                     // of the ops without a tag, in the same order; Monitor.Mu guards it
	gpuProtocols       []atomic.Pointer[[]ucp.Choice] // by rank; nil until its endpoint has been asked
}

func NewQueues(m *fault.Monitor, kernels *shared.Backend, peerKernels *peer.Backend) *Queues {
	return &Queues{
		monitor: m, kernels: kernels, peer: peerKernels, headerTag: tags.P2PHeader, dataTag: tags.P2PData,
		last: make([][2]*order, m.Size()), counts: make([][2]int64, m.Size()),
		gpuProtocols: make([]atomic.Pointer[[]ucp.Choice], m.Size()),
	}
}

// NewGraphQueues returns the Queues for the host's parts of captured calls. Their ops have no stream, and match only each other.
func NewGraphQueues(m *fault.Monitor) *Queues {
	q := NewQueues(m, nil, nil)
	q.headerTag, q.dataTag = tags.GraphP2PHeader, tags.GraphP2PData
	return q
}

// order is what the next op with the same peer and direction needs to know of an op.
type order struct {
	// posted closes once the op is handed to ucp or to a GPU. The next op waits for that, so ops
	// stay in order however long each takes to connect.
	posted chan struct{}
	// decided closes once the op is enqueued as a kernel, or is known not to be one.
	decided chan struct{}
	// waitsForStream is set if the op is posted only after its stream has reached it. It is
	// valid once decided has closed.
	waitsForStream bool
}

// noPrevious stands for the op before the first.
var noPrevious = &order{posted: op.ClosedChannel, decided: op.ClosedChannel}

// decide sets waitsForStream, and closes decided. It does nothing the second time.
func (o *order) decide(waitsForStream bool) {
	if !op.IsClosed(o.decided) {
		o.waitsForStream = waitsForStream
		close(o.decided)
	}
}

// Op is one send or receive. Its caller sets the options in Call, calls Begin, and then Run or Start.
type Op struct {
	Call op.Call // Call.Send.Whole is the buffer, in either direction

	queues     *Queues
	direction  Direction
	rank       int
	peer       *fault.Peer // nil if there is no such rank
	refusal    error       // why the Comm took no more calls at Begin
	order      *order
	previous   *order
	event      *staged.Event   // nil unless the op is on a stream, and is no peer kernel and not proxied
	proxied    *proxy.Transfer // nil unless the data goes through pinned memory
	kernel     shared.P2P
	peerKernel peer.Transfer
	tagged     *tagging // nil unless the message has a tag
}

func (q *Queues) NewOp(d Direction, b ucm.Buffer, rank int) *Op {
	o := &Op{queues: q, direction: d, rank: rank, order: &order{posted: make(chan struct{}), decided: op.ClosedChannel}}
	o.Call.Count = b.Len()
	o.Call.Send.Whole = b
	if 0 <= rank && rank < q.monitor.Size() {
		o.peer = q.monitor.Peers[rank]
	}
	o.kernel = shared.P2P{Backend: q.kernels, Call: &o.Call, Peer: o.peer, IsRecv: d == Recv, Name: o}
	return o
}

func (o *Op) String() string {
	if o.tagged != nil && o.tagged.oneSided != nil {
		return fmt.Sprintf("%s rank %d, on rank %d", o.tagged.oneSided.name, o.rank, o.queues.monitor.Rank)
	}
	if o.fromAnyRank() {
		return fmt.Sprintf("Recv from any rank, on rank %d", o.queues.monitor.Rank)
	}
	return fmt.Sprintf("%s rank %d, on rank %d", [...]string{Send: "Send to", Recv: "Recv from"}[o.direction], o.rank, o.queues.monitor.Rank)
}

// Output returns the buffer of a receive, and nil for a send.
func (o *Op) Output() *op.Blocks {
	if o.direction == Send {
		return nil
	}
	return &o.Call.Send
}

// Begin gives the op its position in its queue and in its stream. It does not wait.
func (o *Op) Begin() {
	q := o.queues
	m := q.monitor
	if o.Call.Stream.Ordered && !o.IsPeerKernel() && o.proxied == nil {
		q.kernels.BindStream(&o.Call)
		o.event = staged.RecordEvent(m, &o.Call)
		o.kernel.Eligible = o.tagged == nil && o.event.Recorded() && q.kernels.P2PEligible(&o.Call, o.rank)
		if o.kernel.Eligible {
			o.order.decided = make(chan struct{})
		} else {
			o.order.waitsForStream = true
		}
	}
	m.Mu.Lock()
	defer m.Mu.Unlock()
	o.refusal = m.RefusalLocked()
	if o.refusal != nil {
		return
	}
	m.Users.Add(1)
	o.assignNumberLocked()
	if o.peer != nil {
		last := &q.last[o.rank][o.direction]
		o.previous = cmp.Or(*last, noPrevious)
		*last = o.order
		o.peer.P2P[o.direction].Begun.Add(1)
	} else if o.fromAnyRank() {
		o.appendToAllQueuesLocked()
	}
}

// Run carries the op out on the caller's goroutine.
func (o *Op) Run(ctx context.Context) error {
	defer o.order.decide(false)
	return o.run(ctx, true)
}

// Start carries the op out on a new goroutine, which finishes r. It returns once the op is
// enqueued as a kernel, or is known not to be one. For that it may wait for the peer.
func (o *Op) Start(ctx context.Context, r *op.Request) {
	if o.IsPeerKernel() {
		go o.confirm(ctx, r)
		return
	}
	go func() {
		defer r.Cancel(nil) // frees the context
		defer o.order.decide(false)
		o.Call.Stream.Finish(r, o.run(ctx, false))
	}()
	<-o.order.decided
}

func (o *Op) run(ctx context.Context, blocking bool) error {
	if o.refusal != nil {
		return o.refusal
	}
	m := o.queues.monitor
	defer m.Users.Done()
	if o.peer != nil {
		defer o.peer.P2P[o.direction].Ended.Add(1)
	}
	if err := o.check(); err != nil {
		return m.FailOutsideCollective(ctx, err, nil, o.String())
	}
	var busy fault.BusyBuffers
	err := o.transfer(ctx, &busy)
	switch {
	case err == nil && o.kernel.Op != nil:
		return o.awaitKernel(blocking)
	case err == nil:
		return nil
	case o.kernel.Op != nil:
		busy.Collect(o.queues.kernels.Scheduler().Abort(o.kernel.Op))
	}
	return busy.Wrap(m.FailOutsideCollective(ctx, err, o.peer, o.String()))
}

// check detects the buffer's memory type, and checks the arguments.
func (o *Op) check() error {
	switch {
	case o.peer == nil && !o.fromAnyRank():
		return fmt.Errorf("a Comm of size %d has no such rank", o.queues.monitor.Size())
	case o.Call.Has(op.Premultiplied):
		return errors.New("the option Premultiply goes only with a reduction")
	case o.Call.Stream.NeedsGroup:
		return op.ErrBlockingInGroup
	}
	b, err := o.Call.Send.Whole.Resolve()
	o.Call.Send.Whole = b
	if err == nil && o.direction == Recv {
		return b.CheckDisjoint()
	}
	return err
}

// SharesQueue reports whether two ops have the same Comm, rank and direction, and so must keep their order.
func (o *Op) SharesQueue(other *Op) bool {
	return o.queues == other.queues && o.rank == other.rank && o.direction == other.direction
}

// CheckForGraph checks an op that the host is to carry out in each launch of a graph, and returns its other end and direction.
func (o *Op) CheckForGraph() (rank int, _ Direction, _ error) {
	if o.tagged != nil {
		return 0, 0, errors.New("a tagged message, a put or a signal cannot be captured")
	}
	return o.rank, o.direction, o.check()
}

// awaitKernel lets the next op and the caller of Start continue, and waits for the copy kernel.
func (o *Op) awaitKernel(blocking bool) error {
	copied := o.kernel.Watch()
	_, _ = o.event.UnblockStream(nil) // the kernel is on the stream, so the stream must not be blocked
	close(o.order.posted)
	o.order.decide(false)
	if blocking {
		o.queues.kernels.Scheduler().SpinWait(copied, func() {})
	}
	<-copied.Done
	_ = o.event.Await(func() bool { return false }) // this frees the event, which the stream has passed
	return copied.Err
}
