// Devices, contexts and error names.
#include "double.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 16 };

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
bool initialized;

static char addresses[MAX_GPUS][16]; // by GPU
static int installed;
static bool configured; // by CUDA_DOUBLE_GPUS

static struct CUctx_st primary[MAX_GPUS]; // by device
static int visible;

static __thread CUcontext stack[MAX_DEPTH];
static __thread int depth;

#define REQUIRE_DEVICE(device) REQUIRE(device >= 0 && device < visible, CUDA_ERROR_INVALID_DEVICE)

int host_number(void) { return atoi(getenv("CUDA_DOUBLE_HOST") ?: "0"); }

static const char *next_entry(const char *list) {
	list += strcspn(list, ",");
	return list + (*list == ',');
}

static void install_gpus(void) {
	const char *list = getenv("CUDA_DOUBLE_GPUS");
	configured = list && *list;
	list = configured ? list : "0000:3B:00.0,0000:AF:00.0";
	for (installed = 0; *list && installed < MAX_GPUS; list = next_entry(list))
		snprintf(addresses[installed++], sizeof *addresses, "%.*s", (int)strcspn(list, ","), list);
}

static CUuuid uuid_of(int gpu) {
	CUuuid uuid = {"weft-double"};
	uuid.bytes[14] = host_number();
	uuid.bytes[15] = gpu;
	return uuid;
}

// parse_entry returns the GPU that the first entry of a list names by number or UUID, or -1.
static int parse_entry(const char *list) {
	char *end;
	long number = strtol(list, &end, 10);
	if (end > list)
		return number >= 0 && number < installed ? number : -1;
	for (int gpu = 0; gpu < installed; gpu++) {
		char text[48] = "GPU-";
		CUuuid uuid = uuid_of(gpu);
		for (int i = 0; i < 16; i++)
			sprintf(text + strlen(text), i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", (unsigned char)uuid.bytes[i]);
		if (!strncmp(list, text, strlen(text)))
			return gpu;
	}
	return -1;
}

// The list ends at the first entry that names no GPU: see "CUDA Environment Variables" in the
// Programming Guide.
static void find_devices(void) {
	const char *list = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7";
	for (int gpu; (gpu = parse_entry(list)) >= 0 && ordinal_of(gpu) == HIDDEN; list = next_entry(list)) {
		primary[visible] = (struct CUctx_st){.device = visible, .gpu = gpu};
		visible++;
	}
}

CUresult cuInit(unsigned flags) {
	REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
	pthread_mutex_lock(&lock);
	if (!initialized) {
		install_gpus();
		find_devices();
	}
	bool found = initialized = visible > 0;
	pthread_mutex_unlock(&lock);
	return found ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
	ENTER();
	*count = visible;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
	ENTER();
	REQUIRE_DEVICE(ordinal);
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
	ENTER();
	REQUIRE_DEVICE(device);
	*uuid = uuid_of(primary[device].gpu);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int room, CUdevice device) {
	ENTER();
	REQUIRE_DEVICE(device);
	snprintf(address, room, "%s", addresses[primary[device].gpu]);
	return CUDA_SUCCESS;
}

bool exports_dma_buf(int gpu) { return configured || gpu == 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
	ENTER();
	REQUIRE_DEVICE(device);
	REQUIRE(which == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED || which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, CUDA_ERROR_NOT_SUPPORTED);
	*value = which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? MULTIPROCESSORS : exports_dma_buf(primary[device].gpu);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	ENTER();
	REQUIRE_DEVICE(device);
	counts.contexts += !primary[device].active;
	primary[device].active = true;
	*context = &primary[device];
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
	ENTER();
	REQUIRE_DEVICE(device);
	*flags = 0;
	*active = primary[device].active;
	return CUDA_SUCCESS;
}

CUdevice ordinal_of(int gpu) {
	for (CUdevice device = 0; device < visible; device++)
		if (primary[device].gpu == gpu)
			return device;
	return HIDDEN;
}

int gpu_of(CUdevice device) { return device >= 0 && device < visible ? primary[device].gpu : -1; }

bool can_reach(CUdevice from, int gpu) { return gpu_of(from) >= 0 && (gpu_of(from) == gpu || !getenv("CUDA_DOUBLE_NO_PEERS")); }

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
	ENTER();
	REQUIRE_DEVICE(device);
	REQUIRE_DEVICE(peer);
	*can = device != peer && can_reach(device, gpu_of(peer));
	return CUDA_SUCCESS;
}

static __thread CUcontext running_context;

void set_running_context(CUcontext context) { running_context = context; }

CUcontext current_context(void) { return running_context ?: depth > 0 ? stack[depth - 1] : NULL; }

static bool is_primary(CUcontext context) { return context == &primary[context->device]; }

bool is_peer(CUcontext context, CUcontext peer) {
	for (size_t i = 0; i < sizeof context->peers / sizeof *context->peers; i++)
		if (context->peers[i] == peer)
			return true;
	return false;
}

static CUresult push(CUcontext context) {
	REQUIRE(context && context->active, CUDA_ERROR_INVALID_CONTEXT);
	REQUIRE(depth < MAX_DEPTH, CUDA_ERROR_OUT_OF_MEMORY);
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
	ENTER();
	return push(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
	ENTER_CONTEXT();
	*context = stack[--depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
	ENTER();
	*context = current_context();
	return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
	ENTER();
	REQUIRE(flags == 0, CUDA_ERROR_NOT_SUPPORTED);
	REQUIRE_DEVICE(device);
	REQUIRE(*context = malloc(sizeof **context), CUDA_ERROR_OUT_OF_MEMORY);
	**context = (struct CUctx_st){.device = device, .gpu = primary[device].gpu, .active = true};
	counts.contexts++;
	return push(*context);
}

CUresult cuCtxGetFlags(unsigned *flags) {
	ENTER_CONTEXT();
	*flags = current_context()->flags;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
	ENTER_CONTEXT();
	*device = current_context()->device;
	return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
	ENTER_CONTEXT();
	CUcontext own = current_context();
	REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(peer && peer->active && peer != own, CUDA_ERROR_INVALID_CONTEXT);
	REQUIRE(peer->device != own->device && can_reach(own->device, peer->gpu), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
	REQUIRE(!is_peer(own, peer), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
	REQUIRE(is_peer(own, NULL), CUDA_ERROR_OUT_OF_MEMORY);
	CUcontext *unused = own->peers;
	while (*unused)
		unused++;
	*unused = peer;
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
	ENTER_CONTEXT();
	run_all_copies();
	return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags) {
	ENTER_CONTEXT();
	current_context()->flags = flags;
	return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext context) {
	ENTER_CONTEXT();
	REQUIRE(context == current_context() && !is_primary(context), CUDA_ERROR_INVALID_CONTEXT);
	depth--;
	context->active = false; // not freed, so that a later use can be recognized
	return CUDA_SUCCESS;
}

static const struct error {
	CUresult code;
	const char *name, *text;
} errors[] = {
#define ERROR(code, text) {code, #code, text}
	ERROR(CUDA_SUCCESS, "success"),
	ERROR(CUDA_ERROR_INVALID_VALUE, "bad argument"),
	ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
	ERROR(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded"),
	ERROR(CUDA_ERROR_NO_DEVICE, "no device is visible"),
	ERROR(CUDA_ERROR_INVALID_DEVICE, "no such device"),
	ERROR(CUDA_ERROR_INVALID_CONTEXT, "wrong context, or none"),
	ERROR(CUDA_ERROR_ALREADY_MAPPED, "an earlier allocation at that address is still mapped"),
	ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the two GPUs cannot reach each other"),
	ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is enabled already"),
	ERROR(CUDA_ERROR_INVALID_HANDLE, "bad handle"),
	ERROR(CUDA_ERROR_INVALID_PTX, "bad PTX"),
	ERROR(CUDA_ERROR_NOT_FOUND, "no such name"),
	ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel cannot reach that address"),
	ERROR(CUDA_ERROR_NOT_READY, "still running"),
	ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "pinned already"),
	ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "not pinned"),
	ERROR(CUDA_ERROR_NOT_SUPPORTED, "the double does not do that"),
};

static struct error find_error(CUresult code) {
	for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
		if (errors[i].code == code)
			return errors[i];
	return (struct error){0};
}

CUresult cuGetErrorName(CUresult code, const char **name) {
	return (*name = find_error(code).name) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
	return (*text = find_error(code).text) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
