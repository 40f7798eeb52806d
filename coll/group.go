package coll

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
)

// Group collects posted calls, of any Comms and streams, that must not wait for one
// another. The zero Group is empty. It is for one goroutine at a time.
type Group struct{ calls []streamCall }

// OnStream is [OnStream] for a Post form, which then only adds its call to g. The call
// is made by Start, and its Request cannot end before.
func (g *Group) OnStream(s uintptr) CallOption {
	return CallOption{onStream: true, stream: s, group: g}
}

// Start makes the group's calls, and returns when each is enqueued on its stream, or has failed.
// The collectives of one Comm keep their order, and all other calls run in parallel. If ctx ends
// before that, the calls fail as in [Request.Wait]. Start returns the first error of the calls
// that have failed so far. g is then empty.
func (g *Group) Start(ctx context.Context) (err error) {
	calls := g.calls
	g.calls = nil
	if len(calls) == 0 {
		return nil
	}
	if ctx.Done() != nil {
		stop := context.AfterFunc(ctx, func() {
			for _, s := range calls {
				Request{s.parts().request}.cancel(ctx.Err())
			}
		})
		defer stop()
	}
	if rest := launchPeerKernels(captureForHost(calls)); len(rest) > 0 {
		enqueueTogether(rest)
	}
	for _, s := range calls {
		if r := s.parts().request; (Request{r}).Test() {
			err = cmp.Or(err, r.Err)
		}
	}
	return err
}

// enqueueTogether takes the calls through the phases of a streamCall.
func enqueueTogether(calls []streamCall) {
	users := postToProxies(calls)
	defer users.release()
	sequences := sequencesOf(calls)
	for _, s := range calls {
		// To another goroutine, the per-thread stream is a different stream. So the event is
		// recorded here, and the host carries the call out.
		if p := s.parts(); len(sequences) > 1 && p.call.Stream.Handle == accel.PerThreadStream && !p.call.Has(op.OnPeerKernel) {
			staged.RecordEvent(p.comm.monitor, p.call)
		}
		if collective, ok := s.(*streamCollective); ok {
			collective.inParallel = len(sequences) > 1
		}
		s.begin()
	}
	enqueueInParallel(sequences)
	launchPeerKernels(slices.DeleteFunc(slices.Clone(calls), func(s streamCall) bool { return s.parts().queue == nil }))
	byBlockingOrder := func(a, b streamCall) int { return cmp.Compare(blockingOrder(a), blockingOrder(b)) }
	if !slices.IsSortedFunc(calls, byBlockingOrder) {
		calls = slices.SortedStableFunc(slices.Values(calls), byBlockingOrder)
	}
	for _, s := range calls {
		s.parts().blockStream()
	}
}

// blockingOrder puts the calls first whose data the host copies, since those copies may be unable to pass another call's wait.
func blockingOrder(s streamCall) int {
	switch transfer, isTransfer := s.(*postedP2P); {
	case !isTransfer:
		return 2
	case transfer.op.IsProxied():
		return 1
	}
	return 0
}

// callSequence is a list of calls that are enqueued one after another.
type callSequence []streamCall

func (calls callSequence) enqueue() {
	for _, s := range calls {
		s.enqueue()
	}
}

// sequencesOf makes one sequence of the collectives of each Comm, and one of each send or receive.
func sequencesOf(calls []streamCall) (sequences []callSequence) {
	if len(calls) == 1 {
		return []callSequence{calls}
	}
	index := map[*callQueue]int{}
	for _, s := range calls {
		queue := s.parts().queue
		i, known := index[queue]
		if !known || queue == nil {
			i = len(sequences)
			index[queue] = i
			sequences = append(sequences, nil)
		}
		sequences[i] = append(sequences[i], s)
	}
	return sequences
}

// enqueueInParallel runs the first sequence on the caller's goroutine.
func enqueueInParallel(sequences []callSequence) {
	if len(sequences) > 1 {
		var others sync.WaitGroup
		for _, sequence := range sequences[1:] {
			others.Go(sequence.enqueue)
		}
		defer others.Wait()
	}
	sequences[0].enqueue()
}
