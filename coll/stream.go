package coll

import (
	"github.com/weft/weft/coll/internal/op"
)

// OnStream orders a call on a GPU stream: it touches its buffers after the work that is
// queued there, and ends before the work queued later begins. Each rank chooses for itself.
//
// A default stream is that of the calling thread's current context, as in [ucp.OnStream].
//
// A blocking call has ended when it returns. A Post form returns once the call is enqueued on
// the stream, and can be captured in a CUDA graph; see [Comm.CanCapture]. Sends and receives that depend
// on each other belong in a [Group], and so do the calls of several ranks from one goroutine.
//
// The first call on GPU memory waits for the other ranks, unless [Comm.SetUpGPU] has run. With host-ordered
// kernels every call does, and outside a Group a collective whose peers are half a second late is staged through the host.
//
// Nobody has to wait for the Request. A posted call that fails fills its output with one bits, which
// are a NaN in every floating-point type, and then lets its stream continue. Its error shows in Wait
// and in [Comm.Err].
func OnStream(s uintptr) CallOption { return CallOption{onStream: true, stream: s} }

// ReleaseStreams ends the effect of [WithStreamHold], for the calls that have failed and those that will.
func (c *Comm) ReleaseStreams() { c.monitor.StreamHold.Release() }

// streamCall is a posted collective, send or receive with OnStream. It is made in three phases:
// begin, enqueue, and blockStream. All calls of a Group finish a phase before any starts the next.
type streamCall interface {
	// begin does not wait.
	begin()
	// enqueue starts the call, and may wait for peers to make theirs.
	enqueue()
	parts() streamCallParts
}

type streamCallParts struct {
	comm    *Comm
	call    *op.Call
	output  *op.Blocks // those of call that it writes on this rank, or nil
	request *request
	queue   *callQueue // nil for a send or receive
}

// blockStream keeps the stream from passing the call, if the host carries it out.
func (p streamCallParts) blockStream() { p.call.Stream.Block(&p.request.Request) }

func postOnStream(s streamCall, opts []CallOption) Request {
	p := s.parts()
	p.request.kernels.BindStream(p.call)
	p.call.Stream.SetPosted(p.output)
	for i := range opts {
		if g := opts[i].group; g != nil {
			p.call.Stream.NeedsGroup = false
			g.calls = append(g.calls, s)
			return Request{p.request}
		}
	}
	p.call.Stream.Ungrouped = true
	if rest := launchPeerKernels(captureForHost([]streamCall{s})); len(rest) > 0 {
		users := postToProxies(rest)
		defer users.release()
		s.begin()
		s.enqueue()
		p.blockStream()
	}
	return Request{p.request}
}
