package cuda

// #include "calls.h"
import "C"

import (
	"runtime"
	"slices"

	"github.com/weft/weft/internal/accel"
)

// sequence is an accel.Sequence. A piece of its work is called a launch here.
//
// A launch waits for the event, and then records it. A graph waits for it before its first launch of the
// sequence, and records it after its last. Within a graph, each launch depends on the one before.
type sequence struct {
	engine   *engine
	event    C.uintptr_t
	streamID C.ulonglong // of the latest launch outside a graph, or 0
	// captures are the latest graphs that have captured a launch, oldest first. The driver does not tell
	// when a capture ends.
	captures []capturedLaunches
}

// maxCaptures is far more than the graphs that a program captures at the same time.
const maxCaptures = 16

// capturedLaunches describes the launches of a sequence in one graph.
type capturedLaunches struct {
	id         C.uint64_t
	stream     C.uintptr_t // of the latest launch
	lastLaunch C.uintptr_t // its node
	record     C.uintptr_t // the node that records the event
}

func (e *engine) NewSequence() (accel.Sequence, error) {
	event, err := e.driver.value(C.weft_cuda_create_event(e.context))
	if err != nil {
		return nil, err
	}
	return &sequence{engine: e, event: C.uintptr_t(event)}, nil
}

func (e *engine) InSequences(handle uintptr, sequences []accel.Sequence, enqueue func() error) error {
	runtime.LockOSThread() // the stream may be a per-thread one
	defer runtime.UnlockOSThread()
	stream := C.uintptr_t(handle)
	capture := C.weft_cuda_capture_info(e.context, stream)
	result := capture.result
	for i := 0; i < len(sequences) && result.code == C.CUDA_SUCCESS; i++ {
		result = sequences[i].(*sequence).beforeLaunch(e.context, stream, &capture)
	}
	if result.code != C.CUDA_SUCCESS {
		return e.driver.check(result)
	}
	if err := enqueue(); err != nil {
		return err
	}
	if capture.active != 0 {
		capture = C.weft_cuda_capture_info(e.context, stream)
		result = capture.result
	}
	for i := 0; i < len(sequences) && result.code == C.CUDA_SUCCESS; i++ {
		result = sequences[i].(*sequence).afterLaunch(e.context, stream, &capture)
	}
	return e.driver.check(result)
}

func (s *sequence) Idle() (bool, error) {
	result := C.weft_cuda_query_event(s.engine.context, s.event)
	if result.code == C.CUDA_ERROR_NOT_READY {
		return false, nil
	}
	return result.code == C.CUDA_SUCCESS, s.engine.driver.check(result)
}

func (s *sequence) Close() error {
	return s.engine.driver.check(C.weft_cuda_destroy_event(s.engine.context, s.event))
}

func (s *sequence) find(capture *C.weft_capture) *capturedLaunches {
	for i := range s.captures {
		if s.captures[i].id == capture.id {
			return &s.captures[i]
		}
	}
	return nil
}

// beforeLaunch makes the stream wait for the previous launch. capture is the stream's state.
func (s *sequence) beforeLaunch(context C.weft_context, stream C.uintptr_t, capture *C.weft_capture) C.weft_result {
	if capture.active == 0 {
		if len(s.captures) == 0 && s.streamID != 0 && capture.stream_id == s.streamID {
			return C.weft_result{}
		}
		return C.weft_cuda_wait_for_event(context, stream, s.event, C.CU_EVENT_WAIT_DEFAULT)
	}
	switch earlier := s.find(capture); {
	case earlier == nil:
		return C.weft_cuda_wait_for_event(context, stream, s.event, C.CU_EVENT_WAIT_EXTERNAL)
	case earlier.stream != stream || stream == accel.PerThreadStream:
		return C.weft_cuda_capture_after(context, stream, earlier.lastLaunch)
	}
	return C.weft_result{}
}

// afterLaunch makes the next launch wait for the one just made. capture is the stream's state after that launch.
func (s *sequence) afterLaunch(context C.weft_context, stream C.uintptr_t, capture *C.weft_capture) C.weft_result {
	if capture.active == 0 {
		s.streamID = capture.stream_id
		return C.weft_cuda_record_event(context, s.event, stream)
	}
	if earlier := s.find(capture); earlier != nil {
		result := C.weft_cuda_move_dependency(context, capture.graph, earlier.record, earlier.lastLaunch, capture.last_node)
		earlier.stream = stream
		earlier.lastLaunch = capture.last_node
		return result
	}
	result := C.weft_cuda_add_record_node(context, capture.graph, capture.last_node, s.event)
	if result.code != C.CUDA_SUCCESS {
		return result
	}
	if len(s.captures) == maxCaptures {
		s.captures = slices.Delete(s.captures, 0, 1)
	}
	s.captures = append(s.captures, capturedLaunches{capture.id, stream, capture.last_node, result.value})
	return result
}
