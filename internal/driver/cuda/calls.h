// The calls that Go makes. A goroutine may change threads between any two of
// them, so each one that needs a context pushes it, calls the driver and pops it.
//
// Handles and addresses are integers, and results come back by value: nothing
// escapes to Go's heap, and cgo has no pointers to check.
#ifndef WEFT_CUDA_CALLS_H
#define WEFT_CUDA_CALLS_H

#include <stdint.h>

#include "abi.h"
#include "batch.h"
#include "collective.h"
#include "peer.h"

// weft_library is a table of the driver's functions. It is never freed.
typedef uintptr_t weft_library;

typedef struct {
	weft_library library;
	uintptr_t handle;
} weft_context;

typedef struct {
	CUresult code;
	int absent;       // the driver is too old to have the call
	const char *call; // static
	uintptr_t value;  // the handle, address or count that the call returned, if any
} weft_result;

typedef struct {
	weft_library library; // 0 on failure
	char failure[512];
} weft_loaded;

typedef struct {
	const char *name, *text; // static, or null for a code that the driver lacks
} weft_error;

typedef struct {
	weft_result result;
	char pci[32];
	CUuuid uuid;
	int dma_buf;
} weft_device;

// The driver writes each attribute at its own width. Both supported
// architectures are little-endian, so zeroed wide fields fit them all.
typedef struct {
	weft_result result;
	uint64_t memory_type, id, managed, device, exportable, base, size, context;
} weft_attributes;

typedef struct {
	weft_result result;
	CUipcMemHandle handle;
} weft_exported;

typedef struct {
	weft_result result;
	CUdevice device;
} weft_found_stream;

typedef struct {
	weft_result result;
	int capturing;
} weft_stream_state;

// weft_copy_kernels are the copying kernels of one device's primary context.
typedef struct {
	uintptr_t few, tiny, many; // 0 if they did not load
	int device;
} weft_copy_kernels;

// weft_collective_kernels are the collective kernels of one device's primary context.
typedef struct {
	weft_result result;
	uintptr_t handles[WEFT_KERNEL_COUNT];
} weft_collective_kernels;

// weft_peer_kernels are the peer kernels of one device's primary context.
typedef struct {
	weft_result result;
	uintptr_t handles[WEFT_PEER_KERNEL_COUNT];
	int multiprocessors;
} weft_peer_kernels;

// weft_word_ops are stores to words of mapped host memory, and waits until such a word has any of some bits.
typedef struct {
	unsigned count;
	struct {
		uint64_t address;
		uint32_t value, waits;
	} list[3 * WEFT_PEER_RANKS];
} weft_word_ops;

typedef struct {
	unsigned columns, rows, threads;
} weft_grid;

// weft_capture describes a stream. The fields after active are valid if it is capturing a graph.
typedef struct {
	weft_result result;
	unsigned long long stream_id; // never that of another stream; 0 during a capture, and if the driver has none
	int active;
	uint64_t id;
	uintptr_t graph, last_node; // last_node is 0 unless the next node would depend on exactly one
} weft_capture;

weft_loaded weft_cuda_load(const char *name);
weft_error weft_cuda_error_text(weft_library library, CUresult code);
weft_result weft_cuda_count_devices(weft_library library);
weft_device weft_cuda_describe_device(weft_library library, int ordinal);
weft_result weft_cuda_retain_context(weft_library library, int ordinal);
weft_result weft_cuda_has_context(weft_library library, int ordinal);
weft_result weft_cuda_can_access_peer(weft_library library, int ordinal, int peer_ordinal);
weft_attributes weft_cuda_query(weft_library library, uintptr_t addr);

weft_result weft_cuda_alloc(weft_context context, size_t n);
weft_result weft_cuda_alloc_managed(weft_context context, size_t n);
weft_result weft_cuda_free(weft_context context, uintptr_t addr);
weft_result weft_cuda_pin(weft_context context, uintptr_t addr, size_t n);
weft_result weft_cuda_unpin(weft_context context, uintptr_t addr);

weft_exported weft_cuda_export(weft_context context, uintptr_t base);
weft_result weft_cuda_import(weft_context context, CUipcMemHandle handle);
weft_result weft_cuda_unimport(weft_context context, uintptr_t base);
weft_result weft_cuda_export_dma_buf(weft_context context, uintptr_t addr, size_t n, unsigned long long flags);
weft_result weft_cuda_sync_memory_ops(weft_context context, uintptr_t addr);

weft_result weft_cuda_create_stream(weft_context context);
weft_result weft_cuda_copy(weft_context context, uintptr_t stream, uintptr_t dst, uintptr_t src, size_t n);
weft_result weft_cuda_query_stream(weft_context context, uintptr_t stream);
weft_result weft_cuda_synchronize(weft_context context, uintptr_t stream);
weft_result weft_cuda_destroy_stream(weft_context context, uintptr_t stream);

weft_result weft_cuda_create_event(weft_context context);
weft_result weft_cuda_record_event(weft_context context, uintptr_t event, uintptr_t stream);
weft_result weft_cuda_query_event(weft_context context, uintptr_t event);
weft_result weft_cuda_destroy_event(weft_context context, uintptr_t event);

weft_copy_kernels weft_cuda_load_copy_kernels(weft_context context, int device, const char *ptx);
// The result's value is 1 if a kernel will store the signal, which happens after all the copies.
weft_result weft_cuda_copy_batch(weft_context context, uintptr_t stream, weft_copy_kernels kernels, const weft_copy *copies, size_t count, weft_signal signal);

// weft_cuda_find_stream returns the context of an application's stream, as the calling thread sees it.
weft_found_stream weft_cuda_find_stream(weft_library library, uintptr_t stream);
// weft_cuda_describe_stream returns the context of an application's stream. A default stream is that of primary.
weft_stream_state weft_cuda_describe_stream(weft_context primary, uintptr_t stream);
weft_result weft_cuda_alloc_words(weft_context context, size_t count, uint32_t **words);
weft_result weft_cuda_fill(weft_context context, uintptr_t stream, uintptr_t dst, unsigned char value, size_t n);
weft_result weft_cuda_wait_for_word(weft_context context, uintptr_t stream, uintptr_t word, uint32_t least);

weft_collective_kernels weft_cuda_load_collective_kernels(weft_context context, const char *ptx);
// weft_cuda_device_address returns the address at which kernels reach pinned or managed memory.
weft_result weft_cuda_device_address(weft_context context, uintptr_t addr);
weft_result weft_cuda_enable_peer(weft_context context, weft_context peer);
weft_result weft_cuda_map_host(weft_context context, uintptr_t addr, size_t n);
weft_result weft_cuda_write_word(weft_context context, uintptr_t stream, uintptr_t word, uint32_t value);
weft_result weft_cuda_launch(weft_context context, uintptr_t stream, uintptr_t function, unsigned rows, weft_launch launch);
weft_result weft_cuda_synchronize_context(weft_context context);

weft_peer_kernels weft_cuda_load_peer_kernels(weft_context context, int ordinal, const char *ptx);
weft_result weft_cuda_launch_peer_collective(weft_context context, uintptr_t stream, uintptr_t function, weft_grid grid, weft_peer_collective_launch launch);
weft_result weft_cuda_launch_peer_transfers(weft_context context, uintptr_t stream, uintptr_t function, weft_grid grid, weft_peer_transfers_launch launch);
weft_result weft_cuda_queue_word_ops(weft_context context, uintptr_t stream, weft_word_ops ops);

// weft_cuda_watch_graph returns a watch, which the caller must release.
weft_result weft_cuda_watch_graph(weft_context context, uintptr_t graph);
int weft_cuda_is_graph_gone(uintptr_t watch);
void weft_cuda_release_watch(uintptr_t watch);

weft_capture weft_cuda_capture_info(weft_context context, uintptr_t stream);
weft_result weft_cuda_wait_for_event(weft_context context, uintptr_t stream, uintptr_t event, unsigned flags);
// weft_cuda_capture_after makes the next node that a stream captures depend on a node.
weft_result weft_cuda_capture_after(weft_context context, uintptr_t stream, uintptr_t node);
// weft_cuda_add_record_node returns a new node that records an event after a node.
weft_result weft_cuda_add_record_node(weft_context context, uintptr_t graph, uintptr_t after, uintptr_t event);
// weft_cuda_move_dependency makes a node depend on the node to, instead of on the earlier node from.
weft_result weft_cuda_move_dependency(weft_context context, uintptr_t graph, uintptr_t node, uintptr_t from, uintptr_t to);

#endif
