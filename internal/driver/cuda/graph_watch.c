// A watch tells when a graph is gone. It is a count of its owners, which are the graph and the caller. The
// graph may outlive everything else, so the last owner frees the count.
#include "invoke.h"

#include <stdlib.h>

static void release(void *owners) {
	if (__atomic_sub_fetch((int *)owners, 1, __ATOMIC_ACQ_REL) == 0)
		free(owners);
}

static weft_result give_to_graph(weft_library library, CUgraph graph, int *owners) {
	CUuserObject object;
	weft_result result = CALL(library, cuUserObjectCreate, &object, owners, release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
	if (result.code != CUDA_SUCCESS)
		return result;
	++*owners;
	result = CALL(library, cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
	if (result.code != CUDA_SUCCESS)
		(void)CALL(library, cuUserObjectRelease, object, 1);
	return result;
}

weft_result weft_cuda_watch_graph(weft_context context, uintptr_t graph) {
	int *owners = malloc(sizeof *owners);
	if (!owners)
		return (weft_result){.code = CUDA_ERROR_OUT_OF_MEMORY, .call = "malloc"};
	*owners = 1;
	weft_result result = IN(context, give_to_graph(context.library, (CUgraph)graph, owners));
	if (result.code != CUDA_SUCCESS)
		release(owners);
	return with_value(result, (uintptr_t)owners);
}

int weft_cuda_is_graph_gone(uintptr_t watch) { return __atomic_load_n((int *)watch, __ATOMIC_ACQUIRE) == 1; }

void weft_cuda_release_watch(uintptr_t watch) { release((void *)watch); }
