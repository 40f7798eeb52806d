package gpu

import (
	"fmt"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

// BindStream resolves a default stream handle, and stores the stream in k.Stream.Bound. The meaning of
// such a handle depends on the caller's thread, and another thread may run the call later. fallback is
// passed to FindStream. BindStream ignores an error, which is reported when the call uses its stream.
func BindStream(k *op.Call, fallback int) {
	if !accel.IsDefaultStream(k.Stream.Handle) || k.Stream.Bound != nil {
		return
	}
	if stream, err := FindStream(k, fallback); err == nil {
		k.Stream.Bound = &stream
	}
}

// FindStream returns the call's stream. If no buffer is GPU memory and the calling thread has no
// current GPU, a default stream handle means the default stream of the device whose ordinal is fallback.
func FindStream(k *op.Call, fallback int) (op.AppStream, error) {
	if k.Stream.Bound != nil {
		return *k.Stream.Bound, nil
	}
	for b := range k.Buffers {
		b, _ = b.Resolve() // op.Call.Check reports a bad buffer
		for piece := range b.Pieces() {
			switch piece.Type() {
			case memtype.CUDA, memtype.CUDAManaged:
				return findStreamNear(accel.CUDA, k.Stream.Handle, piece.Pointer())
			case memtype.ROCm, memtype.ROCmManaged:
				return findStreamNear(accel.ROCm, k.Stream.Handle, piece.Pointer())
			}
		}
	}
	driver, err := accel.Open(accel.CUDA)
	if err != nil {
		driver, _ = accel.Open(accel.ROCm) // CUDA's error is more likely to help
	}
	if driver == nil {
		return op.AppStream{}, fmt.Errorf("%w: OnStream needs a GPU: %w", ucp.ErrUnsupported, err)
	}
	return askDriverForStream(driver, k.Stream.Handle, accel.Allocation{Kind: accel.HostMemory, Device: fallback})
}

// findStreamNear finds a stream for a call on the GPU memory at addr.
func findStreamNear(vendor accel.Vendor, handle, addr uintptr) (op.AppStream, error) {
	driver, err := accel.Open(vendor)
	if err != nil {
		return op.AppStream{}, err
	}
	memory, err := driver.Query(addr)
	if err != nil {
		return op.AppStream{}, err
	}
	return askDriverForStream(driver, handle, memory)
}

func askDriverForStream(driver accel.Driver, handle uintptr, memory accel.Allocation) (op.AppStream, error) {
	orderer, ok := driver.(accel.StreamOrderer)
	if !ok {
		return op.AppStream{}, fmt.Errorf("%w: the GPU's driver cannot order streams", ucp.ErrUnsupported)
	}
	id, err := orderer.FindStream(handle, memory.Kind, memory.Device)
	return op.AppStream{Orderer: orderer, ID: id}, err
}

// CheckCallStream returns an error if d cannot launch kernels on the call's stream. d works in the
// primary context of its GPU, so it can use a default stream only if the stream is of that context.
func (d *Device) CheckCallStream(k *op.Call) error {
	if accel.IsDefaultStream(k.Stream.Handle) {
		stream, err := FindStream(k, d.Ordinal)
		if err != nil {
			return err
		}
		if stream.ID.Device != d.Ordinal || stream.ID.Context != 0 {
			return fmt.Errorf("the thread's default stream is not of the primary context of device %d", d.Ordinal)
		}
	}
	return d.CheckStream(k.Stream.Handle)
}
