// The driver calls that order launches across streams and graphs.
#include "invoke.h"

static weft_result describe_capture(weft_library library, CUstream stream, weft_capture *capture) {
	CUstreamCaptureStatus status;
	CUgraph graph = NULL;
	const CUgraphNode *nodes = NULL;
	size_t count = 0;
	TRY(CALL(library, cuStreamGetCaptureInfo_v2, stream, &status, &capture->id, &graph, &nodes, &count));
	if (status == CU_STREAM_CAPTURE_STATUS_NONE)
		(void)CALL(library, cuStreamGetId, stream, &capture->stream_id);
	capture->active = status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
	capture->graph = (uintptr_t)graph;
	capture->last_node = capture->active && count == 1 ? (uintptr_t)nodes[0] : 0;
	return (weft_result){0};
}

weft_capture weft_cuda_capture_info(weft_context context, uintptr_t stream) {
	weft_capture capture = {0};
	weft_result result = IN(context, describe_capture(context.library, (CUstream)stream, &capture));
	capture.result = result;
	return capture;
}

weft_result weft_cuda_wait_for_event(weft_context context, uintptr_t stream, uintptr_t event, unsigned flags) {
	return CALL_IN(context, cuStreamWaitEvent, (CUstream)stream, (CUevent)event, flags);
}

static weft_result capture_after(weft_library library, CUstream stream, CUgraphNode node) {
	CUstreamCaptureStatus status;
	const CUgraphNode *nodes = NULL;
	size_t count = 0;
	TRY(CALL(library, cuStreamGetCaptureInfo_v2, stream, &status, NULL, NULL, &nodes, &count));
	for (size_t i = 0; i < count; i++)
		if (nodes[i] == node) // a node may not have one dependency twice
			return (weft_result){0};
	return CALL(library, cuStreamUpdateCaptureDependencies, stream, &node, 1, CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
}

weft_result weft_cuda_capture_after(weft_context context, uintptr_t stream, uintptr_t node) {
	return IN(context, capture_after(context.library, (CUstream)stream, (CUgraphNode)node));
}

weft_result weft_cuda_add_record_node(weft_context context, uintptr_t graph, uintptr_t after, uintptr_t event) {
	CUgraphNode node = NULL, dependency = (CUgraphNode)after;
	weft_result result = CALL_IN(context, cuGraphAddEventRecordNode, &node, (CUgraph)graph, &dependency, 1, (CUevent)event);
	return with_value(result, (uintptr_t)node);
}

weft_result weft_cuda_move_dependency(weft_context context, uintptr_t graph, uintptr_t node, uintptr_t from, uintptr_t to) {
	CUgraphNode dependent = (CUgraphNode)node, earlier = (CUgraphNode)from, later = (CUgraphNode)to;
	TRY(CALL_IN(context, cuGraphAddDependencies, (CUgraph)graph, &later, &dependent, 1));
	// The old edge is only in the way of the driver's fast path for a chain of nodes. It cannot be
	// removed from a graph that allocates memory.
	(void)CALL_IN(context, cuGraphRemoveDependencies, (CUgraph)graph, &earlier, &dependent, 1);
	return (weft_result){0};
}
