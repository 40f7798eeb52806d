package cuda

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/accel"
)

var _ accel.StreamOrderer = (*driver)(nil)

// maxHolds bounds the holds on one device that are not released yet.
const maxHolds = 1 << 14

var (
	errCapturing = errors.New("the CUDA stream is capturing a graph, which cannot include a transfer: end the capture first")
	errOneQueue  = fmt.Errorf("%w: with CUDA_DEVICE_MAX_CONNECTIONS=1 no copy passes a stream that waits for it: use the blocking call",
		errors.ErrUnsupported)
)

func (d *driver) FindStream(handle uintptr, kind accel.Kind, device int) (accel.AppStream, error) {
	found := C.weft_cuda_find_stream(d.library, C.uintptr_t(handle))
	failed := found.result.code != C.CUDA_SUCCESS
	otherDevice := kind == accel.DeviceMemory && int(found.device) != device
	switch {
	case accel.IsDefaultStream(handle) && (failed || otherDevice):
		return accel.PrimaryStream(handle, device), nil
	case found.result.code == C.CUDA_ERROR_NOT_SUPPORTED: // a green context is part of the primary one
		return accel.PrimaryStream(handle, device), nil
	case failed:
		return accel.AppStream{}, d.check(found.result)
	}
	s := accel.PrimaryStream(handle, int(found.device))
	primary, err := d.context(s.Device)
	if found.result.value != primary.handle {
		s.Context = uintptr(found.result.value)
	}
	return s, err
}

// streamContext is appContext for a stream that, if it is a default one, is of the
// device's primary context.
func (d *driver) streamContext(device int, stream uintptr) (C.weft_context, error) {
	return d.appContext(accel.AppStream{Handle: stream, Device: device})
}

// appContext returns the context of an application's stream, unless that is capturing.
func (d *driver) appContext(s accel.AppStream) (C.weft_context, error) {
	context, err := d.context(s.Device)
	if err != nil {
		return context, err
	}
	if s.Context != 0 {
		context = d.contextOf(s.Context)
	}
	handle, err := d.value(C.weft_cuda_stream_context(context, C.uintptr_t(s.Handle)))
	if err == nil && handle == 0 {
		err = errCapturing
	}
	return d.contextOf(handle), err
}

func (d *driver) RecordEvent(s accel.AppStream) (accel.Event, error) {
	context, err := d.appContext(s)
	if err != nil {
		return nil, err
	}
	if uintptr(context.handle) == d.gpus[s.Device].primary.handle.Load() {
		return d.recordMark(&d.gpus[s.Device].marks, context, s.Handle)
	}
	// A closed stream keeps no spent event, which could outlive the application's context.
	closed := &stream{driver: d, context: context}
	e, err := closed.takeEvent()
	if err != nil {
		return nil, err
	}
	if err := d.check(C.weft_cuda_record_event(context, e.handle, C.uintptr_t(s.Handle))); err != nil {
		return nil, errors.Join(err, e.destroy())
	}
	return e, nil
}

func (d *driver) BlockStream(s accel.AppStream, stop func(error)) (release func() error, err error) {
	if strings.TrimSpace(os.Getenv("CUDA_DEVICE_MAX_CONNECTIONS")) == "1" {
		return nil, errOneQueue
	}
	context, err := d.appContext(s)
	if err != nil {
		return nil, err
	}
	gates, err := d.openGates(s.Device)
	if err != nil {
		return nil, err
	}
	word, ok := gates.take()
	if !ok {
		return nil, fmt.Errorf("CUDA streams of device %d wait for %d transfers already", s.Device, maxHolds)
	}
	next := atomic.LoadUint32(word) + 1
	release = d.holds.Begin(func() { gates.raise(word, next) }, func() { d.probe(s.Device) }, stop)
	err = d.check(C.weft_cuda_wait_for_word(context, C.uintptr_t(s.Handle), C.uintptr_t(uintptr(unsafe.Pointer(word))), C.uint32_t(next)))
	if err != nil {
		return nil, errors.Join(err, release())
	}
	return release, nil
}

// probe makes a call that blocks while a free waits for the device.
func (d *driver) probe(device int) {
	if s, err := d.NewStream(device); err == nil {
		_ = s.Close() // only how long it takes matters
	}
}

// gates are words of pinned memory. A held stream waits until its word has reached
// the next number. A word only rises, so a stream that comes to its wait late
// still passes, however many holds have used the word since.
type gates struct {
	opening sync.Mutex
	open    bool

	mu   sync.Mutex // never held during a call to the driver
	free []*uint32
}

// openGates does, before a device's first hold, all that may wait for the device.
func (d *driver) openGates(device int) (*gates, error) {
	g := &d.gpus[device].gates
	g.opening.Lock()
	defer g.opening.Unlock()
	if g.open {
		return g, nil
	}
	primary, err := d.context(device)
	if err != nil {
		return nil, err
	}
	d.loadKernels(device, primary)
	var first *C.uint32_t
	if err := d.check(C.weft_cuda_alloc_words(primary, maxHolds, &first)); err != nil {
		return nil, err
	}
	words := unsafe.Slice((*uint32)(first), maxHolds)
	for i := range words {
		g.free = append(g.free, &words[i])
	}
	g.open = true
	return g, nil
}

func (g *gates) take() (word *uint32, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	last := len(g.free) - 1
	if last < 0 {
		return nil, false
	}
	word, g.free = g.free[last], g.free[:last]
	return word, true
}

// raise retires a word before the GPU's comparison, which is cyclic, could wrap.
func (g *gates) raise(word *uint32, to uint32) {
	if !atomic.CompareAndSwapUint32(word, to-1, to) || to == math.MaxInt32 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.free = append(g.free, word)
}
