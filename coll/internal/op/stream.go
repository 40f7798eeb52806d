package op

import (
	"github.com/weft/weft/internal/gpustream"
	"github.com/weft/weft/ucm"
)

// Stream says how a call is ordered on a GPU stream. It is zero for a call without OnStream.
type Stream struct {
	Handle uintptr
	// Bound is the default stream that Handle meant on the caller's thread. It is nil for other streams.
	Bound *gpustream.Stream
	// Dependency is nil until a call in which the CPU has a part has taken its position in the stream.
	Dependency StreamDependency

	output *Blocks // see SetPosted

	Posted  bool // the caller may queue later work on the stream before the call has ended
	Ordered bool // the call has the option OnStream
	// NeedsGroup is set by Group.OnStream, and cleared when a Post form adds the call to the
	// Group. So it remains set only in a blocking call, where it is an error.
	NeedsGroup bool
	// Ungrouped is set for a call that is posted outside a Group. No context can end its wait for peers.
	Ungrouped bool
}

// StreamDependency orders a call that the host carries out with the other work of a stream.
// Packages staged, proxy and multihost have the implementations.
type StreamDependency interface {
	// AssignLocked is called when a collective joins the Comm's queue, so in the order in which the
	// calls will run. The caller holds Monitor.Mu.
	AssignLocked()
	// BlockStream makes later work of the stream wait for the call, which ends with r.
	BlockStream(r *Request)
	// UnblockStream lets the stream continue once the call's buffers are free. It takes the
	// call's result, and returns the final one. After a failure, filled may be a channel that closes when
	// the output has been filled. The caller must not hold Monitor.Mu.
	UnblockStream(result error) (filled <-chan struct{}, err error)
}

// SetPosted marks the call as posted. output is filled with one bits if the call fails, and may be nil.
func (s *Stream) SetPosted(output *Blocks) {
	s.Posted = true
	s.output = output
}

// Output returns the memory to fill after a failure.
func (s *Stream) Output() ucm.Buffer {
	if s.output == nil {
		return ucm.Buffer{}
	}
	return s.output.joined()
}

// Outputs yields the buffers that Output joins.
func (s *Stream) Outputs(yield func(ucm.Buffer) bool) {
	if s.output != nil {
		s.output.All(yield)
	}
}

// Block calls BlockStream, if the call has a dependency.
func (s *Stream) Block(r *Request) {
	if s.Dependency != nil {
		s.Dependency.BlockStream(r)
	}
}

// Finish ends r. It first calls UnblockStream, if the call has a dependency.
func (s *Stream) Finish(r *Request, result error) {
	var filled <-chan struct{}
	if s.Dependency != nil {
		filled, result = s.Dependency.UnblockStream(result)
	}
	if filled == nil {
		r.Finish(result)
	} else {
		r.FinishWhileFilling(result, filled)
	}
}
