// NCCL 2.28's ABI, declared here so that a build needs no SDK. abi_test.go compares it with the
// real nccl.h.
#ifndef WEFT_NCCL_ABI_H
#define WEFT_NCCL_ABI_H

#include <limits.h>
#include <stddef.h>

#ifndef NCCL_MAJOR // if nccl.h was included first, the prototypes below use its types

#define NCCL_VERSION_CODE 22809

typedef struct CUstream_st *cudaStream_t;
typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;
typedef struct { char internal[128]; } ncclUniqueId;

typedef enum {
	ncclSuccess = 0,
	ncclUnhandledCudaError = 1,
	ncclSystemError = 2,
	ncclInternalError = 3,
	ncclInvalidArgument = 4,
	ncclInvalidUsage = 5,
	ncclRemoteError = 6,
	ncclInProgress = 7,
} ncclResult_t;

typedef enum {
	ncclSum = 0,
	ncclProd = 1,
	ncclMax = 2,
	ncclMin = 3,
	ncclAvg = 4,
	ncclNumOps = 5,
	ncclMaxRedOp = INT_MAX,
} ncclRedOp_t;

typedef enum {
	ncclInt8 = 0,
	ncclUint8 = 1,
	ncclInt32 = 2,
	ncclUint32 = 3,
	ncclInt64 = 4,
	ncclUint64 = 5,
	ncclFloat16 = 6,
	ncclFloat32 = 7,
	ncclFloat64 = 8,
	ncclBfloat16 = 9,
	ncclFloat8e4m3 = 10,
	ncclFloat8e5m2 = 11,
	ncclNumTypes = 12,
} ncclDataType_t;

typedef enum { ncclScalarDevice = 0, ncclScalarHostImmediate = 1 } ncclScalarResidence_t;

enum {
	NCCL_CONFIG_UNDEF_INT = INT_MIN,
	NCCL_SPLIT_NOCOLOR = -1,
	NCCL_WIN_DEFAULT = 0,
	NCCL_WIN_COLL_SYMMETRIC = 1,
	NCCL_SHRINK_DEFAULT = 0,
	NCCL_SHRINK_ABORT = 1,
	NCCL_REVOKE_DEFAULT = 0,
};

// Every version of ncclConfig_t starts with these fields. The later fields tune NCCL's own kernels
// and networks, and are not read.
typedef struct {
	size_t size;
	unsigned magic, version;
	int blocking;
} ncclConfig_t;

typedef struct ncclSimInfo_v22200 ncclSimInfo_t;

#endif

enum { WEFT_CONFIG_MAGIC = 0xcafebeef };

// These are the functions of nccl.h.
#define NCCL_FUNCTIONS(F) \
	F(ncclResult_t, ncclGetVersion, (int *version)) \
	F(const char *, ncclGetErrorString, (ncclResult_t result)) \
	F(const char *, ncclGetLastError, (ncclComm_t comm)) \
	F(void, ncclResetDebugInit, (void)) \
	F(ncclResult_t, ncclMemAlloc, (void **memory, size_t size)) \
	F(ncclResult_t, ncclMemFree, (void *memory)) \
	F(ncclResult_t, ncclGetUniqueId, (ncclUniqueId *id)) \
	F(ncclResult_t, ncclCommInitRank, (ncclComm_t *newcomm, int size, ncclUniqueId id, int rank)) \
	F(ncclResult_t, ncclCommInitRankConfig, (ncclComm_t *newcomm, int size, ncclUniqueId id, int rank, ncclConfig_t *config)) \
	F(ncclResult_t, ncclCommInitRankScalable, (ncclComm_t *newcomm, int size, int rank, int count, ncclUniqueId *ids, ncclConfig_t *config)) \
	F(ncclResult_t, ncclCommInitAll, (ncclComm_t *newcomm, int size, const int *devices)) \
	F(ncclResult_t, ncclCommSplit, (ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config)) \
	F(ncclResult_t, ncclCommShrink, (ncclComm_t comm, int *excluded, int count, ncclComm_t *newcomm, ncclConfig_t *config, int flags)) \
	F(ncclResult_t, ncclCommFinalize, (ncclComm_t comm)) \
	F(ncclResult_t, ncclCommDestroy, (ncclComm_t comm)) \
	F(ncclResult_t, ncclCommAbort, (ncclComm_t comm)) \
	F(ncclResult_t, ncclCommRevoke, (ncclComm_t comm, int flags)) \
	F(ncclResult_t, ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t *state)) \
	F(ncclResult_t, ncclCommCount, (ncclComm_t comm, int *size)) \
	F(ncclResult_t, ncclCommCuDevice, (ncclComm_t comm, int *device)) \
	F(ncclResult_t, ncclCommUserRank, (ncclComm_t comm, int *rank)) \
	F(ncclResult_t, ncclCommRegister, (ncclComm_t comm, void *buffer, size_t size, void **handle)) \
	F(ncclResult_t, ncclCommDeregister, (ncclComm_t comm, void *handle)) \
	F(ncclResult_t, ncclCommWindowRegister, (ncclComm_t comm, void *buffer, size_t size, ncclWindow_t *window, int flags)) \
	F(ncclResult_t, ncclCommWindowDeregister, (ncclComm_t comm, ncclWindow_t window)) \
	F(ncclResult_t, ncclRedOpCreatePreMulSum, (ncclRedOp_t *op, void *scalar, ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t comm)) \
	F(ncclResult_t, ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm)) \
	F(ncclResult_t, ncclAllReduce, (const void *send, void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclReduce, (const void *send, void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclReduceScatter, (const void *send, void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclBroadcast, (const void *send, void *recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclBcast, (void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclAllGather, (const void *send, void *recv, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclAlltoAll, (const void *send, void *recv, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclGather, (const void *send, void *recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclScatter, (const void *send, void *recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclSend, (const void *send, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclRecv, (void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream)) \
	F(ncclResult_t, ncclGroupStart, (void)) \
	F(ncclResult_t, ncclGroupEnd, (void)) \
	F(ncclResult_t, ncclGroupSimulateEnd, (ncclSimInfo_t *estimate))

// These are aliases of the two window calls.
#define NCCL_SYNONYMS(F) \
	F(ncclResult_t, ncclCommSymmetricRegister, (ncclComm_t comm, void *buffer, size_t size, ncclWindow_t *window, int flags)) \
	F(ncclResult_t, ncclCommSymmetricDeregister, (ncclComm_t comm, ncclWindow_t window))

typedef struct { int size, rank, stride; } weft_team;

// These are the host functions of the device-side API, whose own header is C++.
#define NCCL_DEVICE_FUNCTIONS(F) \
	F(ncclResult_t, ncclDevCommCreate, (ncclComm_t comm, const void *requirements, void *dev_comm)) \
	F(ncclResult_t, ncclDevCommDestroy, (ncclComm_t comm, const void *dev_comm)) \
	F(ncclResult_t, ncclLsaBarrierCreateRequirement, (weft_team team, int barriers, void *handle, void *requirement)) \
	F(ncclResult_t, ncclGinBarrierCreateRequirement, (ncclComm_t comm, weft_team team, int barriers, void *handle, void *requirement)) \
	F(ncclResult_t, ncclLLA2ACreateRequirement, (int blocks, int slots, void *handle, void *requirement)) \
	F(int, ncclLLA2ACalcSlots, (int elements, int size)) \
	F(weft_team, ncclTeamWorld, (ncclComm_t comm)) \
	F(weft_team, ncclTeamLsa, (ncclComm_t comm)) \
	F(weft_team, ncclTeamRail, (ncclComm_t comm)) \
	F(int, ncclTeamRankToWorld, (ncclComm_t comm, weft_team team, int rank)) \
	F(int, ncclTeamRankToLsa, (ncclComm_t comm, weft_team team, int rank))

#define NCCL_ALL_FUNCTIONS(F) NCCL_FUNCTIONS(F) NCCL_SYNONYMS(F) NCCL_DEVICE_FUNCTIONS(F)

#ifndef NCCL_MAJOR
#define NCCL_DECLARE(result, name, parameters) result name parameters;
NCCL_ALL_FUNCTIONS(NCCL_DECLARE)
#endif

#endif
