package cuda

// #include "calls.h"
import "C"

import (
	"sync"

	"github.com/weft/weft/internal/accel"
)

// markPool keeps the spent marks of a primary context. A mark ends under its worker's lock,
// and destroying an event would block there while memory is freed or kernels load.
type markPool struct {
	mu   sync.Mutex // never held during a call to the driver
	free []*mark
}

// mark is an event on a stream of the application's.
type mark struct {
	driver  *driver
	context C.weft_context
	handle  C.uintptr_t
	pool    *markPool
}

func (p *markPool) take() *mark {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.free) - 1
	if last < 0 {
		return nil
	}
	m := p.free[last]
	p.free = p.free[:last]
	return m
}

func (p *markPool) put(m *mark) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, m)
}

func (d *driver) recordMark(pool *markPool, context C.weft_context, stream uintptr) (accel.Event, error) {
	m := pool.take()
	if m == nil {
		handle, err := d.value(C.weft_cuda_create_event(context))
		if err != nil {
			return nil, err
		}
		m = &mark{driver: d, context: context, handle: C.uintptr_t(handle), pool: pool}
	}
	if err := d.check(C.weft_cuda_record_event(context, m.handle, C.uintptr_t(stream))); err != nil {
		pool.put(m)
		return nil, err
	}
	return m, nil
}

func (m *mark) Done() (bool, error) {
	result := C.weft_cuda_query_event(m.context, m.handle)
	if result.code == C.CUDA_ERROR_NOT_READY {
		return false, nil
	}
	err := m.driver.check(result)
	m.pool.put(m)
	return true, err
}
