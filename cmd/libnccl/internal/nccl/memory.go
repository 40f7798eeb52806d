package nccl

import (
	"math"
	"sync"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// driver is the part of the CUDA binding that works on the program's streams.
type driver interface {
	accel.KernelDriver
	Capturing(device int, stream uintptr) (bool, error)
	CopyOn(device int, stream, dst, src uintptr, n int) error
}

// OpenDriver opens the CUDA driver, or returns the reason why no GPU is usable.
func OpenDriver() error {
	_, err := accel.Open(accel.CUDA)
	return CUDAFailure(err)
}

// gpu returns the driver. OpenDriver must have succeeded, which is true once a communicator exists.
func gpu() driver {
	d, _ := accel.Open(accel.CUDA)
	return d.(driver)
}

var allocations sync.Map // of *ucm.Allocation, by address

// gpuPageSize is the unit of allocation. Whole pages are aligned as NCCL's allocations are, and a
// peer that maps them sees no other data.
const gpuPageSize = 2 << 20

// Alloc returns the address of n bytes on a device, or 0 for none.
func Alloc(device int, n uint64) (uintptr, error) {
	if n == 0 {
		return 0, nil
	}
	if n > math.MaxInt-gpuPageSize {
		return 0, badArgument("a size of %d is too large", n)
	}
	a, err := ucm.Alloc(memtype.CUDA, int((n+gpuPageSize-1)&^(gpuPageSize-1)), ucm.OnDevice(device))
	if err != nil {
		return 0, CUDAFailure(err)
	}
	allocations.Store(a.Pointer(), a)
	return a.Pointer(), nil
}

// Free frees memory from Alloc.
func Free(addr uintptr) error {
	if addr == 0 {
		return nil
	}
	a, ok := allocations.LoadAndDelete(addr)
	if !ok {
		return badArgument("%#x is not from ncclMemAlloc, or was freed", addr)
	}
	return CUDAFailure(a.(*ucm.Allocation).Free())
}
