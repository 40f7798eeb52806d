// The driver calls of an accel.Engine.
#include "invoke.h"

enum { MAX_BLOCKS = 8192 }; // several times what a GPU runs at once, so that the last blocks finish close together

static weft_result load_kernels(weft_library library, const char *ptx, weft_collective_kernels *kernels) {
#define NAME(name) "weft_" #name,
	static const char *const names[] = {WEFT_KERNELS(NAME)};
	CUmodule module;
	TRY(CALL(library, cuModuleLoadData, &module, ptx));
	for (int i = 0; i < WEFT_KERNEL_COUNT; i++) { // this also loads a kernel that would otherwise be loaded lazily
		CUfunction function;
		TRY(CALL(library, cuModuleGetFunction, &function, module, names[i]));
		kernels->handles[i] = (uintptr_t)function;
	}
	return (weft_result){0};
}

weft_collective_kernels weft_cuda_load_collective_kernels(weft_context context, const char *ptx) {
	weft_collective_kernels kernels = {0};
	weft_result result = IN(context, load_kernels(context.library, ptx, &kernels));
	kernels.result = result;
	return kernels;
}

weft_result weft_cuda_enable_peer(weft_context context, weft_context peer) {
	weft_result result = CALL_IN(context, cuCtxEnablePeerAccess, (CUcontext)peer.handle, 0);
	return result.code == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? (weft_result){0} : result;
}

weft_result weft_cuda_device_address(weft_context context, uintptr_t addr) {
	CUdeviceptr mapped = 0;
	weft_result result = CALL_IN(context, cuPointerGetAttribute, &mapped, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, addr);
	return with_value(result, mapped);
}

static weft_result map_host(weft_library library, void *addr, size_t n) {
	CUdeviceptr mapped = 0;
	TRY(CALL(library, cuMemHostRegister_v2, addr, n, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
	weft_result result = CALL(library, cuMemHostGetDevicePointer_v2, &mapped, addr, 0);
	if (result.code != CUDA_SUCCESS)
		(void)CALL(library, cuMemHostUnregister, addr);
	return with_value(result, mapped);
}

weft_result weft_cuda_map_host(weft_context context, uintptr_t addr, size_t n) {
	return IN(context, map_host(context.library, (void *)addr, n));
}

weft_result weft_cuda_write_word(weft_context context, uintptr_t stream, uintptr_t word, uint32_t value) {
	return CALL_IN(context, cuStreamWriteValue32_v2, (CUstream)stream, word, value, CU_STREAM_WRITE_VALUE_DEFAULT);
}

weft_result weft_cuda_launch(weft_context context, uintptr_t stream, uintptr_t function, unsigned rows, weft_launch launch) {
	unsigned long long vectors = 1;
	for (unsigned row = 0; row < rows; row++) {
		const unsigned long long *words = launch.words + launch.scales + row * (1 + launch.inputs + launch.outputs);
		unsigned long long needed = (words[0] + words[1] % WEFT_VECTOR + WEFT_VECTOR - 1) / WEFT_VECTOR;
		vectors = needed > vectors ? needed : vectors;
	}
	unsigned long long blocks = (vectors + WEFT_THREADS - 1) / WEFT_THREADS, most = MAX_BLOCKS / rows;
	void *parameters[] = {&launch};
	return CALL_IN(context, cuLaunchKernel, (CUfunction)function, blocks < most ? blocks : most, rows, 1, WEFT_THREADS, 1, 1, 0,
	               (CUstream)stream, parameters, NULL);
}

weft_result weft_cuda_synchronize_context(weft_context context) { return CALL_IN(context, cuCtxSynchronize); }
