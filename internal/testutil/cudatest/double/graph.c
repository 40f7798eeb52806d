// Stream capture and graphs. Each node of a launched graph runs on a stream of its own. A graph is
// its own executable, and is never freed.
#include "stream.h"

#include <stdlib.h>
#include <unistd.h>

struct CUgraphNode_st {
	CUgraphNode next;
	CUgraph graph;
	enum { WORK, EVENT_WAIT, EVENT_RECORD } kind;
	struct work work;
	CUevent event;
	struct nodes after;

	CUstream stream;
	uint64_t launch, sequence; // of its latest run
};

// A user object here has one reference.
struct CUuserObject_st {
	CUuserObject next;
	void *argument;
	void (*destroy)(void *);
};

struct CUgraph_st {
	int handles; // its own, and those of its executables
	CUuserObject objects;
	uint64_t id;
	CUgraphNode nodes;
	CUstream origin; // null once the capture has ended
	CUstreamCaptureMode mode;
	pid_t thread;
	bool invalid;
	uint64_t launches;
	struct work previous; // waits for the latest launch
};

static uint64_t last_id;
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult invalidate(CUgraph graph, CUresult code) {
	graph->invalid = true;
	return code;
}

#define REQUIRE_VALID(graph) REQUIRE(!(graph)->invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)

bool invalidates_captures(void) {
	bool any = false;
	for (CUstream s = streams; s && last_id && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED; s = s->next) {
		CUgraph g = s->capture;
		if (g && g->mode != CU_STREAM_CAPTURE_MODE_RELAXED && (g->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || g->thread == gettid()))
			any = g->invalid = true;
	}
	return any;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
	CUstreamCaptureMode previous = thread_mode;
	thread_mode = *mode;
	*mode = previous;
	return CUDA_SUCCESS;
}

static bool contains(const struct nodes *set, CUgraphNode node) {
	for (size_t i = 0; i < set->count; i++)
		if (set->list[i] == node)
			return true;
	return false;
}

// add reports whether the node is new in the set.
static bool add(struct nodes *set, CUgraphNode node) {
	if (contains(set, node))
		return false;
	if (set->count == MAX_DEPENDENCIES)
		abort();
	set->list[set->count++] = node;
	return true;
}

// reaches reports whether a node is in a set, or a node of the set depends on it.
static bool reaches(const struct nodes *set, CUgraphNode node) {
	bool found = contains(set, node);
	for (size_t i = 0; i < set->count && !found; i++)
		found = reaches(&set->list[i]->after, node);
	return found;
}

static CUgraphNode new_node(CUgraph graph, struct CUgraphNode_st wanted) {
	CUgraphNode node = malloc(sizeof *node);
	if (!node)
		abort();
	*node = wanted;
	node->graph = graph;
	node->next = graph->nodes;
	node->stream = new_stream(current_context());
	return graph->nodes = node;
}

static CUresult capture_node(CUstream stream, struct CUgraphNode_st wanted) {
	REQUIRE_VALID(stream->capture);
	wanted.after = stream->after;
	stream->after = (struct nodes){{new_node(stream->capture, wanted)}, 1};
	return CUDA_SUCCESS;
}

// A host function can run only once here.
CUresult capture_work(CUstream stream, struct work wanted) {
	REQUIRE(wanted.kind != CALL, invalidate(stream->capture, CUDA_ERROR_NOT_SUPPORTED));
	wanted.frees_src = false; // it may run any number of times
	return capture_node(stream, (struct CUgraphNode_st){.kind = WORK, .work = wanted});
}

CUresult capture_record(CUevent event, CUstream stream) {
	REQUIRE_VALID(stream->capture);
	*event = (struct CUevent_st){.context = event->context, .capture = stream->capture, .after = stream->after};
	return CUDA_SUCCESS;
}

CUresult capture_wait(CUstream stream, CUevent event, unsigned flags) {
	if (flags == CU_EVENT_WAIT_EXTERNAL) {
		REQUIRE(stream->capture, CUDA_ERROR_ILLEGAL_STATE);
		return capture_node(stream, (struct CUgraphNode_st){.kind = EVENT_WAIT, .event = event});
	}
	REQUIRE(event->capture, invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION));
	REQUIRE(event->capture->origin, CUDA_ERROR_CAPTURED_EVENT);
	REQUIRE(!stream->capture || stream->capture == event->capture, invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
	stream->capture = event->capture;
	for (size_t i = 0; i < event->after.count; i++)
		add(&stream->after, event->after.list[i]);
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
	ENTER_CONTEXT();
	REQUIRE_ANY_STREAM(stream);
	REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
	REQUIRE(stream->capture = malloc(sizeof *stream->capture), CUDA_ERROR_OUT_OF_MEMORY);
	*stream->capture = (struct CUgraph_st){.handles = 1, .id = ++last_id, .origin = stream, .mode = mode, .thread = gettid()};
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
	ENTER_CONTEXT();
	stream = resolve(stream);
	CUgraph g = stream->capture;
	REQUIRE(g && g->origin == stream, CUDA_ERROR_ILLEGAL_STATE);
	struct nodes last = stream->after;
	bool joined = true;
	for (CUstream s = streams; s; s = s->next) {
		if (s->capture != g)
			continue;
		for (size_t i = 0; i < s->after.count; i++)
			joined &= reaches(&last, s->after.list[i]);
		s->capture = NULL;
		s->after.count = 0;
	}
	g->origin = NULL;
	REQUIRE_VALID(g);
	REQUIRE(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
	*graph = g;
	return CUDA_SUCCESS;
}

static CUstreamCaptureStatus status_of(CUstream stream) {
	if (!stream->capture)
		return CU_STREAM_CAPTURE_STATUS_NONE;
	return stream->capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
	return cuStreamGetCaptureInfo_v2(stream, status, NULL, NULL, NULL, NULL);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph, const CUgraphNode **nodes, size_t *count) {
	ENTER_CONTEXT();
	stream = resolve(stream);
	REQUIRE_OURS(stream);
	*status = status_of(stream);
	if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
		return CUDA_SUCCESS;
	if (id)
		*id = stream->capture->id;
	if (graph)
		*graph = stream->capture;
	if (nodes)
		*nodes = stream->after.list;
	if (count)
		*count = stream->after.count;
	return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE_ANY_STREAM(stream);
	REQUIRE(stream->capture, CUDA_ERROR_ILLEGAL_STATE);
	REQUIRE(flags == CU_STREAM_ADD_CAPTURE_DEPENDENCIES, CUDA_ERROR_NOT_SUPPORTED);
	for (size_t i = 0; i < count; i++)
		REQUIRE(nodes[i] && nodes[i]->graph == stream->capture && add(&stream->after, nodes[i]), CUDA_ERROR_INVALID_VALUE);
	return CUDA_SUCCESS;
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count, CUevent event) {
	ENTER_CONTEXT();
	REQUIRE(graph && event && event->context, CUDA_ERROR_INVALID_VALUE);
	struct CUgraphNode_st wanted = {.kind = EVENT_RECORD, .event = event};
	for (size_t i = 0; i < count; i++)
		REQUIRE(dependencies[i] && dependencies[i]->graph == graph && add(&wanted.after, dependencies[i]), CUDA_ERROR_INVALID_VALUE);
	*node = new_node(graph, wanted);
	return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count) {
	ENTER_CONTEXT();
	for (size_t i = 0; i < count; i++) {
		REQUIRE(from[i] && to[i] && from[i]->graph == graph && to[i]->graph == graph, CUDA_ERROR_INVALID_VALUE);
		REQUIRE(add(&to[i]->after, from[i]), CUDA_ERROR_INVALID_VALUE);
	}
	return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count) {
	ENTER_CONTEXT();
	for (size_t i = 0; i < count; i++) {
		REQUIRE(to[i] && to[i]->graph == graph && contains(&to[i]->after, from[i]), CUDA_ERROR_INVALID_VALUE);
		struct nodes *after = &to[i]->after;
		size_t at = 0;
		while (after->list[at] != from[i])
			at++;
		after->count--;
		after->list[at] = after->list[after->count];
	}
	return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraph *executable, CUgraph graph, unsigned long long flags) {
	ENTER_CONTEXT();
	REQUIRE(graph && !graph->origin && !flags, CUDA_ERROR_INVALID_VALUE);
	graph->handles++;
	*executable = graph;
	return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *argument, void (*destroy)(void *), unsigned references, unsigned flags) {
	ENTER();
	REQUIRE(destroy && references == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(*object = malloc(sizeof **object), CUDA_ERROR_OUT_OF_MEMORY);
	**object = (struct CUuserObject_st){.argument = argument, .destroy = destroy};
	return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned references) {
	REQUIRE(object && references == 1, CUDA_ERROR_INVALID_VALUE);
	object->destroy(object->argument);
	free(object);
	return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references, unsigned flags) {
	ENTER();
	REQUIRE(graph && object && references == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, CUDA_ERROR_INVALID_VALUE);
	object->next = graph->objects;
	graph->objects = object;
	return CUDA_SUCCESS;
}

static void release_objects(void *list) {
	for (CUuserObject object = list, next; object; object = next) {
		next = object->next;
		cuUserObjectRelease(object, 1);
	}
}

// A graph's objects last until its launches have ended: see "CUDA User Objects" in the programming guide.
CUresult cuGraphDestroy(CUgraph graph) {
	ENTER();
	REQUIRE(graph && graph->handles > 0, CUDA_ERROR_INVALID_VALUE);
	if (--graph->handles > 0 || !graph->objects)
		return CUDA_SUCCESS;
	CUstream stream = graph->nodes ? graph->nodes->stream : NULL;
	if (graph->launches == 0 || !stream) {
		release_objects(graph->objects);
		return CUDA_SUCCESS;
	}
	append(stream, graph->previous, false);
	append(stream, (struct work){.kind = KERNEL, .function = release_objects, .src = (char *)graph->objects}, true);
	return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraph executable) { return cuGraphDestroy(executable); }

static struct work after(CUstream stream, uint64_t sequence) { return (struct work){.kind = AFTER, .other = stream, .other_sequence = sequence}; }

// launch_node queues a node once for each launch, after the nodes that it depends on.
static void launch_node(CUgraphNode node, struct work start) {
	if (node->launch == node->graph->launches)
		return;
	node->launch = node->graph->launches;
	for (size_t i = 0; i < node->after.count; i++)
		launch_node(node->after.list[i], start);
	append(node->stream, start, false);
	for (size_t i = 0; i < node->after.count; i++)
		append(node->stream, after(node->after.list[i]->stream, node->after.list[i]->sequence), false);
	if (node->kind == WORK)
		append(node->stream, node->work, true);
	else if (node->kind == EVENT_WAIT && node->event->stream)
		append(node->stream, after(node->event->stream, node->event->sequence), false);
	else if (node->kind == EVENT_RECORD)
		*node->event = (struct CUevent_st){.context = node->event->context, .stream = node->stream, .sequence = last_sequence};
	node->sequence = last_sequence;
}

CUresult cuGraphLaunch(CUgraph executable, CUstream stream) {
	ENTER_CONTEXT();
	await_drains();
	REQUIRE_STREAM(stream);
	for (CUgraphNode node = executable->nodes; node; node = node->next)
		REQUIRE(node->kind == WORK || node->event->context, CUDA_ERROR_INVALID_HANDLE);
	if (executable->launches++ > 0)
		append(stream, executable->previous, false);
	struct work start = after(stream, last_sequence);
	for (CUgraphNode node = executable->nodes; node; node = node->next)
		launch_node(node, start);
	for (CUgraphNode node = executable->nodes; node; node = node->next)
		append(stream, after(node->stream, node->sequence), true);
	executable->previous = after(stream, last_sequence);
	return CUDA_SUCCESS;
}
