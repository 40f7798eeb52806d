// What stream.c and graph.c share.
#ifndef STREAM_H
#define STREAM_H

#include "double.h"

struct work {
	struct work *next;
	// WAIT is for a word, and AFTER for another stream. A PEER_KERNEL may wait for other kernels.
	enum { COPY, FILL, STORE, WAIT, AFTER, CALL, KERNEL, PEER_KERNEL } kind;
	uint64_t sequence; // its number among the work of all streams
	char *dst, *src;
	size_t n;
	uint32_t value;
	bool for_bits; // WAIT is for any bit of value, and not for that count
	void (*function)(void *); // with src as its argument
	bool frees_src, called, returned;
	CUstream other; // AFTER waits until this stream has passed other_sequence
	uint64_t other_sequence;
	const struct peer_launch *launch;
	struct peer_grid *grid; // null until the kernel starts
};

enum { MAX_DEPENDENCIES = 64 }; // of one node; the double aborts beyond it

struct nodes {
	CUgraphNode list[MAX_DEPENDENCIES];
	size_t count;
};

// Streams and events are never freed, so that a destroyed one can be recognized.
struct CUstream_st {
	CUstream next;
	CUcontext context;
	pid_t thread; // whose per-thread stream it is, or 0
	bool destroyed;
	struct work *first, *last;
	int waits, queries;
	uint64_t awaited; // the sequence number of its last work whose completion is observed through memory

	CUgraph capture;    // null unless it is capturing
	struct nodes after; // what the next captured node depends on
};

struct CUevent_st {
	CUcontext context; // null once destroyed
	CUstream stream;
	uint64_t sequence;
	int queries;

	CUgraph capture; // null unless it was last recorded on a capturing stream
	struct nodes after;
};

extern CUstream streams;
extern uint64_t last_sequence;

CUstream new_stream(CUcontext context);
// resolve returns the stream that a handle means on this thread.
CUstream resolve(CUstream stream);
// append adds work to a stream that is not capturing. If awaited is set, the stream runs that far by itself.
void append(CUstream stream, struct work wanted, bool awaited);

// These three are for a stream that is capturing, or an event that was recorded on one.
CUresult capture_work(CUstream stream, struct work wanted);
CUresult capture_record(CUevent event, CUstream stream);
CUresult capture_wait(CUstream stream, CUevent event, unsigned flags);

#define REQUIRE_OURS(handle) REQUIRE(handle && handle->context == current_context(), CUDA_ERROR_INVALID_HANDLE)

// REQUIRE_ANY_STREAM accepts a stream that is capturing, and REQUIRE_STREAM does not.
#define REQUIRE_ANY_STREAM(stream) \
	stream = resolve(stream); \
	REQUIRE_OURS(stream); \
	REQUIRE(!stream->context->faulted, CUDA_ERROR_ILLEGAL_ADDRESS); \
	REQUIRE(!stream->destroyed, CUDA_ERROR_INVALID_HANDLE)

#define REQUIRE_STREAM(stream) \
	REQUIRE_ANY_STREAM(stream); \
	REQUIRE(!stream->capture, invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED))

// invalidate makes a capture fail, and returns code.
CUresult invalidate(CUgraph graph, CUresult code);

#endif
