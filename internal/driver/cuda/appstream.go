package cuda

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/accel"
)

var (
	_ accel.StreamOrderer = (*driver)(nil)
	_ accel.StreamFiller  = (*driver)(nil)
)

// maxBlocked bounds the BlockStream calls on one device that are not released yet.
const maxBlocked = 1 << 14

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

// streamContext is appContext for a bare handle. A default stream is taken from the device's
// primary context.
func (d *driver) streamContext(device int, stream uintptr) (C.weft_context, error) {
	return d.appContext(accel.AppStream{Handle: stream, Device: device})
}

// appContext returns the context of an application's stream. It fails if the stream is capturing.
func (d *driver) appContext(s accel.AppStream) (C.weft_context, error) {
	context, capturing, err := d.describeStream(s)
	if err == nil && capturing {
		err = errCapturing
	}
	return context, err
}

// describeStream returns the context of an application's stream, and whether the stream is capturing a graph.
func (d *driver) describeStream(s accel.AppStream) (_ C.weft_context, capturing bool, _ error) {
	context, err := d.context(s.Device)
	if err != nil {
		return context, false, err
	}
	if s.Context != 0 {
		context = d.contextOf(s.Context)
	}
	found := C.weft_cuda_describe_stream(context, C.uintptr_t(s.Handle))
	handle, err := d.value(found.result)
	return d.contextOf(handle), found.capturing != 0, err
}

func (d *driver) RecordEvent(s accel.AppStream) (accel.Event, error) {
	context, err := d.appContext(s)
	if err != nil {
		return nil, err
	}
	if uintptr(context.handle) == d.gpus[s.Device].primary.handle.Load() {
		return d.recordPooledEvent(&d.gpus[s.Device].appEvents, context, s.Handle)
	}
	return d.recordUnpooledEvent(context, s.Handle)
}

func hasOneQueue() bool { return strings.TrimSpace(os.Getenv("CUDA_DEVICE_MAX_CONNECTIONS")) == "1" }

func (d *driver) BlockStream(s accel.AppStream, stop func(error)) (release func() error, err error) {
	if hasOneQueue() {
		return nil, errOneQueue
	}
	context, err := d.appContext(s)
	if err != nil {
		return nil, err
	}
	words, err := d.initWaitWords(s.Device)
	if err != nil {
		return nil, err
	}
	word, ok := words.take()
	if !ok {
		return nil, fmt.Errorf("CUDA streams of device %d wait for %d transfers already", s.Device, maxBlocked)
	}
	next := atomic.LoadUint32(word) + 1
	release = d.blocked.Begin(func() { words.raise(word, next) }, func() { d.probe(s.Device) }, stop)
	err = d.check(C.weft_cuda_wait_for_word(context, C.uintptr_t(s.Handle), C.uintptr_t(uintptr(unsafe.Pointer(word))), C.uint32_t(next)))
	if err != nil {
		return nil, errors.Join(err, release())
	}
	return release, nil
}

// Capturing reports whether an application's stream is capturing a graph.
func (d *driver) Capturing(device int, stream uintptr) (bool, error) {
	_, capturing, err := d.describeStream(accel.AppStream{Handle: stream, Device: device})
	return capturing, err
}

// CopyOn queues a copy on an application's stream, which may be capturing.
func (d *driver) CopyOn(device int, stream, dst, src uintptr, n int) error {
	context, _, err := d.describeStream(accel.AppStream{Handle: stream, Device: device})
	if err != nil {
		return err
	}
	return d.check(C.weft_cuda_copy(context, C.uintptr_t(stream), C.uintptr_t(dst), C.uintptr_t(src), C.size_t(n)))
}

func (d *driver) FillOn(s accel.AppStream, addr uintptr, value byte, n int) error {
	context, err := d.appContext(s)
	if err != nil {
		return err
	}
	return d.check(C.weft_cuda_fill(context, C.uintptr_t(s.Handle), C.uintptr_t(addr), C.uchar(value), C.size_t(n)))
}

func (d *driver) FillInGraph(s accel.AppStream, addr uintptr, value byte, n int) error {
	context, _, err := d.describeStream(s)
	if err != nil {
		return err
	}
	return d.check(C.weft_cuda_fill(context, C.uintptr_t(s.Handle), C.uintptr_t(addr), C.uchar(value), C.size_t(n)))
}

// probe makes a call that blocks while a free waits for the device.
func (d *driver) probe(device int) {
	s, err := d.NewStream(device)
	if err == nil {
		_ = s.Close() // only the duration of the calls matters
	}
}
