package cuda

// #include "chunks.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/weft/weft/internal/accel"
)

var _ accel.Allocator = (*driver)(nil)

// maxChunk is the size of the chunks in which PyTorch grows a segment of large tensors.
const maxChunk = 20 << 20

func (d *driver) AllocAs(device int, method accel.AllocMethod, n int) (addr uintptr, free func() error, err error) {
	if err := accel.CheckDevice(d, device); err != nil {
		return 0, nil, err
	}
	switch {
	case n <= 0 || n > math.MaxInt/2:
		return 0, nil, fmt.Errorf("cannot allocate %d bytes", n)
	case method == accel.VirtualMemory:
		return d.allocVirtual(device, n)
	case method == accel.SharedPool:
		return d.allocShared(device, n)
	case method == accel.DefaultPool:
		addr, err = d.allocPooled(device, 0, n)
		return addr, func() error { return d.Free(device, addr) }, err
	}
	return 0, nil, fmt.Errorf("there is no method of allocation %d", method)
}

// allocVirtual maps about four chunks, and reserves one more chunk of addresses after them.
func (d *driver) allocVirtual(device, n int) (uintptr, func() error, error) {
	granule, err := d.callValue(device, func(c C.weft_context) C.weft_result { return C.weft_cuda_granularity(c, C.int(device)) })
	if err != nil {
		return 0, nil, err
	}
	chunk := roundUp(min(n/4+1, maxChunk), int(granule))
	reserved := roundUp(n, chunk) + chunk
	base, err := d.Reserve(device, reserved)
	if err != nil {
		return 0, nil, err
	}
	var mapped int
	free := func() (err error) {
		for off := 0; off < mapped; off += chunk {
			err = errors.Join(err, d.UnmapChunk(device, base+uintptr(off), chunk))
		}
		return errors.Join(err, d.Unreserve(device, base, reserved))
	}
	for ; mapped < n; mapped += chunk {
		if err := d.do(device, func(c C.weft_context) C.weft_result {
			return C.weft_cuda_map_new_chunk(c, C.int(device), C.uintptr_t(base+uintptr(mapped)), C.size_t(chunk))
		}); err != nil {
			return 0, nil, errors.Join(err, free())
		}
	}
	return base, free, nil
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// sharedPool is destroyed with its last allocation, because an exportable pool never shrinks.
type sharedPool struct {
	mu     sync.Mutex
	handle uintptr
	refs   int
}

func (d *driver) allocShared(device, n int) (_ uintptr, _ func() error, err error) {
	p := &d.gpus[device].pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refs == 0 {
		p.handle, err = d.callValue(device, func(c C.weft_context) C.weft_result { return C.weft_cuda_create_pool(c, C.int(device)) })
		if err != nil {
			return 0, nil, err
		}
	}
	p.refs++
	unref := func() error {
		p.refs--
		if p.refs > 0 {
			return nil
		}
		return d.ClosePool(device, accel.Pool(p.handle))
	}
	addr, err := d.allocPooled(device, p.handle, n)
	if err != nil {
		return 0, nil, errors.Join(err, unref())
	}
	return addr, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		return errors.Join(d.Free(device, addr), unref())
	}, nil
}

func (d *driver) allocPooled(device int, pool uintptr, n int) (uintptr, error) {
	context, err := d.context(device)
	if err != nil {
		return 0, err
	}
	s, err := d.newStream(context, nil)
	if err != nil {
		return 0, err
	}
	addr, err := d.value(C.weft_cuda_alloc_pooled(context, C.uintptr_t(pool), C.size_t(n), s.handle))
	return addr, errors.Join(err, s.Synchronize(), s.Close())
}
