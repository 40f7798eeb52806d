package gpu

import (
	"fmt"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/gpustream"
	"github.com/weft/weft/ucm"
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
func FindStream(k *op.Call, fallback int) (gpustream.Stream, error) {
	if k.Stream.Bound != nil {
		return *k.Stream.Bound, nil
	}
	var onGPU ucm.Buffer
	for b := range k.Buffers {
		b, _ = b.Resolve() // op.Call.Check reports a bad buffer
		if b.Len() > 0 && b.Type() != memtype.Host {
			onGPU = b
			break
		}
	}
	return gpustream.Find(k.Stream.Handle, onGPU, fallback)
}

// IsCapturing reports whether the call's stream is capturing a graph. After an error it returns false, and the call reports that later.
func IsCapturing(k *op.Call) bool {
	stream, err := FindStream(k, 0)
	if err != nil {
		return false
	}
	driver, _ := accel.Open(accel.CUDA) // it is nil for another vendor's stream
	kernelDriver, hasGraphs := driver.(accel.KernelDriver)
	if !hasGraphs {
		return false
	}
	capturing, err := kernelDriver.Capturing(stream.Device, stream.Handle)
	return capturing && err == nil
}

// FillInGraph makes the graph that the call's stream captures fill the call's output with one bits. It is for a call that
// could not be captured, whose graph would otherwise leave old data there. It skips buffers that are not CUDA memory.
func FillInGraph(k *op.Call) error {
	d, err := DeviceAt(0)
	if err != nil {
		return err
	}
	stream, err := FindStream(k, 0)
	for b := range k.Stream.Outputs {
		b, unresolved := b.Resolve()
		isCUDA := b.Type() == memtype.CUDA || b.Type() == memtype.CUDAManaged
		if err == nil && unresolved == nil && isCUDA && b.Contiguous() && b.Len() > 0 {
			err = d.Driver.FillInGraph(stream.AppStream, b.Pointer(), 0xff, b.Len())
		}
	}
	return err
}

// CheckCallStream returns an error if d cannot launch kernels on the call's stream.
func (d *Device) CheckCallStream(k *op.Call) error {
	if err := d.CheckDefaultStream(k); err != nil {
		return err
	}
	return d.CheckStream(k.Stream.Handle)
}

// CheckDefaultStream returns an error if the call's stream is a default stream that d cannot use. d works in
// the primary context of its GPU, so the stream must belong to that context.
func (d *Device) CheckDefaultStream(k *op.Call) error {
	if !accel.IsDefaultStream(k.Stream.Handle) {
		return nil
	}
	stream, err := FindStream(k, d.Ordinal)
	if err == nil && (stream.Device != d.Ordinal || stream.Context != 0) {
		return fmt.Errorf("the thread's default stream is not of the primary context of device %d", d.Ordinal)
	}
	return err
}
