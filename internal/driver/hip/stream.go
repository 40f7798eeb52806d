package hip

// #include "calls.h"
import "C"

import (
	"errors"
	"sync"

	"github.com/weft/weft/internal/accel"
)

type stream struct {
	gpu    *gpu
	handle C.uintptr_t // 0 once closed
}

type event struct {
	gpu    *gpu
	handle C.uintptr_t
	stall  accel.StallTimer
}

// errClosed is needed because a closed stream has handle 0, which the runtime would take for the
// default stream.
var errClosed = errors.New("the HIP stream is closed")

// NewStream returns a stream of the lowest priority, which BlockStream refuses to block. HIP
// shares a hardware queue only among streams of one priority, so no blocked stream can stall this
// stream.
func (d *driver) NewStream(device int) (accel.Stream, error) {
	handle, err := value(C.weft_hip_create_stream(C.int(device)))
	if err != nil {
		return nil, err
	}
	return &stream{d.gpus[device], C.uintptr_t(handle)}, nil
}

func (s *stream) Copy(dst, src uintptr, n int) error {
	if s.handle == 0 {
		return errClosed
	}
	defer blocked.StartStallTimer().Stop() // a copy of pageable memory blocks
	return check(C.weft_hip_copy(s.gpu.ordinal, s.handle, C.uintptr_t(dst), C.uintptr_t(src), C.size_t(n)))
}

func (s *stream) Record() (accel.Event, error) {
	if s.handle == 0 {
		return nil, errClosed
	}
	return s.gpu.record(s.handle, true)
}

func (s *stream) Synchronize() error {
	if s.handle == 0 {
		return errClosed
	}
	defer blocked.StartStallTimer().Stop()
	return check(C.weft_hip_synchronize(s.gpu.ordinal, s.handle))
}

func (s *stream) Close() error {
	handle := s.handle
	s.handle = 0
	if handle == 0 {
		return errClosed
	}
	return check(C.weft_hip_destroy_stream(s.gpu.ordinal, handle))
}

// record starts a stall timer only for Weft's own streams. Work on an application's stream may
// take any time.
func (g *gpu) record(stream C.uintptr_t, ownStream bool) (accel.Event, error) {
	e := g.events.take()
	if e == nil {
		handle, err := value(C.weft_hip_create_event(g.ordinal))
		if err != nil {
			return nil, err
		}
		e = &event{gpu: g, handle: C.uintptr_t(handle)}
	}
	if err := check(C.weft_hip_record_event(g.ordinal, e.handle, stream)); err != nil {
		g.events.put(e)
		return nil, err
	}
	e.stall = accel.StallTimer{}
	if ownStream {
		e.stall = blocked.StartStallTimer()
	}
	return e, nil
}

func (e *event) Done() (bool, error) {
	result := C.weft_hip_query_event(e.gpu.ordinal, e.handle)
	if result.code == C.hipErrorNotReady {
		return false, nil
	}
	e.stall.Stop()
	e.gpu.events.put(e)
	return true, check(result)
}

// freeStack is a stack that is safe for concurrent use. Unlike a sync.Pool, it never drops an item.
type freeStack[T any] struct {
	mu    sync.Mutex
	items []T
}

// take returns the zero T if there is none.
func (s *freeStack[T]) take() (item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.items) - 1; last >= 0 {
		item, s.items = s.items[last], s.items[:last]
	}
	return item
}

func (s *freeStack[T]) put(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items = append(s.items, item)
}
