// Allocations. A device address lies in an arena that the CPU cannot touch, and
// its content in a memfd that is mapped somewhere else.
#include "double.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const size_t ARENA_SIZE = 16ull << 30, ALIGNMENT = 512;

struct allocation *allocations;

static uintptr_t arena;
static uint64_t last_id;

static bool in_arena(uintptr_t addr) { return arena && addr - arena < ARENA_SIZE; }

struct allocation *find_overlap(uintptr_t addr, size_t n) {
	struct allocation *a = allocations;
	while (a && a->base + a->size <= addr)
		a = a->next;
	return a && a->base < addr + n ? a : NULL;
}

struct allocation *find_allocation(uintptr_t addr) { return find_overlap(addr, 1); }

char *locate(uintptr_t addr, size_t n) {
	if (reservation_of(addr).size)
		return locate_virtual(addr, n);
	struct allocation *a = find_allocation(addr);
	if (!a)
		return in_arena(addr) ? NULL : (char *)addr;
	return n <= a->size - (addr - a->base) ? a->bytes + (addr - a->base) : NULL;
}

struct allocation *insert(enum kind kind, uintptr_t base, size_t n, char *bytes) {
	struct allocation **link = &allocations, *a = malloc(sizeof *a);
	if (!a)
		abort();
	while (*link && (*link)->base < base)
		link = &(*link)->next;
	*a = (struct allocation){
		.next = *link, .kind = kind, .gpu = current_context()->gpu, .context = current_context(),
		.id = ++last_id, .base = base, .size = n, .bytes = bytes,
	};
	return *link = a;
}

// Returns the lowest address that fits, so that a freed address is soon reused. An allocation need
// not start a page, but never shares one, because a page's descriptor is the file of one
// allocation.
static uintptr_t find_room(size_t n) {
	if (!arena) {
		void *reserved = mmap(NULL, ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		REQUIRE(reserved != MAP_FAILED, 0);
		arena = (uintptr_t)reserved;
	}
	uintptr_t base = arena, page = getpagesize();
	for (struct allocation *a = allocations; a; a = a->next) {
		uintptr_t first_page = a->base & -page, end = a->base + a->size;
		if (!in_arena(a->base))
			continue;
		if (base < first_page && n <= first_page - base)
			break;
		base = end % page ? (end & -page) + page + ALIGNMENT : end;
	}
	return in_arena(base) && n <= arena + ARENA_SIZE - base ? base : 0;
}

struct allocation *map_device_memory(enum kind kind, int fd, size_t n) {
	uintptr_t base = find_room(n);
	REQUIRE(base, NULL);
	char *bytes = mmap(NULL, n, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return bytes == MAP_FAILED ? NULL : insert(kind, base, n, bytes);
}

void release(struct allocation *a) {
	run_all_copies();
	struct allocation **link = &allocations;
	while (*link != a)
		link = &(*link)->next;
	*link = a->next;
	if (a->kind == VIRTUAL)
		mmap(a->bytes, a->size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	else if (a->kind != PINNED)
		munmap(a->bytes, a->size);
	if (a->backing)
		drop_backing(a->backing);
	if (a->kind == DEVICE || a->kind == POOLED)
		close(a->origin.fd);
	free(a);
}

CUresult allocate(enum kind kind, CUdeviceptr *addr, size_t n) {
	REQUIRE(n > 0, CUDA_ERROR_INVALID_VALUE);
	int fd = memfd_create("weft-gpu-double", MFD_CLOEXEC);
	REQUIRE(fd >= 0, CUDA_ERROR_OUT_OF_MEMORY);
	struct stat file;
	struct allocation *a = ftruncate(fd, n) || fstat(fd, &file) ? NULL : map_device_memory(kind, fd, n);
	if (!a) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	a->origin = (struct origin){
		.pid = getpid(), .fd = fd, .gpu = current_context()->gpu,
		.id = a->id, .base = a->base, .size = n, .inode = file.st_ino,
	};
	*addr = a->base;
	return CUDA_SUCCESS;
}

bool has_access(const struct allocation *a) {
	CUcontext own = current_context();
	if (a->kind == VIRTUAL)
		return a->access & 1u << own->device;
	if (a->backing)
		return a->gpu == own->gpu || a->backing->access & 1u << own->device;
	return a->kind == MANAGED || a->context == own || (a->kind == DEVICE && is_peer(own, a->context));
}

CUresult cuMemAlloc_v2(CUdeviceptr *addr, size_t n) {
	ENTER_CONTEXT();
	REQUIRE_NO_CAPTURE();
	await_drains();
	return allocate(DEVICE, addr, n);
}

CUresult cuMemAllocManaged(CUdeviceptr *addr, size_t n, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE(n > 0 && flags == CU_MEM_ATTACH_GLOBAL, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(n <= ARENA_SIZE, CUDA_ERROR_OUT_OF_MEMORY);
	char *bytes = mmap(NULL, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	REQUIRE(bytes != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
	*addr = insert(MANAGED, (uintptr_t)bytes, n, bytes)->base;
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr addr) {
	ENTER_CONTEXT();
	REQUIRE_NO_CAPTURE();
	struct allocation *a = find_allocation(addr);
	REQUIRE(a && a->base == addr && a->kind != VIRTUAL && a->kind != PINNED, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(a->kind != IMPORTED || a->backing, CUDA_ERROR_INVALID_VALUE);
	release(a);
	return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **addr, size_t n, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE(flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP), CUDA_ERROR_NOT_SUPPORTED);
	REQUIRE(*addr = malloc(n), CUDA_ERROR_OUT_OF_MEMORY);
	insert(PINNED, (uintptr_t)*addr, n, memset(*addr, 0x55, n));
	return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *addr, size_t n, unsigned flags) {
	ENTER_CONTEXT();
	REQUIRE((flags & ~CU_MEMHOSTREGISTER_DEVICEMAP) == CU_MEMHOSTREGISTER_PORTABLE, CUDA_ERROR_NOT_SUPPORTED);
	REQUIRE(addr && n > 0 && !in_arena((uintptr_t)addr), CUDA_ERROR_INVALID_VALUE);
	REQUIRE(!find_overlap((uintptr_t)addr, n), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
	insert(PINNED, (uintptr_t)addr, n, addr)->mapped = flags & CU_MEMHOSTREGISTER_DEVICEMAP;
	return CUDA_SUCCESS;
}

static const uintptr_t MAPPED = 1ull << 62; // marks the device's address of registered memory

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *mapped, void *addr, unsigned flags) {
	ENTER_CONTEXT();
	struct allocation *a = find_allocation((uintptr_t)addr);
	REQUIRE(a && a->mapped && flags == 0, CUDA_ERROR_INVALID_VALUE);
	*mapped = (uintptr_t)addr | MAPPED;
	return CUDA_SUCCESS;
}

char *locate_mapped(uintptr_t addr, size_t n) {
	struct allocation *a = find_allocation(addr & ~MAPPED);
	return a && a->kind == PINNED && a->mapped == !!(addr & MAPPED) ? locate(addr & ~MAPPED, n) : NULL;
}

CUresult cuMemHostUnregister(void *addr) {
	ENTER_CONTEXT();
	struct allocation *a = find_allocation((uintptr_t)addr);
	REQUIRE(a && a->kind == PINNED && a->bytes == addr, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
	release(a);
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute which, CUdeviceptr addr) {
	ENTER();
	struct allocation *a = find_allocation(addr);
	REQUIRE(a && which == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(a->kind != VIRTUAL, CUDA_ERROR_NOT_SUPPORTED);
	a->sync_memory_ops = *(const unsigned *)value;
	return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr addr) {
	ENTER_CONTEXT();
	struct allocation *a = find_allocation(addr);
	REQUIRE(a, CUDA_ERROR_NOT_FOUND);
	*base = a->base;
	*size = a->size;
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr addr) {
	ENTER();
	struct allocation *a = find_allocation(addr);
	if (a && which == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
		REQUIRE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
		*(CUdeviceptr *)value = a->mapped ? addr | MAPPED : addr;
		return CUDA_SUCCESS;
	}
	REQUIRE(a && which == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, CUDA_ERROR_INVALID_VALUE);
	*(unsigned long long *)value = a->backing ? a->backing->id : 0;
	return CUDA_SUCCESS;
}

// It needs no context, and an address that the driver does not know is no error.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **values, CUdeviceptr addr) {
	ENTER();
	static const struct allocation unknown = {.kind = PINNED, .gpu = -1};
	const struct allocation *a = find_allocation(addr) ?: &unknown;
	struct range range = a->kind == VIRTUAL ? reservation_of(addr) : (struct range){a->base, a->size};
	for (unsigned i = 0; i < count; i++) {
		switch (which[i]) {
		case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
			*(unsigned *)values[i] = a == &unknown ? 0 : a->kind == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
			break;
		case CU_POINTER_ATTRIBUTE_CONTEXT:
			*(CUcontext *)values[i] = a->kind == POOLED || a->backing ? NULL : a->context;
			break;
		case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
			*(unsigned *)values[i] = a->sync_memory_ops || (a->kind == VIRTUAL && a->context->flags & CU_CTX_SYNC_MEMOPS);
			break;
		case CU_POINTER_ATTRIBUTE_BUFFER_ID:
			*(unsigned long long *)values[i] = a->id;
			break;
		case CU_POINTER_ATTRIBUTE_IS_MANAGED:
			*(unsigned *)values[i] = a->kind == MANAGED;
			break;
		case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
			*(int *)values[i] = ordinal_of(a->gpu);
			break;
		case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
			*(unsigned *)values[i] = a->kind == DEVICE;
			break;
		case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
			*(CUdeviceptr *)values[i] = range.base;
			break;
		case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
			*(size_t *)values[i] = range.size;
			break;
		case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
			*(unsigned long long *)values[i] = a->backing && a->backing->exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
			break;
		case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
			*(void **)values[i] = a->kind == VIRTUAL ? NULL : a->backing;
			break;
		default:
			return CUDA_ERROR_NOT_SUPPORTED;
		}
	}
	return CUDA_SUCCESS;
}
