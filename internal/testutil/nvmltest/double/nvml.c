// A double of NVML. Faults affect only the second GPU, so that tests can check that the first is healthy.
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct nvmlDevice_st { unsigned bus; };
struct nvmlEventSet_st { int xid_pending; };

static struct nvmlDevice_st gpus[] = {{0x3b}, {0xaf}};
static int sessions;

// trait returns 0 if the word is absent, N for word=N, and else 1.
static long trait(const char *word) {
	const char *all = getenv("NVML_DOUBLE"), *at = all ? strstr(all, word) : NULL;
	if (!at) return 0;
	at += strlen(word);
	return *at == '=' ? atol(at + 1) : 1;
}

static long fault(nvmlDevice_t d, const char *word) { return d.handle == &gpus[1] ? trait(word) : 0; }

#define SESSION if (!sessions) return NVML_ERROR_UNINITIALIZED
#define DEVICE(d) SESSION; if (d.handle != &gpus[0] && d.handle != &gpus[1]) return NVML_ERROR_INVALID_ARGUMENT
#define LINK(d, link) DEVICE(d); if (trait("pcie")) return NVML_ERROR_NOT_SUPPORTED; \
	if (link >= (trait("bridge") ? 12 : 18)) return NVML_ERROR_INVALID_ARGUMENT

const char *nvmlErrorString(nvmlReturn_t r) {
	switch (r) {
	case NVML_ERROR_DRIVER_NOT_LOADED: return "Driver Not Loaded";
	case NVML_ERROR_LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
	case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
	case NVML_ERROR_NO_PERMISSION: return "Insufficient Permissions";
	default: return "Unknown Error";
	}
}

nvmlReturn_t nvmlInit_v2(void) {
	while (trait("hang")) pause();
	if (trait("unloaded")) return NVML_ERROR_DRIVER_NOT_LOADED;
	if (trait("mismatch")) return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
	sessions++;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) { SESSION; sessions--; return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *n) { SESSION; *n = 2; return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned i, nvmlDevice_t *d) {
	SESSION;
	if (i > 1) return NVML_ERROR_INVALID_ARGUMENT;
	if (i == 1 && trait("lost")) return NVML_ERROR_GPU_IS_LOST;
	if (i == 1 && trait("forbidden")) return NVML_ERROR_NO_PERMISSION;
	d->handle = &gpus[i];
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *pci) {
	DEVICE(d);
	*pci = (nvmlPciInfo_t){.bus = d.handle->bus};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *s, unsigned n) {
	DEVICE(d);
	snprintf(s, n, "GPU-00000000-0000-4000-8000-%012x", d.handle->bus);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *s, unsigned n) { DEVICE(d); snprintf(s, n, "Double"); return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *m) { DEVICE(d); m->total = 80ull << 30; return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t d, nvmlBAR1Memory_t *m) {
	DEVICE(d);
	m->bar1Total = fault(d, "small-bar") ? 256 << 20 : 128ull << 30;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuP2PCapsIndex_t i, nvmlGpuP2PStatus_t *s) {
	DEVICE(a);
	DEVICE(b);
	*s = trait("no-p2p") ? NVML_P2P_STATUS_CHIPSET_NOT_SUPPORTED : NVML_P2P_STATUS_OK;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int n, nvmlFieldValue_t *fields) {
	DEVICE(d);
	for (nvmlFieldValue_t *f = fields; f < fields + n; f++) {
		f->nvmlReturn = NVML_SUCCESS;
		f->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
		f->value.ullVal = ~0ull; // only the member that the type names has a meaning
		switch (f->fieldId) {
		case NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON: f->value.uiVal = 20000; break;
#ifndef OLD
		case NVML_FI_DEV_NVLINK_GET_SPEED: f->value.uiVal = 26562; break;
		case NVML_FI_DEV_C2C_LINK_COUNT: f->value.uiVal = trait("grace") ? 10 : 0; break;
		case NVML_FI_DEV_C2C_LINK_GET_STATUS: f->value.uiVal = 1; break;
		case NVML_FI_DEV_C2C_LINK_GET_MAX_BW: f->value.uiVal = 45000; break;
		case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: f->value.uiVal = fault(d, "recovery"); break;
#endif
		default: f->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
		}
	}
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t d, unsigned link, nvmlEnableState_t *s) {
	LINK(d, link);
	*s = link < fault(d, "links-down") ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t d, unsigned link, nvmlPciInfo_t *pci) {
	LINK(d, link);
	*pci = trait("bridge") ? (nvmlPciInfo_t){.bus = gpus[d.handle == &gpus[0]].bus} : (nvmlPciInfo_t){.domain = ~0u, .bus = 0xff, .device = 0xff};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t d, unsigned link, nvmlNvLinkErrorCounter_t c, unsigned long long *n) {
	LINK(d, link);
	*n = link == 3 && c == NVML_NVLINK_ERROR_DL_RECOVERY ? fault(d, "retrained") : 0;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t d, nvmlMemoryErrorType_t t, nvmlEccCounterType_t c, unsigned long long *n) {
	DEVICE(d);
	if (fault(d, "falls-off")) return NVML_ERROR_GPU_IS_LOST;
	if (fault(d, "no-ecc")) return NVML_ERROR_NOT_SUPPORTED;
	*n = c != NVML_VOLATILE_ECC ? 99 : fault(d, t == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "single-bit" : "double-bit");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t d, nvmlEnableState_t *s) {
	DEVICE(d);
	*s = fault(d, "page-pending");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { SESSION; set->handle = calloc(1, sizeof *set->handle); return NVML_SUCCESS; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { SESSION; free(set.handle); return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t d, unsigned long long types, nvmlEventSet_t set) {
	DEVICE(d);
	if (types & nvmlEventTypeXidCriticalError && fault(d, "xid")) set.handle->xid_pending = 1;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *e, unsigned ms) {
	SESSION;
	if (!set.handle->xid_pending) return NVML_ERROR_TIMEOUT;
	set.handle->xid_pending = trait("storm");
	*e = (nvmlEventData_t){.device = {&gpus[1]}, .eventType = nvmlEventTypeXidCriticalError, .eventData = trait("xid")};
	return NVML_SUCCESS;
}

#ifndef OLD
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t d, unsigned link, nvmlIntNvLinkDeviceType_t *t) {
	LINK(d, link);
	*t = trait("bridge") ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
	DEVICE(d);
	*corrected = *uncorrected = 0;
	*pending = fault(d, "row-pending");
	*failed = fault(d, "row-failed");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *now, unsigned *next) { DEVICE(d); *now = *next = fault(d, "mig"); return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t d, nvmlGpuFabricInfo_t *f) {
	DEVICE(d);
	if (trait("bridge") || trait("pcie")) return NVML_ERROR_NOT_SUPPORTED;
	f->state = fault(d, "fabric-waits") ? NVML_GPU_FABRIC_STATE_IN_PROGRESS : NVML_GPU_FABRIC_STATE_COMPLETED;
	f->status = fault(d, "fabric-failed") ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
	return NVML_SUCCESS;
}
#endif
