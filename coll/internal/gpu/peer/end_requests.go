package peer

import (
	"sync/atomic"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/gpustream"
)

// requestEnder ends the requests of a rank that has aborted, since no server will. A request shows that its stream has
// reached the call and is blocked there. So a fill comes after the stream's earlier work, and before its later work.
type requestEnder struct {
	*resources
	isFilled   [accel.PeerReceives]bool // by queue: the output of the current request is filled
	holds      [accel.PeerReceives]bool // by queue: that request waits for the fault.StreamHold
	lastStored <-chan struct{}          // closes when the latest call's ticket is stored; nil before the first
	cannotFill bool                     // a fill has failed, so the later ones are not tried
}

// endRequestsAfterAbort runs until the Comm is closed, because a graph may be launched at any time.
func (res *resources) endRequestsAfterAbort() {
	ctx := res.sharing.ctx
	select {
	case <-res.watchdog.aborted:
	case <-ctx.Done():
	}
	e := requestEnder{resources: res}
	for ctx.Err() == nil {
		gpu.Poll(0, func() bool { return e.endAny() || ctx.Err() != nil })
	}
}

// endAny reports whether it has ended a request.
func (e *requestEnder) endAny() (ended bool) {
	for queue := range e.isFilled {
		if server := e.sharing.serverOf(queue); server != nil {
			ended = e.end(queue, server) || ended
		}
	}
	return ended
}

func (e *requestEnder) end(queue int, server *sharer) (ended bool) {
	words := &e.page.PeerWords
	request := &words.Requests[queue]
	state, taken := request.Load()
	if !state.IsDescribed() {
		return false
	}
	if !e.isFilled[queue] {
		if taken && words.Gone.Load()>>server.Rank&1 == 0 {
			return false
		}
		words.Failure.CompareAndSwap(0, uint32(accel.NewPeerFailure(queue, server.Rank, accel.PeerAborted))) // as a kernel would
		use := e.sharing.descriptors.useOf(state.Descriptor())
		e.holds[queue] = use.holds
		e.fill(use)
		e.isFilled[queue] = true
	}
	if e.holds[queue] && words.Resume.Load() == 0 {
		return false
	}
	e.isFilled[queue] = false
	request.End()
	return true
}

// fill fills a call's output, and stores its ticket once nothing writes that any more.
func (e *requestEnder) fill(use descriptorUse) {
	var running <-chan struct{}
	if use.output.Len() > 0 && !e.cannotFill {
		var err error
		running, err = gpustream.Fill(use.output, gpustream.FillTimeout)
		e.cannotFill = err != nil
		if err != nil {
			gpu.WarnNotFilled(e.monitor, err)
		}
	}
	previous, stored := e.lastStored, make(chan struct{})
	e.lastStored = stored
	e.sharing.running.Go(func() {
		defer close(stored)
		for _, c := range [...]<-chan struct{}{previous, running} {
			if c != nil {
				<-c
			}
		}
		if !use.captured {
			raise(&e.page.Tickets[use.tickets].Ended, use.ticket)
		}
	})
}

// raise does nothing if a later kernel has stored its own ticket already.
func raise(word *atomic.Uint32, ticket uint32) {
	for old := word.Load(); !hasReached(old, ticket); old = word.Load() {
		word.CompareAndSwap(old, ticket)
	}
}
