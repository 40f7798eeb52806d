package nccl

import "github.com/weft/weft/internal/accel"

// driver is the part of the CUDA binding that works on the program's streams.
type driver interface {
	accel.KernelDriver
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
