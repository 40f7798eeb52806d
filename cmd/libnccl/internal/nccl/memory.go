package nccl

import (
	"math"
	"sync"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// driver is what the CUDA binding does for the streams of a program.
type driver interface {
	accel.Computer
	Capturing(device int, stream uintptr) (bool, error)
	CopyOn(device int, stream, dst, src uintptr, n int) error
}

// OpenDriver says why there is no GPU.
func OpenDriver() error {
	_, err := accel.Open(accel.CUDA)
	return CUDAFailure(err)
}

// gpu needs OpenDriver to have succeeded, as it has if there is a communicator.
func gpu() driver {
	d, _ := accel.Open(accel.CUDA)
	return d.(driver)
}

var allocations sync.Map // of *ucm.Allocation, by address

// granule is the GPU's page. Whole ones are aligned as NCCL's are, and a peer that maps them sees nothing else.
const granule = 2 << 20

// Alloc returns the address of n bytes on a device, or 0 for none.
func Alloc(device int, n uint64) (uintptr, error) {
	if n == 0 {
		return 0, nil
	}
	if n > math.MaxInt-granule {
		return 0, badArgument("a size of %d is too large", n)
	}
	a, err := ucm.Alloc(memtype.CUDA, int((n+granule-1)&^(granule-1)), ucm.OnDevice(device))
	if err != nil {
		return 0, CUDAFailure(err)
	}
	allocations.Store(a.Pointer(), a)
	return a.Pointer(), nil
}

// Free ends what Alloc made.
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
