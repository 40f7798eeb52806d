// Helpers for the scenarios. Each rank is a process, forked before anything has used the library or
// CUDA.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "abi.h"
#include "cuda_abi.h"

#define DECLARE(name, parameters) CUresult name parameters;
CUDA_FUNCTIONS(DECLARE)
CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument);
CUresult cuStreamBeginCapture_v2(CUstream stream, int mode);
CUresult cuStreamEndCapture(CUstream stream, void **graph);
CUresult cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags);
CUresult cuGraphLaunch(void *executable, CUstream stream);

extern int rank, ranks;

#define REQUIRE(condition) ((condition) ? (void)0 : die(__FILE__, __LINE__, #condition))
#define CU(call) REQUIRE((call) == CUDA_SUCCESS)
#define OK(call) REQUIRE((call) == ncclSuccess)
#define FAILS(call, result, text) REQUIRE((call) == (result) && strstr(ncclGetLastError(NULL), text))
_Noreturn void die(const char *file, int line, const char *condition);

// SCENARIO defines what each of n ranks does.
#define SCENARIO(name, n) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_scenario(#name, n, name); } \
	static void name(void)
void add_scenario(const char *name, int ranks, void (*body)(void));

// barrier is a barrier of all ranks.
void barrier(void);
// broadcast_id returns the id that root passes.
ncclUniqueId broadcast_id(ncclUniqueId id, int root);
// share_id has one rank make an id, and gives it to all.
ncclUniqueId share_id(int creator);
// join returns a communicator of all ranks.
ncclComm_t join(void);
// crash kills this rank. The harness does not count that as a failure.
_Noreturn void crash(void);
// wait_ready polls a communicator until it is not in progress.
ncclResult_t wait_ready(ncclComm_t comm);
bool has_rank_and_size(ncclComm_t comm, int rank, int size);
ncclConfig_t config_with(int blocking);

// stream_buffers is a stream, with GPU memory that is written and read only on that stream. So a
// call that is not ordered on the stream produces wrong data.
enum { BUFFER_SIZE = 1 << 20 };
typedef struct {
	CUcontext context;
	CUstream stream;
	char *send, *recv;   // on the GPU
	char *input, *output; // pinned
} stream_buffers;

// open_buffers leaves the device's context current. If there is no such device, it uses device 0.
stream_buffers open_buffers(int device);
int device_or_first(int device);
// upload queues a copy of input to send or recv, and fills the rest of recv with 0xee.
void upload(stream_buffers *b, char *to, size_t n);
// download waits for the stream, and returns the n bytes at from.
void *download(stream_buffers *b, const char *from, size_t n);
void await_stream(stream_buffers *b);

// put writes the input of an all-reduce of one number, and get reads its result.
void put(stream_buffers *b, int value);
int get(stream_buffers *b);
ncclResult_t all_reduce_one(stream_buffers *b, ncclComm_t comm);
// sum_of calls put, all_reduce_one and get.
int sum_of(stream_buffers *b, ncclComm_t comm, int value);
