package coll

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/replay"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/p2p"
)

// This file captures calls in CUDA graphs if the Comm cannot have peer kernels. Package replay describes how they run.

// graphState is what a Comm keeps for such calls.
//
// The host does not see when a graph is launched, so it cannot put a graph's calls in order with the others. They match
// only with each other: collectives on a Comm of their own, and sends and receives by other tags.
type graphState struct {
	replayer    gpu.Lazy[replay.Replayer]
	collectives gpu.Lazy[Comm]
	transfers   *p2p.Queues
}

// CanCapture reports whether a Post on CUDA memory can be captured in a CUDA graph.
func (c *Comm) CanCapture() bool { return c.executor.peer.Ready() || c.capturesForHost() }

// capturesForHost is false for ranks of one process, whose waiting streams could share a hardware queue.
func (c *Comm) capturesForHost() bool {
	return !c.executor.peer.Enabled() && !c.hasRanksInOneProcess
}

// WaitForGraphs waits until the Comm's calls have ended in all launches of CUDA graphs so far. It returns the Comm's
// error. If ctx ends first, those calls fail, and so does the Comm. Close does not wait for graphs.
func (c *Comm) WaitForGraphs(ctx context.Context) error {
	m := c.monitor
	isOpen := m.AddUser()
	if !isOpen {
		return m.Err()
	}
	defer m.Users.Done()
	giveUp := func() error { return cmp.Or(m.P2PScope.Ctx.Err(), ctx.Err()) }
	err := cmp.Or(c.executor.peer.AwaitGraphs(giveUp), c.graphs.replayer.Load().AwaitIdle(giveUp))
	if err != nil && m.Failure() == nil {
		return m.FailOutsideCollective(ctx, err, nil, fmt.Sprintf("a call in a CUDA graph, on rank %d", m.Rank))
	}
	return c.Err()
}

// captureForHost captures those of the calls that need the host, and returns the others. As with peer kernels,
// collectives come first, and all ranks sort the Comms in the same way.
func captureForHost(calls []streamCall) (others []streamCall) {
	if !slices.ContainsFunc(calls, isCapturedForHost) {
		return calls
	}
	var transfers []*postedP2P
	sorted := slices.Clone(calls)
	slices.SortStableFunc(sorted, func(a, b streamCall) int { return cmp.Compare(a.parts().comm.Hash(), b.parts().comm.Hash()) })
	for _, s := range sorted {
		switch transfer, isTransfer := s.(*postedP2P); {
		case !isCapturedForHost(s):
			others = append(others, s)
		case isTransfer:
			transfers = append(transfers, transfer)
		default:
			s.parts().comm.captureCollective(s.(*streamCollective))
		}
	}
	for len(transfers) > 0 {
		first := transfers[0]
		isApart := func(p *postedP2P) bool {
			return p.comm != first.comm || p.op.Call.Stream.Handle != first.op.Call.Stream.Handle
		}
		first.comm.captureTransfers(slices.DeleteFunc(slices.Clone(transfers), isApart))
		transfers = slices.DeleteFunc(transfers, func(p *postedP2P) bool { return !isApart(p) })
	}
	return others
}

func isCapturedForHost(s streamCall) bool {
	p := s.parts()
	return p.comm.capturesForHost() && gpu.IsCapturing(p.call)
}

// captureWith opens the Replayer, calls capture, and ends the requests.
func (c *Comm) captureWith(ctx context.Context, k *op.Call, capture func(*replay.Replayer) error, requests ...*request) {
	m := c.monitor
	isOpen := m.AddUser()
	err := cmp.Or(m.Err(), fault.ErrClosed)
	if isOpen {
		defer m.Users.Done()
		var r *replay.Replayer
		r, err = c.graphs.replayer.Get(ctx, func() (*replay.Replayer, error) { return replay.Open(m, k) })
		if err == nil {
			err = capture(r)
		}
		if err != nil {
			err = m.FailOutsideCollective(ctx, err, nil, fmt.Sprintf("capture a call in a CUDA graph, on rank %d", m.Rank))
		}
	}
	for _, r := range requests {
		r.Finish(err)
	}
}

func (c *Comm) captureCollective(s *streamCollective) {
	ctx, k := s.scope.Ctx, &s.call
	c.captureWith(ctx, k, func(r *replay.Replayer) error {
		if err := cmp.Or(c.executor.check(k), replay.CheckMemory(k), r.CheckDefaultStream(k)); err != nil {
			return err
		}
		own, err := c.graphs.collectives.Get(ctx, func() (*Comm, error) { return c.Split(ctx, 0, 0) })
		if err != nil {
			return err
		}
		reportAlgorithm(s.opts, replay.Algorithm)
		run := func(ctx context.Context, calls []*op.Call) error { return own.queue.do(ctx, calls[0], nil) }
		return r.Capture(k.Stream.Handle, replay.Batch{Lane: replay.LaneID{Rank: replay.Collectives}, Calls: []*op.Call{k}, Runner: run})
	}, s.request)
}

// captureTransfers takes sends and receives of one stream.
func (c *Comm) captureTransfers(transfers []*postedP2P) {
	var requests []*request
	for _, p := range transfers {
		requests = append(requests, p.request)
	}
	first := &transfers[0].op.Call
	c.captureWith(transfers[0].ctx, first, func(r *replay.Replayer) error {
		var batches []replay.Batch
		for _, p := range transfers {
			rank, direction, err := p.op.CheckForGraph()
			if err := cmp.Or(err, replay.CheckMemory(&p.op.Call), r.CheckDefaultStream(&p.op.Call)); err != nil {
				return fmt.Errorf("%s: %w", p.op, err)
			}
			lane := replay.LaneID{Rank: rank, IsRecv: direction == p2p.Recv}
			i := slices.IndexFunc(batches, func(b replay.Batch) bool { return b.Lane == lane })
			if i < 0 {
				i = len(batches)
				batches = append(batches, replay.Batch{Lane: lane, Runner: c.transferRunner(rank, direction)})
			}
			batches[i].Calls = append(batches[i].Calls, &p.op.Call)
		}
		return r.Capture(first.Stream.Handle, batches...)
	}, requests...)
}

func (c *Comm) transferRunner(rank int, direction p2p.Direction) replay.Runner {
	return func(ctx context.Context, calls []*op.Call) error {
		requests := make([]Request, len(calls))
		for i, k := range calls {
			o := c.graphs.transfers.NewOp(direction, k.Send.Whole, rank)
			o.Call = *k
			requests[i] = c.newPostedP2P(o).start()
		}
		return WaitAll(ctx, requests...)
	}
}

// closeGraphs follows Monitor.StopCalls.
func (c *Comm) closeGraphs() error {
	var err error
	if own := c.graphs.collectives.Load(); own != nil {
		err = own.Close()
	}
	return cmp.Or(c.graphs.replayer.Load().Close(), err)
}
