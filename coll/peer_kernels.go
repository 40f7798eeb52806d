package coll

import (
	"cmp"
	"context"
	"slices"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/p2p"
)

// This file launches calls as peer kernels, ahead of the callQueue, which later confirms them. Package peer describes both parts.

// SetUpGPU is a collective that sets up the peer kernels on a CUDA device. Without it, the first Register or
// collective on CUDA memory sets them up, and waits for the other ranks. Sends and receives then use them only in a graph.
//
// After it, a send on a stream and on CUDA memory needs a receive of that kind. No send or receive may be under way
// while it runs. Where the ranks cannot use peer kernels, it only loads the kernels for calls across hosts, and waits for no rank; see [Comm.HasPeerKernels].
func (c *Comm) SetUpGPU(ctx context.Context, device int) error {
	kernels := c.executor.peer
	if !kernels.SuitsLayout() {
		c.executor.multihost.Preload(device)
		return nil
	}
	d, declined := gpu.DeviceAt(device)
	return c.manage(ctx, op.SetUpGPU, 0, nil, func() {
		kernels.SetUp(d, declined, false)
		kernels.TakeTransfers()
	})
}

// HasPeerKernels reports whether SetUpGPU has set up the peer kernels. A Post on a stream then waits for no call of
// another rank, and can be captured in a CUDA graph, if its buffers are CUDA memory.
func (c *Comm) HasPeerKernels() bool { return c.executor.peer.TakesTransfers() }

// launchPeerKernel launches a collective and adds it to the queue. If it returns false, it has done neither.
func (q *callQueue) launchPeerKernel(queued *queuedCall) bool {
	m, e := q.monitor, q.executor
	if !e.peer.Ready() {
		return false
	}
	checked := queued.call
	err := e.check(&checked) // the executor reports an error
	if err != nil || !e.peer.Accepts(&checked) {
		return false
	}
	isOpen := m.AddUser()
	if !isOpen {
		return false
	}
	defer m.Users.Done() // Close waits for this launch, and then for the queue
	nextNumber := q.nextNumber
	if queued.begun {
		nextNumber = func() int64 { return m.CallNumber }
	}
	return e.peer.LaunchCollective(queued.scope.Ctx, &checked, nextNumber, func(l *peer.Launch) {
		queued.call = checked
		queued.call.Launched = true
		queued.launch = l
		m.Mu.Lock()
		defer m.Mu.Unlock()
		q.appendLocked(queued)
	})
}

// launchPosted is launchPeerKernel for a posted call, which the caller adds to the queue if it returns false.
func (q *callQueue) launchPosted(queued *queuedCall) bool {
	launched := q.launchPeerKernel(queued)
	if !launched && !queued.begun && q.executor.peer.Ready() {
		q.executor.peer.ReserveForGraphs(q.nextNumber)
	}
	return launched
}

// nextNumber returns the number that the next collective will get.
func (q *callQueue) nextNumber() int64 {
	m := q.monitor
	m.Mu.Lock()
	defer m.Mu.Unlock()
	number := m.CallNumber + 1 + int64(len(q.waiting))
	if len(q.waiting) > 0 && q.waiting[0].begun { // it has its number already
		number--
	}
	return number
}

// doByPeerKernelLocked makes a blocking call, or else returns false and why the Comm now refuses calls, if
// it does. It releases Mu meanwhile.
func (q *callQueue) doByPeerKernelLocked(ctx context.Context, k *op.Call, opts []CallOption) (made bool, _ error) {
	m := q.monitor
	m.Mu.Unlock()
	queued := q.newQueuedCall(k, nil)
	applyOptions(&queued.call, opts)
	launched := q.launchPeerKernel(queued)
	if !launched {
		m.Mu.Lock()
		return false, m.RefusalLocked()
	}
	defer m.Mu.Lock()
	reportAlgorithm(opts, q.executor.peer.Algorithm())
	return true, Request{queued.request}.Wait(ctx)
}

// confirmLocked runs the host's part of a launched collective. The caller owns the executor. Mu is released meanwhile.
func (q *callQueue) confirmLocked(queued *queuedCall) {
	m, k := q.monitor, &queued.call
	c := peer.Confirmation{Ctx: queued.scope.Ctx, Request: &queued.request.Request}
	if !queued.begun {
		c.Err = m.RefusalLocked()
	}
	if c.Err == nil {
		err := q.runQueuedAndUnlock(queued)
		c.Collective = k.Name()
		c.Number = m.CallNumber
		if err == nil && !queued.launch.Captured() { // the call is recorded as ended only when its kernel has ended
			algorithm := q.executor.peer.Algorithm()
			reportAlgorithm(queued.opts, algorithm)
			c.Timing = q.log.Queue(c.Number, c.Collective, algorithm, k.Longest)
			m.Mu.Lock()
			m.CallRunning = false
			q.recorder.endWith(c.Request, algorithm)
		} else {
			c.Err = q.endAndLock(k, queued.opts, err)
		}
	}
	m.Mu.Unlock()
	defer m.Mu.Lock()
	queued.launch.Confirm(c)
}

// launchPeerKernels launches those of the calls that run as peer kernels, on the caller's goroutine. As in
// NCCL, collectives come before sends and receives. The other collectives of those Comms are enqueued
// in between, so that they keep their positions.
//
// Ranks may list several Comms in different orders. Launches on one stream wait for each other, so all ranks sort
// the Comms in the same way.
//
// It returns the calls that still have to go through the phases of a streamCall: all but the launched collectives.
func launchPeerKernels(calls []streamCall) []streamCall {
	var (
		collectives []*streamCollective
		transfers   []*p2p.Op
	)
	for _, s := range calls {
		switch s := s.(type) {
		case *streamCollective:
			if s.request.peer.Ready() {
				collectives = append(collectives, s)
			}
		case *postedP2P:
			if s.request.peer.Ready() {
				transfers = append(transfers, s.op)
			}
		}
	}
	if collectives == nil && transfers == nil {
		return calls
	}
	slices.SortStableFunc(collectives, func(a, b *streamCollective) int { return cmp.Compare(a.queue.monitor.Hash, b.queue.monitor.Hash) })
	for _, s := range collectives {
		s.inParallel = false
		s.enqueue() // it waits for no peer, since the peer kernels are set up
	}
	p2p.LaunchPeerKernels(transfers)
	return slices.DeleteFunc(slices.Clone(calls), func(s streamCall) bool {
		collective, ok := s.(*streamCollective)
		return ok && collective.launch != nil
	})
}
