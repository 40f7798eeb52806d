// Streams and events. Work runs as late as CUDA allows, so that code which does
// not wait for it sees the wrong data.
#include "stream.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { QUERIES_UNTIL_READY = 3, PER_THREAD_STREAM = 2, LAST_DEFAULT_STREAM = 2, POLL_MICROSECONDS = 200 };

CUstream streams;
uint64_t last_sequence;

CUstream new_stream(CUcontext context) {
	CUstream stream = malloc(sizeof *stream);
	if (!stream)
		abort();
	*stream = (struct CUstream_st){.next = streams, .context = context};
	return streams = stream;
}

// Each thread has one in each context: see "Stream synchronization behavior" in the driver API's manual.
static CUstream per_thread_stream(void) {
	pid_t thread = gettid();
	for (CUstream stream = streams; stream; stream = stream->next)
		if (stream->thread == thread && stream->context == current_context())
			return stream;
	CUstream stream = new_stream(current_context());
	stream->thread = thread;
	return stream;
}

CUstream resolve(CUstream stream) {
	CUcontext context = current_context();
	if ((uintptr_t)stream > LAST_DEFAULT_STREAM)
		return stream;
	if ((uintptr_t)stream == PER_THREAD_STREAM)
		return per_thread_stream();
	return context->default_stream = context->default_stream ?: new_stream(current_context());
}

static bool run_until(CUstream stream, uint64_t sequence);

static bool is_wait(const struct work *w) { return w->kind == WAIT || w->kind == AFTER; }

static bool waiting(const struct work *w) {
	if (w->kind == AFTER)
		return !run_until(w->other, w->other_sequence);
	if (w->kind != WAIT)
		return false;
	uint32_t word = __atomic_load_n((uint32_t *)w->src, __ATOMIC_ACQUIRE);
	return w->for_bits ? !(word & w->value) : (int32_t)(word - w->value) < 0;
}

// is_stalled reports whether the stream has to wait before it passes that sequence number.
static bool is_stalled(CUstream stream, uint64_t sequence) {
	for (struct work *w = stream->waits ? stream->first : NULL; w && w->sequence <= sequence; w = w->next)
		if (waiting(w))
			return true;
	return false;
}

static void yield_lock(void) {
	pthread_mutex_unlock(&lock);
	usleep(POLL_MICROSECONDS);
	pthread_mutex_lock(&lock);
}

// As on an H100, no stream or work can be added while a call waits for the whole device.
static int drains;

void await_drains(void) {
	while (drains > 0)
		yield_lock();
}

static void *call(void *work) {
	struct work *w = work;
	w->function(w->src);
	__atomic_store_n(&w->returned, true, __ATOMIC_RELEASE);
	return NULL;
}

static bool run(struct work *w) {
	pthread_t thread;
	if (w->kind == COPY)
		memmove(w->dst, w->src, w->n);
	if (w->kind == FILL)
		memset(w->dst, w->value, w->n);
	if (w->kind == STORE)
		__atomic_store_n((uint32_t *)w->dst, w->value, __ATOMIC_RELEASE);
	if (w->kind == KERNEL)
		w->function(w->src);
	if (w->frees_src)
		free(w->src);
	if (w->kind == PEER_KERNEL)
		return run_peer_kernel(w->launch, &w->grid);
	if (w->kind == CALL && !w->called) {
		w->called = true;
		if (pthread_create(&thread, NULL, call, w) || pthread_detach(thread))
			abort();
	}
	return w->kind != CALL || __atomic_load_n(&w->returned, __ATOMIC_ACQUIRE);
}

static bool has_work_until(CUstream stream, uint64_t sequence) { return stream->first && stream->first->sequence <= sequence; }

// With CUDA_DEVICE_MAX_CONNECTIONS=1, the streams of a context share one hardware queue. passes_others
// then runs what the other streams have queued before w, and reports whether none of them still waits.
static bool passes_others(CUstream stream, const struct work *w) {
	const char *queues = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
	for (CUstream other = queues && !strcmp(queues, "1") ? streams : NULL; other; other = other->next)
		if (other != stream && other->context == stream->context && other->waits && !run_until(other, w->sequence))
			return false;
	return true;
}

// run_until reports whether the stream has passed that sequence number.
static bool run_until(CUstream stream, uint64_t sequence) {
	while (has_work_until(stream, sequence)) {
		struct work *w = stream->first;
		if (stream->context->faulted || waiting(w) || !passes_others(stream, w) || !run(w))
			return false;
		stream->waits -= is_wait(w);
		stream->first = w->next;
		free(w);
	}
	return true;
}

static void finish(CUstream stream, uint64_t sequence) {
	while (!run_until(stream, sequence) && !stream->context->faulted)
		yield_lock();
}

void run_copies_of(CUcontext context) {
	uint64_t sequence = last_sequence;
	drains++;
	for (CUstream stream = streams; stream; stream = stream->next)
		if (!context || stream->context == context)
			finish(stream, sequence);
	drains--;
}

void run_all_copies(void) { run_copies_of(NULL); }

// A background thread runs the work that nobody in this process will query, while there is any.
static bool running_awaited;

static void *run_awaited(void *unused) {
	pthread_mutex_lock(&lock);
	while (running_awaited) {
		yield_lock();
		running_awaited = false;
		for (CUstream stream = streams; stream; stream = stream->next)
			running_awaited |= !run_until(stream, stream->awaited) && !stream->context->faulted;
	}
	pthread_mutex_unlock(&lock);
	return unused;
}

void append(CUstream stream, struct work wanted, bool awaited) {
	struct work *w = malloc(sizeof *w);
	if (!w)
		abort();
	*w = wanted;
	w->sequence = ++last_sequence;
	*(stream->first ? &stream->last->next : &stream->first) = w;
	stream->last = w;
	stream->waits += is_wait(w);
	stream->queries = 0;
	if (!awaited)
		return;
	stream->awaited = last_sequence;
	pthread_t thread;
	if (!running_awaited && (pthread_create(&thread, NULL, run_awaited, NULL) || pthread_detach(thread)))
		abort();
	running_awaited = true;
}

static CUresult queue_work(CUstream stream, struct work wanted, bool awaited) {
	await_drains();
	REQUIRE_ANY_STREAM(stream);
	if (stream->capture)
		return capture_work(stream, wanted);
	append(stream, wanted, awaited);
	return CUDA_SUCCESS;
}

static CUresult queue(CUstream stream, struct work wanted) { return queue_work(stream, wanted, false); }
static CUresult queue_awaited(CUstream stream, struct work wanted) { return queue_work(stream, wanted, true); }

CUresult queue_peer_launch(CUstream stream, const struct peer_launch *launch) {
	return queue_awaited(stream, (struct work){.kind = PEER_KERNEL, .launch = launch});
}

CUresult queue_kernel(CUstream stream, void (*kernel)(void *), void *argument, bool frees) {
	return queue_awaited(stream, (struct work){.kind = KERNEL, .function = kernel, .src = argument, .frees_src = frees});
}

CUresult queue_copy(CUstream stream, CUdeviceptr dst, CUdeviceptr src, size_t n) {
	struct work w = {.kind = COPY, .dst = locate(dst, n), .src = locate(src, n), .n = n};
	REQUIRE(w.dst && w.src, CUDA_ERROR_INVALID_VALUE);
	count_copy(dst, src, n);
	return queue(stream, w);
}

CUresult queue_store(CUstream stream, CUdeviceptr word, uint32_t value) {
	REQUIRE(find_allocation(word) && locate(word, sizeof value), CUDA_ERROR_ILLEGAL_ADDRESS);
	return queue(stream, (struct work){.kind = STORE, .dst = locate(word, sizeof value), .value = value});
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t n, CUstream stream) {
	ENTER_CONTEXT();
	return n == 0 ? CUDA_SUCCESS : queue_copy(stream, dst, src, n);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t n, CUstream stream) {
	ENTER_CONTEXT();
	REQUIRE(find_allocation(dst) && locate(dst, n), CUDA_ERROR_INVALID_VALUE);
	return queue(stream, (struct work){.kind = FILL, .dst = locate(dst, n), .value = value, .n = n});
}

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
	ENTER_CONTEXT();
	return queue(stream, (struct work){.kind = CALL, .function = function, .src = argument});
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr addr, unsigned value, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE(flags == CU_STREAM_WAIT_VALUE_GEQ, CUDA_ERROR_NOT_SUPPORTED);
	char *word = locate_mapped(addr, sizeof value);
	REQUIRE(word && addr % sizeof value == 0, CUDA_ERROR_INVALID_VALUE);
	return queue(stream, (struct work){.kind = WAIT, .src = word, .value = value});
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr addr, unsigned value, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE(flags == CU_STREAM_WRITE_VALUE_DEFAULT, CUDA_ERROR_NOT_SUPPORTED);
	char *word = locate_mapped(addr, sizeof value);
	REQUIRE(word && addr % sizeof value == 0, CUDA_ERROR_INVALID_VALUE);
	return queue_awaited(stream, (struct work){.kind = STORE, .dst = word, .value = value});
}

// "CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER is not supported in the v2 API", says cuda.h, and an H200 refuses it.
CUresult cuStreamBatchMemOp_v2(CUstream stream, unsigned count, CUstreamBatchMemOpParams *operations, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE(0 < count && count < 256 && !flags, CUDA_ERROR_INVALID_VALUE);
	for (CUstreamBatchMemOpParams *o = operations; o < operations + count; o++) {
		bool waits = o->waitValue.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32;
		REQUIRE(waits || o->writeValue.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32, CUDA_ERROR_NOT_SUPPORTED);
		REQUIRE(o->waitValue.flags == (waits ? CU_STREAM_WAIT_VALUE_AND : CU_STREAM_WRITE_VALUE_DEFAULT), CUDA_ERROR_INVALID_VALUE);
		char *word = locate_mapped(o->waitValue.address, sizeof o->waitValue.value);
		REQUIRE(word && o->waitValue.address % sizeof o->waitValue.value == 0, CUDA_ERROR_INVALID_VALUE);
		CUresult code = queue_awaited(stream, (struct work){.kind = waits ? WAIT : STORE, .src = word, .dst = word, .value = o->waitValue.value, .for_bits = true});
		REQUIRE(code == CUDA_SUCCESS, code);
	}
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED);
	await_drains();
	*stream = new_stream(current_context());
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
	ENTER();
	REQUIRE(current_context() || (uintptr_t)stream > LAST_DEFAULT_STREAM, CUDA_ERROR_INVALID_CONTEXT);
	stream = resolve(stream);
	REQUIRE(!stream->destroyed, CUDA_ERROR_INVALID_HANDLE);
	*context = stream->context;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
	ENTER_CONTEXT();
	REQUIRE_ANY_STREAM(stream);
	*id = (uintptr_t)stream; // a stream is never freed here
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
	ENTER_CONTEXT();
	REQUIRE_NO_CAPTURE();
	REQUIRE_STREAM(stream);
	REQUIRE(!stream->first || ++stream->queries >= QUERIES_UNTIL_READY, CUDA_ERROR_NOT_READY);
	return run_until(stream, last_sequence) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
	ENTER_CONTEXT();
	REQUIRE_NO_CAPTURE();
	REQUIRE_STREAM(stream);
	finish(stream, last_sequence);
	return stream->context->faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
	ENTER_CONTEXT();
	REQUIRE((uintptr_t)stream > LAST_DEFAULT_STREAM, CUDA_ERROR_INVALID_HANDLE);
	REQUIRE_STREAM(stream);
	run_until(stream, last_sequence);
	stream->destroyed = true;
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE(flags == CU_EVENT_DISABLE_TIMING, CUDA_ERROR_NOT_SUPPORTED);
	await_drains();
	REQUIRE(*event = malloc(sizeof **event), CUDA_ERROR_OUT_OF_MEMORY);
	**event = (struct CUevent_st){.context = current_context()};
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
	ENTER_CONTEXT();
	await_drains();
	REQUIRE_OURS(event);
	REQUIRE_ANY_STREAM(stream);
	if (stream->capture)
		return capture_record(event, stream);
	*event = (struct CUevent_st){.context = event->context, .stream = stream, .sequence = ++last_sequence};
	return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
	ENTER_CONTEXT();
	await_drains();
	REQUIRE(event && event->context, CUDA_ERROR_INVALID_HANDLE);
	REQUIRE_ANY_STREAM(stream);
	if (stream->capture || event->capture)
		return capture_wait(stream, event, flags);
	REQUIRE(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_ILLEGAL_STATE);
	if (event->stream && event->stream != stream)
		append(stream, (struct work){.kind = AFTER, .other = event->stream, .other_sequence = event->sequence}, false);
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
	ENTER_CONTEXT();
	REQUIRE_NO_CAPTURE();
	REQUIRE_OURS(event);
	REQUIRE(!event->capture, CUDA_ERROR_CAPTURED_EVENT);
	if (!event->stream)
		return CUDA_SUCCESS;
	REQUIRE(!is_stalled(event->stream, event->sequence), CUDA_ERROR_NOT_READY);
	REQUIRE(!has_work_until(event->stream, event->sequence) || ++event->queries >= QUERIES_UNTIL_READY, CUDA_ERROR_NOT_READY);
	return run_until(event->stream, event->sequence) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventDestroy_v2(CUevent event) {
	ENTER_CONTEXT();
	await_drains();
	REQUIRE_OURS(event);
	event->context = NULL;
	return CUDA_SUCCESS;
}
