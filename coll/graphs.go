package coll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/proxy"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/p2p"
)

// This file captures calls in CUDA graphs if the Comm cannot have peer kernels. Package proxy describes how they run.
// multihost.Captured describes the kernels of collectives across hosts.

// graphState is what a Comm keeps for such calls.
//
// The host does not see when a graph is launched, so it cannot put a graph's calls in order with the others. They match
// only with each other: collectives on a Comm of their own, and sends and receives by other tags.
type graphState struct {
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
		return c.refusal()
	}
	defer m.Users.Done()
	giveUp := func() error {
		if m.P2PScope.Ctx.Err() != nil {
			return fault.Interrupted()
		}
		return ctx.Err()
	}
	err := cmp.Or(c.executor.peer.AwaitGraphs(giveUp), c.proxy.Load().AwaitGraphs(giveUp))
	if err != nil && m.Failure() == nil {
		return m.FailOutsideCollective(ctx, err, nil, fmt.Sprintf("a call in a CUDA graph, on rank %d", m.Rank))
	}
	return c.Err()
}

// refusal returns why Monitor.AddUser has refused.
func (c *Comm) refusal() error { return cmp.Or(c.monitor.Err(), fault.ErrSuspended) }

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
		var taken []*postedP2P
		taken, transfers = takeForOneStream(transfers)
		taken[0].comm.captureTransfers(taken)
	}
	return others
}

// takeForOneStream takes the transfers that have the Comm and the stream of the first, unless that would change the order of a queue.
func takeForOneStream(transfers []*postedP2P) (taken, left []*postedP2P) {
	first := transfers[0]
	for _, p := range transfers {
		mustFollow := func(earlier *postedP2P) bool { return p.op.SharesQueue(earlier.op) }
		if p.comm == first.comm && p.op.Call.Stream.Handle == first.op.Call.Stream.Handle && !slices.ContainsFunc(left, mustFollow) {
			taken = append(taken, p)
		} else {
			left = append(left, p)
		}
	}
	return taken, left
}

// isCapturedForHost is also true for a Comm that has failed, so that the graph fills the output.
func isCapturedForHost(s streamCall) bool {
	p := s.parts()
	return (p.comm.capturesForHost() || p.comm.monitor.Failure() != nil) && gpu.IsCapturing(p.call)
}

// captureFunc adds calls to a graph. Its context also ends when the Comm fails.
type captureFunc func(context.Context, *proxy.Proxy) error

// captureWith calls capture for some calls of one stream, and ends their requests.
func (c *Comm) captureWith(ctx context.Context, capture captureFunc, calls ...streamCallParts) {
	err := c.openAndCapture(ctx, calls[0].call, capture)
	for _, p := range calls {
		if err != nil {
			if notFilled := gpu.FillInGraph(p.call); notFilled != nil {
				gpu.WarnNotFilled(c.monitor, notFilled)
			}
		}
		p.request.Finish(err)
	}
}

func (c *Comm) openAndCapture(ctx context.Context, k *op.Call, capture captureFunc) error {
	m := c.monitor
	isOpen := m.AddUser()
	if !isOpen {
		return c.refusal()
	}
	defer m.Users.Done()
	merged, release := m.P2PScope.Merge(ctx)
	defer release()
	r, err := c.proxy.Get(merged, func() (*proxy.Proxy, error) { return proxy.OpenForGraph(merged, m, k) })
	if err == nil {
		err = capture(merged, r)
	}
	if err == nil {
		return nil
	}
	if m.P2PScope.Ctx.Err() != nil {
		err = fault.Interrupted()
	}
	return m.FailOutsideCollective(ctx, err, nil, fmt.Sprintf("capture a call in a CUDA graph, on rank %d", m.Rank))
}

func (c *Comm) captureCollective(s *streamCollective) {
	k := &s.call
	c.captureWith(s.scope.Ctx, func(ctx context.Context, r *proxy.Proxy) error {
		if err := cmp.Or(c.executor.check(k), proxy.CheckMemory(k), r.CheckDefaultStream(k)); err != nil {
			return err
		}
		own, err := c.graphs.collectives.Get(ctx, func() (*Comm, error) { return c.splitForGraphs(ctx, r) })
		if err != nil {
			return err
		}
		reportAlgorithm(s.opts, proxy.Algorithm)
		run := func(ctx context.Context, calls []*op.Call) error { return own.queue.do(ctx, calls[0], nil) }
		batch := proxy.Batch{Queue: proxy.QueueID{Rank: proxy.Collectives}, Calls: []*op.Call{k}, Runner: run}
		kernels, err := own.executor.multihost.NewCaptured(k)
		if err != nil {
			return err
		}
		if kernels != nil {
			reportAlgorithm(s.opts, kernels.Algorithm())
			batch.EnqueueKernels = kernels.Enqueue
			batch.Runner = func(ctx context.Context, calls []*op.Call) error {
				return kernels.Replay(func() error { return run(ctx, calls) })
			}
		}
		return r.Capture(k.Stream.Handle, batch)
	}, s.parts())
}

// splitForGraphs returns the Comm for captured collectives. If it is on several hosts, it has its own kernels across them.
func (c *Comm) splitForGraphs(ctx context.Context, p *proxy.Proxy) (*Comm, error) {
	own, err := c.Split(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	err = own.manage(ctx, op.SetUpGPU, 0, nil, func() {
		if kernels := own.executor.multihost; kernels.Enabled() {
			d, declined := gpu.DeviceAt(p.Ordinal)
			kernels.SetUp(d, cmp.Or(declined, p.AwaitSafeLoad()))
		}
	})
	if err != nil {
		return nil, errors.Join(err, own.Close())
	}
	return own, nil
}

// captureTransfers takes sends and receives of one stream.
func (c *Comm) captureTransfers(transfers []*postedP2P) {
	var calls []streamCallParts
	for _, p := range transfers {
		calls = append(calls, p.parts())
	}
	first := &transfers[0].op.Call
	c.captureWith(transfers[0].ctx, func(_ context.Context, r *proxy.Proxy) error {
		var batches []proxy.Batch
		for _, p := range transfers {
			rank, direction, err := p.op.CheckForGraph()
			if err := cmp.Or(err, proxy.CheckMemory(&p.op.Call), r.CheckDefaultStream(&p.op.Call)); err != nil {
				return fmt.Errorf("%s: %w", p.op, err)
			}
			queue := p.op.ProxyQueue()
			i := slices.IndexFunc(batches, func(b proxy.Batch) bool { return b.Queue == queue })
			if i < 0 {
				i = len(batches)
				batches = append(batches, proxy.Batch{Queue: queue, Runner: c.transferRunner(rank, direction)})
			}
			batches[i].Calls = append(batches[i].Calls, &p.op.Call)
		}
		return r.Capture(first.Stream.Handle, batches...)
	}, calls...)
}

func (c *Comm) transferRunner(rank int, direction p2p.Direction) proxy.Runner {
	return func(ctx context.Context, calls []*op.Call) error {
		requests := make([]Request, len(calls))
		for i, k := range calls {
			o := c.graphs.transfers.NewOp(direction, k.Send.Whole, rank)
			o.Call = *k
			requests[i] = c.newPostedP2P(o).start()
		}
		return WaitAll(context.WithoutCancel(ctx), requests...) // they end by themselves when the Comm fails, with the cause
	}
}

// closeProxy follows Monitor.StopCalls.
func (c *Comm) closeProxy() error {
	var err error
	if own := c.graphs.collectives.Load(); own != nil {
		err = own.Close()
	}
	return cmp.Or(c.proxy.Load().Close(), err)
}
