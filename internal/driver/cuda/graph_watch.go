package cuda

// #include "calls.h"
import "C"

import (
	"errors"
	"runtime"
	"sync"
)

// graphWatch owns a watch of graph_watch.c, until it is garbage.
type graphWatch struct {
	captureID C.uint64_t
	handle    C.uintptr_t
}

func (w *graphWatch) isGone() bool {
	defer runtime.KeepAlive(w)
	return C.weft_cuda_is_graph_gone(w.handle) != 0
}

// latestWatch lets the calls of one capture share a watch.
type latestWatch struct {
	mu    sync.Mutex
	watch *graphWatch
}

func (e *engine) WatchGraph(stream uintptr) (func() bool, error) {
	capture := C.weft_cuda_capture_info(e.context, C.uintptr_t(stream))
	if capture.active == 0 {
		return nil, errors.Join(errors.New("the stream is not capturing"), e.driver.check(capture.result))
	}
	latest := &e.latestWatch
	latest.mu.Lock()
	defer latest.mu.Unlock()
	if latest.watch == nil || latest.watch.captureID != capture.id {
		handle, err := e.driver.value(C.weft_cuda_watch_graph(e.context, capture.graph))
		if err != nil {
			return nil, err
		}
		latest.watch = &graphWatch{capture.id, C.uintptr_t(handle)}
		runtime.AddCleanup(latest.watch, func(handle C.uintptr_t) { C.weft_cuda_release_watch(handle) }, latest.watch.handle)
	}
	return latest.watch.isGone, nil
}
