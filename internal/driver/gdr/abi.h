// The part of libgdrapi's interface that Weft uses.
#ifndef WEFT_GDR_ABI_H
#define WEFT_GDR_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifndef __GDRAPI_H__
enum { GPU_PAGE_SIZE = 64 << 10 };

typedef struct gdr *gdr_t;

typedef struct {
	unsigned long h;
} gdr_mh_t;

typedef struct {
	uint64_t va, mapped_size; // what is pinned, which may be more than was asked for
	uint64_t unused[4];
} gdr_info_v2_t;
#endif

// Those that return int give 0 or an errno.
#define GDR_FUNCTIONS(F) \
	F(gdr_t, gdr_open, (void)) \
	F(int, gdr_close, (gdr_t)) \
	F(int, gdr_pin_buffer, (gdr_t, unsigned long, size_t, uint64_t, uint32_t, gdr_mh_t *)) \
	F(int, gdr_unpin_buffer, (gdr_t, gdr_mh_t)) \
	F(int, gdr_get_info_v2, (gdr_t, gdr_mh_t, gdr_info_v2_t *)) \
	F(int, gdr_map, (gdr_t, gdr_mh_t, void **, size_t)) \
	F(int, gdr_unmap, (gdr_t, gdr_mh_t, void *, size_t)) \
	F(int, gdr_copy_to_mapping, (gdr_mh_t, void *, const void *, size_t)) \
	F(int, gdr_copy_from_mapping, (gdr_mh_t, void *, const void *, size_t))

#endif
