package cuda

/*
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "calls.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/settings"
)

type driver struct {
	library C.weft_library
	devices []accel.Device
	gpus    []*gpu // by ordinal
	blocked accel.BlockedStreams

	mappedFor deviceTable
}

// gpu is the state of one device. It lasts as long as the process.
type gpu struct {
	primary           lazyContext
	dmaBuf            bool
	copyKernels       copyKernels
	collectiveKernels collectiveKernels
	waitWords         waitWords
	appEvents         appEventPool
	pool              sharedPool
	// peerContexts has, by device, the last context to which the primary one was given peer access.
	peerContexts []atomic.Uintptr
}

// lazyContext is created on first use, because a context takes hundreds of megabytes of GPU memory.
type lazyContext struct {
	handle atomic.Uintptr
	mu     sync.Mutex
}

// LibraryName returns the value of WEFT_CUDA_LIBRARY. It reads only that setting, so that a
// mistake in another setting does not hide the GPU.
func LibraryName() string {
	i := slices.IndexFunc(settings.Table, func(s settings.Setting) bool { return s.Name == settings.CUDALibrary })
	return settings.Table[i].Text()
}

// Load opens the driver and lists its devices. It creates no context.
func Load() (accel.Driver, error) {
	name := C.CString(LibraryName())
	defer C.free(unsafe.Pointer(name))
	loaded := C.weft_cuda_load(name)
	if loaded.library == 0 {
		return nil, fmt.Errorf("cannot load the CUDA driver: %s (install version 11.4 or later, or set %s)",
			C.GoString(&loaded.failure[0]), settings.CUDALibrary)
	}
	d := &driver{library: loaded.library}
	if err := d.listDevices(); err != nil {
		return nil, fmt.Errorf("cannot use the CUDA driver: %w", err)
	}
	return d, nil
}

func (d *driver) listDevices() error {
	count, err := d.value(C.weft_cuda_count_devices(d.library))
	if err != nil {
		return err
	}
	if count == 0 {
		return errors.New("it has no device")
	}
	for ordinal := range C.int(count) {
		found := C.weft_cuda_describe_device(d.library, ordinal)
		if err := d.check(found.result); err != nil {
			return err
		}
		d.devices = append(d.devices, accel.Device{
			UUID: *(*[16]byte)(unsafe.Pointer(&found.uuid)),
			PCI:  sysfsAddress(C.GoString(&found.pci[0])),
		})
		d.gpus = append(d.gpus, &gpu{dmaBuf: found.dma_buf != 0, peerContexts: make([]atomic.Uintptr, count)})
	}
	return nil
}

// sysfsAddress returns a PCI address in the format of sysfs, or "" if text is not a PCI address.
func sysfsAddress(text string) string {
	var domain, bus, slot, function uint
	if _, err := fmt.Sscanf(text, "%x:%x:%x.%x", &domain, &bus, &slot, &function); err != nil {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, slot, function)
}

func (d *driver) Devices() []accel.Device { return d.devices }

// context returns the device's primary context, which the CUDA runtime uses too. It
// does not remember a failure: a full GPU may have room later.
func (d *driver) context(device int) (C.weft_context, error) {
	if err := accel.CheckDevice(d, device); err != nil {
		return C.weft_context{}, err
	}
	c := &d.gpus[device].primary
	if handle := c.handle.Load(); handle != 0 {
		return d.contextOf(handle), nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handle.Load() == 0 {
		handle, err := d.value(C.weft_cuda_retain_context(d.library, C.int(device)))
		if err != nil {
			return C.weft_context{}, err
		}
		c.handle.Store(handle)
	}
	return d.contextOf(c.handle.Load()), nil
}

func (d *driver) contextOf(handle uintptr) C.weft_context {
	return C.weft_context{library: d.library, handle: C.uintptr_t(handle)}
}

// value returns a call's value, or 0 and the call's error.
func (d *driver) value(result C.weft_result) (uintptr, error) {
	if err := d.check(result); err != nil {
		return 0, err
	}
	return uintptr(result.value), nil
}

// check turns a failure into one line that names the call and the error.
func (d *driver) check(result C.weft_result) error {
	if result.code == C.CUDA_SUCCESS {
		return nil
	}
	call, _, _ := strings.Cut(C.GoString(result.call), "_v")
	if result.absent != 0 {
		return fmt.Errorf("%s: this CUDA driver is too old to have it", call)
	}
	known := C.weft_cuda_error_text(d.library, result.code)
	if known.name == nil || known.text == nil {
		return fmt.Errorf("%s: CUDA error %d", call, result.code)
	}
	return fmt.Errorf("%s: %s (%s)", call, C.GoString(known.text), C.GoString(known.name))
}

// callValue runs a call in the device's primary context, and returns the call's value.
func (d *driver) callValue(device int, call func(C.weft_context) C.weft_result) (uintptr, error) {
	context, err := d.context(device)
	if err != nil {
		return 0, err
	}
	return d.value(call(context))
}

func (d *driver) do(device int, call func(C.weft_context) C.weft_result) error {
	_, err := d.callValue(device, call)
	return err
}
