// What the files of the driver's double share. See ../build.go for how it behaves.
#ifndef DOUBLE_H
#define DOUBLE_H

#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "abi.h"

// What the process has done so far. The fields are those of cudatest.Counts, in the same order.
struct counts {
	int64_t contexts, mappings, peer_copies, copies_without_peer_access, host_bytes, dma_bufs, pcie_dma_bufs;
};

extern struct counts counts;

// Only these functions are visible. Those after the binding's are what cudatest calls when it
// acts as an application. The driver has no functions whose names start with double_.
#pragma GCC visibility push(default)
#define DECLARE(name, parameters) CUresult name parameters;
CUDA_FUNCTIONS(DECLARE)
CUDA_NEWER_FUNCTIONS(DECLARE)
CUresult cuCtxDestroy_v2(CUcontext context);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument);
CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode);
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph);
CUresult cuGraphInstantiateWithFlags(CUgraph *executable, CUgraph graph, unsigned long long flags);
CUresult cuGraphLaunch(CUgraph executable, CUstream stream);
CUresult cuGraphExecDestroy(CUgraph executable);
CUresult cuGraphDestroy(CUgraph graph);
CUresult double_read_counts(struct counts *out);
CUresult double_map_dma_buf(int fd, size_t offset, size_t n, void **mapping);
#pragma GCC visibility pop

enum { MAX_GPUS = 8, MULTIPROCESSORS = 16, HIDDEN = -2 }; // HIDDEN is CU_DEVICE_INVALID

#define REQUIRE(condition, error) \
	do { \
		if (!(condition)) \
			return error; \
	} while (0)

// One lock guards everything. ENTER holds it until the function returns.
extern pthread_mutex_t lock;
extern bool initialized;

static inline void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

#define ENTER() \
	__attribute__((cleanup(unlock))) pthread_mutex_t *held = &lock; \
	pthread_mutex_lock(held); \
	REQUIRE(initialized, CUDA_ERROR_NOT_INITIALIZED)

#define ENTER_CONTEXT() \
	ENTER(); \
	REQUIRE(current_context(), CUDA_ERROR_INVALID_CONTEXT)

// REQUIRE_NO_CAPTURE is for a call that cuda.h calls potentially unsafe during a capture.
#define REQUIRE_NO_CAPTURE() REQUIRE(!invalidates_captures(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
bool invalidates_captures(void);

struct CUctx_st {
	CUdevice device;
	int gpu; // the same in every process, whatever CUDA_VISIBLE_DEVICES says
	bool active;
	unsigned flags;
	bool faulted;   // in a kernel, so that nothing more runs
	CUcontext peers[2 * MAX_GPUS]; // the contexts whose memory it reaches, then nulls
	CUstream default_stream;
};

CUcontext current_context(void);
// set_running_context makes current_context return that of a running kernel, or with null that of the thread again.
void set_running_context(CUcontext context);
bool is_peer(CUcontext context, CUcontext peer);

// ordinal_of returns this process's number for a GPU, or HIDDEN.
CUdevice ordinal_of(int gpu);
// gpu_of returns -1 if there is no such device.
int gpu_of(CUdevice device);
bool can_reach(CUdevice from, int gpu);
bool exports_dma_buf(int gpu);
// host_number returns CUDA_DOUBLE_HOST.
int host_number(void);

enum kind { DEVICE, POOLED, VIRTUAL, IMPORTED, MANAGED, PINNED };

// A backing is a chunk of physical memory or a pool. It is never freed, so that a
// released one can be recognized.
struct backing {
	uint64_t id, size;
	int fd, refs, gpu;
	bool exportable, exported, imported;
	unsigned access; // of a pool: a bit for each device
};

struct range {
	uintptr_t base;
	size_t size;
};

// An origin is the content of an IPC handle.
struct origin {
	int32_t pid, fd, gpu, pool; // the inode of its pool, if any
	uint64_t id, base, size, inode;
};

struct allocation {
	struct allocation *next; // in order of address
	enum kind kind;
	int gpu; // where the memory is
	CUcontext context;
	bool sync_memory_ops, mapped;
	uint64_t id;
	uintptr_t base;
	size_t size;
	char *bytes;          // where the content is; not at base, for device memory
	struct origin origin; // for device memory
	int opens;            // for imported memory
	struct backing *backing; // for virtual and pooled memory
	unsigned access;         // for virtual memory: a bit for each device
};

extern struct allocation *allocations;

struct allocation *find_allocation(uintptr_t addr);
struct allocation *find_overlap(uintptr_t addr, size_t n);
struct allocation *insert(enum kind kind, uintptr_t base, size_t n, char *bytes);
CUresult allocate(enum kind kind, CUdeviceptr *addr, size_t n);
// map_device_memory gives the first n bytes of fd a device address, or returns null.
struct allocation *map_device_memory(enum kind kind, int fd, size_t n);
// release runs every queued copy first, as the driver waits for the GPU.
void release(struct allocation *a);
// locate returns where the content of a range is, or null if the range is bad.
char *locate(uintptr_t addr, size_t n);
// locate_mapped is locate for the device's address of pinned memory.
char *locate_mapped(uintptr_t addr, size_t n);

// reservation_of returns the reserved range that holds addr, or an empty one.
struct range reservation_of(uintptr_t addr);
// locate_virtual is locate within a reserved range, for the current device.
char *locate_virtual(uintptr_t addr, size_t n);
// These take what a backing is, "chunk" or "pool", and return null on failure.
struct backing *new_backing(const char *what, CUmemLocation location, size_t n, CUmemAllocationHandleType types);
struct backing *import_backing(const char *what, void *fd, CUmemAllocationHandleType type);
CUresult export_backing(void *fd, struct backing *b, CUmemAllocationHandleType type, unsigned long long flags);
CUresult grant(unsigned *access, int gpu, const CUmemAccessDesc *wanted, size_t count);
void drop_backing(struct backing *b);

// run_all_copies releases the lock while a stream is stalled.
void run_all_copies(void);
// run_copies_of is run_all_copies for the streams of one context.
void run_copies_of(CUcontext context);
// await_drains returns once no other thread is in run_all_copies.
void await_drains(void);
CUresult queue_store(CUstream stream, CUdeviceptr word, uint32_t value);
CUresult queue_copy(CUstream stream, CUdeviceptr dst, CUdeviceptr src, size_t n);
// If frees is set, the argument is freed after the kernel has run, unless a graph has captured it.
CUresult queue_kernel(CUstream stream, void (*kernel)(void *), void *argument, bool frees);

// has_access reports whether the current context reaches a without help from the host.
bool has_access(const struct allocation *a);
// count_copy counts a copy that the current context makes.
void count_copy(uintptr_t dst, uintptr_t src, size_t n);

bool kernel_reaches(uintptr_t addr, size_t n);
// collective_kernel returns the number of a kernel of collective.h, or -1.
int collective_kernel(const char *name);
CUresult queue_collective(CUstream stream, int kernel, unsigned columns, unsigned rows, const void *parameter);
// queue_fault queues a kernel that stops its context.
CUresult queue_fault(CUstream stream);
// translate replaces the device's address of n bytes with the host's. It reports whether a kernel can reach them.
bool translate(unsigned long long *address, size_t n);

// peer_kernel returns the number of a kernel of peer.h, or -1.
int peer_kernel(const char *name);
CUresult queue_peer_kernel(CUstream stream, int kernel, unsigned columns, unsigned rows, const void *parameter);
struct peer_launch;
struct peer_grid;
CUresult queue_peer_launch(CUstream stream, const struct peer_launch *launch);
// run_peer_kernel starts or continues a grid, and reports whether it has ended.
bool run_peer_kernel(const struct peer_launch *launch, struct peer_grid **grid);

#endif
