package cuda

// #include "calls.h"
import "C"

import (
	"math"
	"sync"
	"sync/atomic"
	"unsafe"
)

// waitWords are words of pinned memory. A held stream waits until its word has reached
// the next number. A word only rises, so a stream that comes to its wait late
// still passes, however many holds have used the word since.
type waitWords struct {
	initMu sync.Mutex
	ready  bool

	mu   sync.Mutex // never held during a call to the driver
	free []*uint32
}

// initWaitWords does, before a device's first hold, all that may wait for the device.
func (d *driver) initWaitWords(device int) (*waitWords, error) {
	w := &d.gpus[device].waitWords
	w.initMu.Lock()
	defer w.initMu.Unlock()
	if w.ready {
		return w, nil
	}
	primary, err := d.context(device)
	if err != nil {
		return nil, err
	}
	d.loadKernels(device, primary)
	var first *C.uint32_t
	if err := d.check(C.weft_cuda_alloc_words(primary, maxBlocked, &first)); err != nil {
		return nil, err
	}
	words := unsafe.Slice((*uint32)(first), maxBlocked)
	for i := range words {
		w.free = append(w.free, &words[i])
	}
	w.ready = true
	return w, nil
}

func (w *waitWords) take() (word *uint32, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := len(w.free) - 1
	if last < 0 {
		return nil, false
	}
	word, w.free = w.free[last], w.free[:last]
	return word, true
}

// raise retires a word before the GPU's comparison, which is cyclic, could wrap.
func (w *waitWords) raise(word *uint32, to uint32) {
	if !atomic.CompareAndSwapUint32(word, to-1, to) || to == math.MaxInt32 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.free = append(w.free, word)
}
