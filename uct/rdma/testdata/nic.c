// A libibverbs wrapper that makes Soft-RoCE look like a hardware NIC with tight limits, with memory
// windows, and with access to the CUDA double's first GPU. Functions that are not defined here come
// from the real library. The wrapper keeps a journal for the test to read, and needs both ends of a
// connection to be in the same process.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#undef ibv_reg_mr
#undef ibv_query_port
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { MAX_MESSAGE = 100000, MAX_DEPTH = 64, MAX_READS = 2, MAX_INLINE = 40, PAGE = 4096 };
enum { TAKES_DMABUF = 1, REFUSES_DMABUF = 2, TAKES_PEER_MEMORY = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_context_ops real_ops;
static int abilities = TAKES_DMABUF;
static char journal[1 << 16];
static size_t written;

// A range is a region of GPU memory, or a window.
static struct range {
	const void *owner;
	uint64_t addr, len;
	uint32_t rkey; // of a window
	char *mapping; // of GPU memory
	size_t shift;  // what to subtract from addr to get the address that Soft-RoCE uses
} ranges[1024];

#define EACH_RANGE(r) for (struct range *r = ranges; r < ranges + sizeof ranges / sizeof *ranges; r++)

static void note(const char *format, ...) {
	va_list args;
	va_start(args, format);
	pthread_mutex_lock(&lock);
	if (written < sizeof journal - 128)
		written += vsnprintf(journal + written, 128, format, args);
	pthread_mutex_unlock(&lock);
	va_end(args);
}

int nic_reset(int new_abilities) {
	abilities = new_abilities;
	return written = 0;
}

// nic_journal moves the journal to out, which has room for it, and returns its length.
int nic_journal(char *out) {
	pthread_mutex_lock(&lock);
	int n = written;
	memcpy(out, journal, n);
	written = 0;
	pthread_mutex_unlock(&lock);
	return n;
}

// replace overwrites owner's entry with the given range, and returns the old entry. A NULL owner
// selects a free entry.
static struct range replace(const void *owner, struct range with) {
	struct range old = {0};
	pthread_mutex_lock(&lock);
	EACH_RANGE(r) {
		if (r->owner == owner) {
			old = *r;
			*r = with;
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	return old;
}

// translate converts an address to the one that Soft-RoCE uses, and returns "host" or "gpu".
static const char *translate(uint64_t *addr) {
	const char *place = "host";
	pthread_mutex_lock(&lock);
	EACH_RANGE(r) {
		if (r->mapping && *addr - r->addr < r->len) {
			place = "gpu";
			*addr -= r->shift;
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	return place;
}

// Soft-RoCE checks an access only against the region behind a window.
static bool leaves_its_window(uint32_t rkey, uint64_t addr, uint64_t len) {
	bool is_window = false, inside = false;
	pthread_mutex_lock(&lock);
	EACH_RANGE(r) {
		if (r->owner && !r->mapping && r->rkey == rkey) { // two devices may have the same key
			is_window = true;
			inside |= len <= r->len && addr - r->addr <= r->len - len;
		}
	}
	pthread_mutex_unlock(&lock);
	return is_window && !inside;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused) {
	for (struct ibv_send_wr *w = first; w; w = w->next) {
		uint32_t len = w->num_sge ? w->sg_list->length : 0;
		if (len > MAX_MESSAGE || w->num_sge > 1 || (w->send_flags & IBV_SEND_INLINE && len > MAX_INLINE))
			return EINVAL;
		if (w->opcode != IBV_WR_RDMA_WRITE && w->opcode != IBV_WR_RDMA_READ)
			continue;
		if (leaves_its_window(w->wr.rdma.rkey, w->wr.rdma.remote_addr, len))
			w->wr.rdma.rkey = 0;
		note("%s %s %s %u%s%s\n", translate(&w->sg_list->addr), w->opcode == IBV_WR_RDMA_WRITE ? "writes" : "reads",
			translate(&w->wr.rdma.remote_addr), len, w->send_flags & IBV_SEND_FENCE ? " fenced" : "",
			w->send_flags & IBV_SEND_SIGNALED ? " signalled" : "");
	}
	return real_ops.post_send(qp, first, refused);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind) {
	struct ibv_mw_bind translated = *bind;
	translate(&translated.bind_info.addr);
	int result = real_ops.bind_mw(qp, mw, &translated);
	replace(mw, (struct range){0});
	replace(NULL, (struct range){mw, bind->bind_info.addr, bind->bind_info.length, mw->rkey, NULL, 0});
	return result;
}

static int dealloc_mw(struct ibv_mw *mw) {
	replace(mw, (struct range){0});
	return real_ops.dealloc_mw(mw);
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
	struct ibv_context *c = REAL(ibv_open_device)(device);
	if (c) {
		real_ops = c->ops;
		c->ops.post_send = post_send;
		c->ops.bind_mw = bind_mw;
		c->ops.dealloc_mw = dealloc_mw;
	}
	return c;
}

int ibv_query_device(struct ibv_context *c, struct ibv_device_attr *a) {
	int result = REAL(ibv_query_device)(c, a);
	a->vendor_id = 1;
	a->max_qp_wr = MAX_DEPTH;
	a->max_qp_rd_atom = a->max_qp_init_rd_atom = MAX_READS;
	return result;
}

int ibv_query_port(struct ibv_context *c, uint8_t port, struct _compat_ibv_port_attr *a) {
	int result = REAL(ibv_query_port)(c, port, a);
	((struct ibv_port_attr *)a)->max_msg_sz = MAX_MESSAGE;
	return result;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *a) {
	errno = EINVAL;
	return a->cap.max_send_wr > MAX_DEPTH || a->cap.max_inline_data > MAX_INLINE ? NULL : REAL(ibv_create_qp)(pd, a);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *a, int mask) {
	if (a->max_rd_atomic > MAX_READS || a->max_dest_rd_atomic > MAX_READS)
		return EINVAL;
	if (mask & IBV_QP_AV)
		note("path: GID %d, level %d, class %d\n", a->ah_attr.grh.sgid_index, a->ah_attr.sl, a->ah_attr.grh.traffic_class);
	return REAL(ibv_modify_qp)(qp, a, mask);
}

// cuda calls the CUDA double, whose functions take integers and pointers.
static int cuda(const char *name, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) {
	void *library = dlopen(getenv("WEFT_CUDA_LIBRARY"), RTLD_NOW);
	return ((int (*)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t))dlsym(library, name))(a, b, c, d, 0);
}

enum attribute { CONTEXT = 1, RANGE_START = 11 };

static uintptr_t attribute_of(uint64_t addr, enum attribute which) {
	uintptr_t value = 0, *values = &value;
	cuda("cuPointerGetAttributes", 1, (uintptr_t)&which, (uintptr_t)&values, addr);
	return value;
}

// The CUDA double's descriptor is a file with the content of the whole allocation. The allocation
// starts a page of the file, even if its address is not page-aligned.
static struct ibv_mr *register_gpu(struct ibv_pd *pd, int fd, uint64_t addr, size_t len, int access) {
	size_t base = attribute_of(addr, RANGE_START), shift = base % PAGE, skip = (addr - base) % PAGE;
	char *mapping = mmap(NULL, skip + len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, addr - base - skip);
	struct ibv_mr *mr = mapping == MAP_FAILED ? NULL : ibv_reg_mr_iova2(pd, mapping + skip, len, addr - shift, access);
	if (mr)
		replace(NULL, (struct range){mr, addr, len, 0, mapping, shift});
	return mr;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t len, uint64_t addr, int fd, int access) {
	errno = !(abilities & (TAKES_DMABUF | REFUSES_DMABUF)) ? EOPNOTSUPP : fd < 0 ? EBADF : EINVAL;
	if (errno != EINVAL)
		return NULL;
	bool taken = abilities & TAKES_DMABUF && offset == addr % PAGE;
	note(taken ? "DMA-buf\n" : "DMA-buf refused\n");
	return taken ? register_gpu(pd, fd, addr, len, access) : NULL;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t len, int access) {
	uintptr_t addr = (uintptr_t)start;
	struct ibv_mr *mr = REAL(ibv_reg_mr)(pd, start, len, access);
	if (mr || !(abilities & TAKES_PEER_MEMORY))
		return mr;
	uintptr_t context = attribute_of(addr, CONTEXT);
	if (!context)
		return NULL;
	int fd = -1;
	cuda("cuCtxPushCurrent_v2", context, 0, 0, 0);
	cuda("cuMemGetHandleForAddressRange", (uintptr_t)&fd, addr - addr % PAGE, PAGE, 1);
	cuda("cuCtxPopCurrent_v2", (uintptr_t)&context, 0, 0, 0);
	note("peer memory\n");
	mr = register_gpu(pd, fd, addr, len, access);
	close(fd);
	return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr) {
	struct range r = replace(mr, (struct range){0});
	if (r.mapping)
		munmap(r.mapping, (r.addr - r.shift) % PAGE + r.len); // the kernel keeps the pages until the region goes
	return REAL(ibv_dereg_mr)(mr);
}
