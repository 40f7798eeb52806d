// Modules and launches. The double cannot run PTX: it knows the binding's kernels by name.
#include "double.h"

#include <stdlib.h>
#include <string.h>

#include "batch.h"
#include "collective.h"
#include "peer.h"

struct CUmod_st {
	CUcontext context;
	char *ptx;
};

struct CUfunc_st {
	CUcontext context;
	unsigned capacity; // of a copying kernel
	int collective, peer;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
	ENTER_CONTEXT();
	REQUIRE(strstr(image, ".target sm_") && !getenv("CUDA_DISABLE_PTX_JIT"), CUDA_ERROR_INVALID_PTX);
	run_copies_of(current_context());
	REQUIRE(*module = malloc(sizeof **module), CUDA_ERROR_OUT_OF_MEMORY);
	**module = (struct CUmod_st){.context = current_context(), .ptx = strdup(image)};
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
	ENTER_CONTEXT();
	REQUIRE(module->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
	unsigned capacity = !strcmp(name, "weft_copy_few")    ? WEFT_FEW_COPIES
	                    : !strcmp(name, "weft_copy_tiny") ? WEFT_TINY_COPIES
	                    : !strcmp(name, "weft_copy_many") ? WEFT_MANY_COPIES
	                                                      : 0;
	int collective = collective_kernel(name), peer = peer_kernel(name);
	REQUIRE((capacity || collective >= 0 || peer >= 0) && strstr(module->ptx, name), CUDA_ERROR_NOT_FOUND);
	REQUIRE(*function = malloc(sizeof **function), CUDA_ERROR_OUT_OF_MEMORY);
	**function = (struct CUfunc_st){.context = module->context, .capacity = capacity, .collective = collective, .peer = peer};
	return CUDA_SUCCESS;
}

bool kernel_reaches(uintptr_t addr, size_t n) {
	struct allocation *a = find_allocation(addr);
	if (!a || !locate(addr, n))
		return false;
	for (; a && a->base < addr + n; a = a->next) // virtual memory may have several chunks
		if (!has_access(a))
			return false;
	return true;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream, void **parameters, void **extra) {
	ENTER_CONTEXT();
	REQUIRE(function && function->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
	REQUIRE(gridX > 0 && gridY > 0 && gridZ == 1, CUDA_ERROR_INVALID_VALUE);
	bool rows_of_block = function->capacity == WEFT_TINY_COPIES;
	unsigned rows = rows_of_block ? blockY : gridY;
	REQUIRE(blockY > 0 && (rows_of_block ? gridY : blockY) == 1, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(blockX >= 16 && blockX * blockY <= 1024 && blockZ == 1 && !sharedBytes && !extra, CUDA_ERROR_INVALID_VALUE);
	if (function->peer >= 0)
		return blockX <= WEFT_PEER_THREADS ? queue_peer_kernel(stream, function->peer, gridX, gridY, parameters[0]) : CUDA_ERROR_INVALID_VALUE;
	if (function->collective >= 0)
		return blockX == WEFT_THREADS ? queue_collective(stream, function->collective, gridX, gridY, parameters[0]) : CUDA_ERROR_INVALID_VALUE;
	REQUIRE(rows <= function->capacity, CUDA_ERROR_INVALID_VALUE);
	const weft_copy *copies = parameters[0];
	for (const weft_copy *c = copies + rows; c-- > copies;) { // backwards, since blocks run in any order
		REQUIRE(kernel_reaches(c->dst, c->n) && kernel_reaches(c->src, c->n), CUDA_ERROR_ILLEGAL_ADDRESS);
		CUresult code = queue_copy(stream, c->dst, c->src, c->n);
		REQUIRE(code == CUDA_SUCCESS, code);
	}
	const weft_signal *signal = parameters[1];
	REQUIRE(signal->slot < WEFT_SIGNAL_SLOTS, CUDA_ERROR_ILLEGAL_ADDRESS);
	return signal->word ? queue_store(stream, signal->word, signal->number) : CUDA_SUCCESS;
}
