package cuda

// #include "calls.h"
import "C"

import (
	"slices"

	"github.com/weft/weft/internal/accel"
)

// launchOrder makes a series of launches run one after another, in the order in which the host has
// launched them or their graphs, on whatever streams.
//
// A launch waits for the event, and then records it. A graph waits for it before its first launch of the
// series, and records it after its last. Within a graph, each launch depends on the one before.
type launchOrder struct {
	event    C.uintptr_t
	streamID C.ulonglong // of the latest launch outside a graph, or 0
	// captures are the latest graphs that have captured a launch, oldest first. The driver does not tell
	// when a capture ends.
	captures []capturedLaunches
}

// maxCaptures is far more than the graphs that a program captures at the same time.
const maxCaptures = 16

// capturedLaunches describes the launches of a series in one graph.
type capturedLaunches struct {
	id         C.uint64_t
	stream     C.uintptr_t // of the latest launch
	lastLaunch C.uintptr_t // its node
	record     C.uintptr_t // the node that records the event
}

func (o *launchOrder) find(capture *C.weft_capture) *capturedLaunches {
	for i := range o.captures {
		if o.captures[i].id == capture.id {
			return &o.captures[i]
		}
	}
	return nil
}

// beforeLaunch makes the stream wait for the previous launch. capture is the stream's state.
func (o *launchOrder) beforeLaunch(context C.weft_context, stream C.uintptr_t, capture *C.weft_capture) C.weft_result {
	if capture.active == 0 {
		if len(o.captures) == 0 && o.streamID != 0 && capture.stream_id == o.streamID {
			return C.weft_result{}
		}
		return C.weft_cuda_wait_for_event(context, stream, o.event, C.CU_EVENT_WAIT_DEFAULT)
	}
	switch earlier := o.find(capture); {
	case earlier == nil:
		return C.weft_cuda_wait_for_event(context, stream, o.event, C.CU_EVENT_WAIT_EXTERNAL)
	case earlier.stream != stream || stream == accel.PerThreadStream:
		return C.weft_cuda_capture_after(context, stream, earlier.lastLaunch)
	}
	return C.weft_result{}
}

// afterLaunch makes the next launch wait for the one just made. capture is the stream's state after that launch.
func (o *launchOrder) afterLaunch(context C.weft_context, stream C.uintptr_t, capture *C.weft_capture) C.weft_result {
	if capture.active == 0 {
		o.streamID = capture.stream_id
		return C.weft_cuda_record_event(context, o.event, stream)
	}
	if earlier := o.find(capture); earlier != nil {
		result := C.weft_cuda_move_dependency(context, capture.graph, earlier.record, earlier.lastLaunch, capture.last_node)
		earlier.stream = stream
		earlier.lastLaunch = capture.last_node
		return result
	}
	result := C.weft_cuda_add_record_node(context, capture.graph, capture.last_node, o.event)
	if result.code != C.CUDA_SUCCESS {
		return result
	}
	if len(o.captures) == maxCaptures {
		o.captures = slices.Delete(o.captures, 0, 1)
	}
	o.captures = append(o.captures, capturedLaunches{capture.id, stream, capture.last_node, result.value})
	return result
}
