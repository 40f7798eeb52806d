// The part of the CUDA driver's ABI that Weft uses, so that a build needs no SDK.
// abi_test.go checks every declaration against the real cuda.h.
#ifndef WEFT_CUDA_ABI_H
#define WEFT_CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifndef CUDA_VERSION // after cuda.h, the prototypes below take its types

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUuserObject_st *CUuserObject;
typedef struct CUmemPoolHandle_st *CUmemoryPool;
typedef unsigned long long CUmemGenericAllocationHandle;
typedef struct { unsigned char reserved[64]; } CUmemPoolPtrExportData;
typedef struct { char bytes[16]; } CUuuid;
typedef struct { char reserved[64]; } CUipcMemHandle;

typedef enum {
	CUDA_SUCCESS = 0,
	CUDA_ERROR_INVALID_VALUE = 1,
	CUDA_ERROR_OUT_OF_MEMORY = 2,
	CUDA_ERROR_NOT_INITIALIZED = 3,
	CUDA_ERROR_NO_DEVICE = 100,
	CUDA_ERROR_INVALID_DEVICE = 101,
	CUDA_ERROR_INVALID_CONTEXT = 201,
	CUDA_ERROR_ALREADY_MAPPED = 208,
	CUDA_ERROR_PEER_ACCESS_UNSUPPORTED = 217,
	CUDA_ERROR_INVALID_PTX = 218,
	CUDA_ERROR_INVALID_HANDLE = 400,
	CUDA_ERROR_ILLEGAL_STATE = 401,
	CUDA_ERROR_NOT_FOUND = 500,
	CUDA_ERROR_NOT_READY = 600,
	CUDA_ERROR_ILLEGAL_ADDRESS = 700,
	CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
	CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712,
	CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED = 713,
	CUDA_ERROR_NOT_SUPPORTED = 801,
	CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
	CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901,
	CUDA_ERROR_STREAM_CAPTURE_MERGE = 902,
	CUDA_ERROR_STREAM_CAPTURE_UNJOINED = 904,
	CUDA_ERROR_STREAM_CAPTURE_ISOLATION = 905,
	CUDA_ERROR_CAPTURED_EVENT = 907,
} CUresult;

typedef enum {
	CU_POINTER_ATTRIBUTE_CONTEXT = 1,
	CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
	CU_POINTER_ATTRIBUTE_DEVICE_POINTER = 3,
	CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
	CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
	CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
	CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
	CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
	CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
	CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
	CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES = 14,
	CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,
	CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID = 20,
} CUpointer_attribute;

typedef enum { CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124 } CUdevice_attribute;
typedef enum { CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1 } CUmemRangeHandleType;
typedef enum { CU_STREAM_CAPTURE_STATUS_NONE = 0, CU_STREAM_CAPTURE_STATUS_ACTIVE = 1, CU_STREAM_CAPTURE_STATUS_INVALIDATED = 2 } CUstreamCaptureStatus;
typedef enum { CU_STREAM_CAPTURE_MODE_GLOBAL = 0, CU_STREAM_CAPTURE_MODE_RELAXED = 2 } CUstreamCaptureMode;

typedef enum { CU_STREAM_MEM_OP_WAIT_VALUE_32 = 1, CU_STREAM_MEM_OP_WRITE_VALUE_32 = 2 } CUstreamBatchMemOpType;

typedef union {
	struct {
		CUstreamBatchMemOpType operation;
		CUdeviceptr address;
		unsigned value, zero, flags;
	} waitValue, writeValue;
	uint64_t pad[6];
} CUstreamBatchMemOpParams;

typedef enum { CU_MEM_HANDLE_TYPE_NONE = 0, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1 } CUmemAllocationHandleType;
typedef enum { CU_MEM_ALLOCATION_TYPE_PINNED = 1 } CUmemAllocationType;
typedef enum { CU_MEM_LOCATION_TYPE_DEVICE = 1 } CUmemLocationType;
typedef enum { CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3 } CUmemAccess_flags;
typedef enum { CU_MEM_ALLOC_GRANULARITY_MINIMUM = 0 } CUmemAllocationGranularity_flags;

typedef struct { CUmemLocationType type; int id; } CUmemLocation;
typedef struct { CUmemLocation location; CUmemAccess_flags flags; } CUmemAccessDesc;

typedef struct {
	CUmemAllocationType type;
	CUmemAllocationHandleType requestedHandleTypes;
	CUmemLocation location;
	void *zero[2];
} CUmemAllocationProp;

typedef struct {
	CUmemAllocationType allocType;
	CUmemAllocationHandleType handleTypes;
	CUmemLocation location;
	void *zero[9];
} CUmemPoolProps;

enum {
	CU_MEMORYTYPE_HOST = 1,
	CU_MEMORYTYPE_DEVICE = 2,
	CU_MEM_ATTACH_GLOBAL = 1,
	CU_MEMHOSTREGISTER_PORTABLE = 1,
	CU_MEMHOSTREGISTER_DEVICEMAP = 2,
	CU_MEMHOSTALLOC_PORTABLE = 1,
	CU_MEMHOSTALLOC_DEVICEMAP = 2,
	CU_CTX_SYNC_MEMOPS = 128,
	CU_STREAM_NON_BLOCKING = 1,
	CU_STREAM_WAIT_VALUE_GEQ = 0,
	CU_STREAM_WAIT_VALUE_AND = 2,
	CU_STREAM_WRITE_VALUE_DEFAULT = 0,
	CU_STREAM_ADD_CAPTURE_DEPENDENCIES = 0,
	CU_EVENT_DISABLE_TIMING = 2,
	CU_EVENT_WAIT_DEFAULT = 0,
	CU_EVENT_WAIT_EXTERNAL = 1,
	CU_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1,
	CU_GRAPH_USER_OBJECT_MOVE = 1,
	CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
	CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE = 1,
};

#endif

// Each function returns a CUresult. The version suffixes matter: the library keeps the names
// without a suffix for old programs, with other arguments or another meaning.
#define CUDA_FUNCTIONS(F) \
	F(cuInit, (unsigned flags)) \
	F(cuGetErrorName, (CUresult code, const char **name)) \
	F(cuGetErrorString, (CUresult code, const char **text)) \
	F(cuDeviceGetCount, (int *count)) \
	F(cuDeviceGet, (CUdevice *device, int ordinal)) \
	F(cuDeviceGetUuid_v2, (CUuuid *uuid, CUdevice device)) \
	F(cuDeviceGetPCIBusId, (char *address, int room, CUdevice device)) \
	F(cuDeviceGetAttribute, (int *value, CUdevice_attribute which, CUdevice device)) \
	F(cuDeviceCanAccessPeer, (int *can, CUdevice device, CUdevice peer)) \
	F(cuDevicePrimaryCtxGetState, (CUdevice device, unsigned *flags, int *active)) \
	F(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device)) \
	F(cuCtxCreate_v2, (CUcontext *context, unsigned flags, CUdevice device)) \
	F(cuCtxGetFlags, (unsigned *flags)) \
	F(cuCtxGetDevice, (CUdevice *device)) \
	F(cuCtxEnablePeerAccess, (CUcontext peer, unsigned flags)) \
	F(cuCtxSynchronize, (void)) \
	F(cuCtxPushCurrent_v2, (CUcontext context)) \
	F(cuCtxPopCurrent_v2, (CUcontext *context)) \
	F(cuPointerGetAttributes, (unsigned count, CUpointer_attribute *which, void **values, CUdeviceptr addr)) \
	F(cuPointerSetAttribute, (const void *value, CUpointer_attribute which, CUdeviceptr addr)) \
	F(cuMemAlloc_v2, (CUdeviceptr *addr, size_t n)) \
	F(cuMemAllocManaged, (CUdeviceptr *addr, size_t n, unsigned flags)) \
	F(cuMemFree_v2, (CUdeviceptr addr)) \
	F(cuPointerGetAttribute, (void *value, CUpointer_attribute which, CUdeviceptr addr)) \
	F(cuMemGetAddressRange_v2, (CUdeviceptr *base, size_t *size, CUdeviceptr addr)) \
	F(cuMemGetAllocationGranularity, (size_t *unit, const CUmemAllocationProp *properties, CUmemAllocationGranularity_flags which)) \
	F(cuMemAddressReserve, (CUdeviceptr *base, size_t n, size_t alignment, CUdeviceptr hint, unsigned long long flags)) \
	F(cuMemAddressFree, (CUdeviceptr base, size_t n)) \
	F(cuMemCreate, (CUmemGenericAllocationHandle *chunk, size_t n, const CUmemAllocationProp *properties, unsigned long long flags)) \
	F(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle *chunk, void *addr)) \
	F(cuMemRelease, (CUmemGenericAllocationHandle chunk)) \
	F(cuMemMap, (CUdeviceptr addr, size_t n, size_t offset, CUmemGenericAllocationHandle chunk, unsigned long long flags)) \
	F(cuMemGetAccess, (unsigned long long *flags, const CUmemLocation *location, CUdeviceptr addr)) \
	F(cuMemSetAccess, (CUdeviceptr addr, size_t n, const CUmemAccessDesc *access, size_t count)) \
	F(cuMemUnmap, (CUdeviceptr addr, size_t n)) \
	F(cuMemExportToShareableHandle, (void *fd, CUmemGenericAllocationHandle chunk, CUmemAllocationHandleType type, unsigned long long flags)) \
	F(cuMemImportFromShareableHandle, (CUmemGenericAllocationHandle *chunk, void *fd, CUmemAllocationHandleType type)) \
	F(cuMemPoolCreate, (CUmemoryPool *pool, const CUmemPoolProps *properties)) \
	F(cuMemPoolDestroy, (CUmemoryPool pool)) \
	F(cuMemPoolGetAccess, (CUmemAccess_flags *flags, CUmemoryPool pool, CUmemLocation *location)) \
	F(cuMemPoolSetAccess, (CUmemoryPool pool, const CUmemAccessDesc *access, size_t count)) \
	F(cuMemAllocAsync, (CUdeviceptr *addr, size_t n, CUstream stream)) \
	F(cuMemAllocFromPoolAsync, (CUdeviceptr *addr, size_t n, CUmemoryPool pool, CUstream stream)) \
	F(cuMemPoolExportToShareableHandle, (void *fd, CUmemoryPool pool, CUmemAllocationHandleType type, unsigned long long flags)) \
	F(cuMemPoolImportFromShareableHandle, (CUmemoryPool *pool, void *fd, CUmemAllocationHandleType type, unsigned long long flags)) \
	F(cuMemPoolExportPointer, (CUmemPoolPtrExportData *data, CUdeviceptr addr)) \
	F(cuMemPoolImportPointer, (CUdeviceptr *addr, CUmemoryPool pool, CUmemPoolPtrExportData *data)) \
	F(cuMemHostAlloc, (void **addr, size_t n, unsigned flags)) \
	F(cuMemHostRegister_v2, (void *addr, size_t n, unsigned flags)) \
	F(cuMemHostGetDevicePointer_v2, (CUdeviceptr *mapped, void *addr, unsigned flags)) \
	F(cuMemHostUnregister, (void *addr)) \
	F(cuMemcpyAsync, (CUdeviceptr dst, CUdeviceptr src, size_t n, CUstream stream)) \
	F(cuMemsetD8Async, (CUdeviceptr dst, unsigned char value, size_t n, CUstream stream)) \
	F(cuModuleLoadData, (CUmodule *module, const void *image)) \
	F(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name)) \
	F(cuLaunchKernel, (CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY, \
		unsigned blockZ, unsigned sharedBytes, CUstream stream, void **parameters, void **extra)) \
	F(cuStreamCreate, (CUstream *stream, unsigned flags)) \
	F(cuStreamGetCtx, (CUstream stream, CUcontext *context)) \
	F(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status)) \
	F(cuStreamGetCaptureInfo_v2, (CUstream stream, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph, const CUgraphNode **nodes, size_t *count)) \
	F(cuStreamUpdateCaptureDependencies, (CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags)) \
	F(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode)) \
	F(cuGraphAddEventRecordNode, (CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count, CUevent event)) \
	F(cuGraphAddDependencies, (CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count)) \
	F(cuGraphRemoveDependencies, (CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count)) \
	F(cuUserObjectCreate, (CUuserObject *object, void *argument, void (*destroy)(void *), unsigned references, unsigned flags)) \
	F(cuUserObjectRelease, (CUuserObject object, unsigned references)) \
	F(cuGraphRetainUserObject, (CUgraph graph, CUuserObject object, unsigned references, unsigned flags)) \
	F(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags)) \
	F(cuStreamQuery, (CUstream stream)) \
	F(cuStreamSynchronize, (CUstream stream)) \
	F(cuStreamDestroy_v2, (CUstream stream)) \
	F(cuEventCreate, (CUevent *event, unsigned flags)) \
	F(cuEventRecord, (CUevent event, CUstream stream)) \
	F(cuEventQuery, (CUevent event)) \
	F(cuEventDestroy_v2, (CUevent event)) \
	F(cuIpcGetMemHandle, (CUipcMemHandle *handle, CUdeviceptr base)) \
	F(cuIpcOpenMemHandle_v2, (CUdeviceptr *base, CUipcMemHandle handle, unsigned flags)) \
	F(cuIpcCloseMemHandle, (CUdeviceptr base))

// These were added after version 11.4. If one is missing, only the calls that need it fail.
#define CUDA_NEWER_FUNCTIONS(F) \
	F(cuCtxSetFlags, (unsigned flags)) \
	F(cuMemGetHandleForAddressRange, (void *handle, CUdeviceptr addr, size_t n, CUmemRangeHandleType type, unsigned long long flags)) \
	F(cuStreamGetId, (CUstream stream, unsigned long long *id)) \
	F(cuStreamBatchMemOp_v2, (CUstream stream, unsigned count, CUstreamBatchMemOpParams *operations, unsigned flags)) \
	F(cuStreamWriteValue32_v2, (CUstream stream, CUdeviceptr addr, unsigned value, unsigned flags)) \
	F(cuStreamWaitValue32_v2, (CUstream stream, CUdeviceptr addr, unsigned value, unsigned flags))

#endif
