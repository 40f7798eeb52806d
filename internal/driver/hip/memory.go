package hip

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"github.com/weft/weft/internal/accel"
)

var (
	_ accel.BARPreparer     = (*driver)(nil)
	_ accel.BackingExporter = (*driver)(nil)
)

// Query reports all device memory as exportable, because HIP reveals otherwise only when an export fails.
func (d *driver) Query(addr uintptr) (accel.Allocation, error) {
	found := C.weft_hip_query(C.uintptr_t(addr))
	a := accel.Allocation{Device: max(int(found.device), 0), Base: uintptr(found.base), Size: int(found.size), ID: uint64(found.id)}
	switch err := check(found.result); {
	case err != nil:
		return accel.Allocation{}, err
	case bool(found.foreign):
		return accel.Allocation{}, fmt.Errorf("%#x is memory of the HSA runtime that HIP did not allocate", addr)
	case bool(found.managed):
		a.Kind = accel.ManagedMemory
	case bool(found.on_device):
		a.Kind = accel.DeviceMemory
		a.Exportable = true
	}
	return a, nil
}

func (d *driver) Alloc(device int, kind accel.Kind, n int) (uintptr, error) {
	if kind == accel.HostMemory {
		return 0, errors.New("the driver allocates device and managed memory only")
	}
	return value(C.weft_hip_alloc(C.int(device), C.size_t(n), kind == accel.ManagedMemory))
}

func (d *driver) Free(device int, addr uintptr) error {
	return blocked.Drain(func() error { return check(C.weft_hip_free(C.int(device), C.uintptr_t(addr))) })
}

func (d *driver) Pin(device int, addr uintptr, n int) error {
	return check(C.weft_hip_pin(C.int(device), C.uintptr_t(addr), C.size_t(n)))
}

func (d *driver) Unpin(device int, addr uintptr) error {
	return blocked.Drain(func() error { return check(C.weft_hip_unpin(C.int(device), C.uintptr_t(addr))) })
}

func (d *driver) Export(a accel.Allocation) (accel.Handle, error) {
	exported := C.weft_hip_export(C.int(a.Device), C.uintptr_t(a.Base))
	return *(*accel.Handle)(unsafe.Pointer(&exported.handle)), check(exported.result)
}

func (d *driver) Import(device int, h accel.Handle) (uintptr, error) {
	return value(C.weft_hip_import(C.int(device), *(*C.hipIpcMemHandle_t)(unsafe.Pointer(&h))))
}

func (d *driver) Unimport(device int, base uintptr) error {
	return blocked.Drain(func() error { return check(C.weft_hip_unimport(C.int(device), C.uintptr_t(base))) })
}

func (d *driver) SyncMemoryOps(addr uintptr) error {
	return check(C.weft_hip_sync_memory_ops(C.uintptr_t(addr)))
}

func (d *driver) ExportBacking(addr uintptr, n int) (fd, offset int, err error) {
	exported := C.weft_hip_export_dma_buf(C.uintptr_t(addr), C.size_t(n))
	switch {
	case bool(exported.absent):
		return -1, 0, errors.New("this ROCm is too old to have hsa_amd_portable_export_dmabuf")
	case exported.status != 0:
		return -1, 0, fmt.Errorf("hsa_amd_portable_export_dmabuf: HSA status %#x", exported.status)
	}
	syscall.CloseOnExec(int(exported.fd)) // the runtime does not promise it
	return int(exported.fd), int(exported.offset), nil
}
