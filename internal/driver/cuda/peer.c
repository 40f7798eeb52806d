// The driver calls of accel.PeerKernels.
#include "invoke.h"

static weft_result load_kernels(weft_library library, int ordinal, const char *ptx, weft_peer_kernels *kernels) {
	static const char *const names[] = WEFT_PEER_KERNEL_NAMES;
	CUdevice device;
	CUmodule module;
	CUfunction function;
	TRY(CALL(library, cuDeviceGet, &device, ordinal));
	TRY(CALL(library, cuDeviceGetAttribute, &kernels->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
	TRY(CALL(library, cuModuleLoadData, &module, ptx));
	for (int i = 0; i < WEFT_PEER_KERNEL_COUNT; i++) {
		TRY(CALL(library, cuModuleGetFunction, &function, module, names[i]));
		kernels->handles[i] = (uintptr_t)function;
	}
	return (weft_result){0};
}

weft_peer_kernels weft_cuda_load_peer_kernels(weft_context context, int ordinal, const char *ptx) {
	weft_peer_kernels kernels = {0};
	weft_result result = IN(context, load_kernels(context.library, ordinal, ptx, &kernels));
	kernels.result = result;
	return kernels;
}

static weft_result launch_kernel(weft_context context, uintptr_t stream, uintptr_t function, weft_grid grid, void *parameter) {
	return CALL_IN(context, cuLaunchKernel, (CUfunction)function, grid.columns, grid.rows, 1, grid.threads, 1, 1, 0, (CUstream)stream, &parameter, NULL);
}

weft_result weft_cuda_launch_peer_collective(weft_context context, uintptr_t stream, uintptr_t function, weft_grid grid, weft_peer_collective_launch launch) {
	return launch_kernel(context, stream, function, grid, &launch);
}

weft_result weft_cuda_launch_peer_transfers(weft_context context, uintptr_t stream, uintptr_t function, weft_grid grid, weft_peer_transfers_launch launch) {
	return launch_kernel(context, stream, function, grid, &launch);
}

weft_result weft_cuda_queue_word_ops(weft_context context, uintptr_t stream, weft_word_ops ops) {
	CUstreamBatchMemOpParams all[sizeof ops.list / sizeof *ops.list];
	for (unsigned i = 0; i < ops.count; i++) { // a wait and a write have the same layout
		all[i] = (CUstreamBatchMemOpParams){.pad = {0}};
		all[i].waitValue.operation = ops.list[i].waits ? CU_STREAM_MEM_OP_WAIT_VALUE_32 : CU_STREAM_MEM_OP_WRITE_VALUE_32;
		all[i].waitValue.address = ops.list[i].address;
		all[i].waitValue.value = ops.list[i].value;
		all[i].waitValue.flags = ops.list[i].waits ? CU_STREAM_WAIT_VALUE_AND : CU_STREAM_WRITE_VALUE_DEFAULT;
	}
	return CALL_IN(context, cuStreamBatchMemOp_v2, (CUstream)stream, ops.count, all, 0);
}
