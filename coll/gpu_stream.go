package coll

import (
	"fmt"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

// appStream is a stream of the application's, with the driver that can order it.
type appStream struct {
	orderer accel.StreamOrderer
	id      accel.AppStream
}

// bindStream fixes which default stream the call means. That depends on the caller's thread,
// and other threads may carry the call out. An error shows when the call uses its stream.
func (c *Comm) bindStream(k *call) {
	if !accel.IsDefaultStream(k.stream) || k.bound != nil {
		return
	}
	home := 0
	if g := c.gpu.Load(); g != nil {
		home = g.ordinal
	}
	if s, err := k.findStream(home); err == nil {
		k.bound = &s
	}
}

// findStream returns the call's stream. If neither a buffer nor the calling thread is on a
// GPU, a default stream is that of the GPU with the ordinal home.
func (k *call) findStream(home int) (appStream, error) {
	if k.bound != nil {
		return *k.bound, nil
	}
	for b := range k.buffers {
		b, _ = b.Resolve() // the call's own check reports a bad buffer
		for piece := range b.Pieces() {
			switch piece.Type() {
			case memtype.CUDA, memtype.CUDAManaged:
				return findStreamFor(accel.CUDA, k.stream, piece.Pointer())
			case memtype.ROCm, memtype.ROCmManaged:
				return findStreamFor(accel.ROCm, k.stream, piece.Pointer())
			}
		}
	}
	driver, err := accel.Open(accel.CUDA)
	if err != nil {
		driver, _ = accel.Open(accel.ROCm) // CUDA's error is the more likely to help
	}
	if driver == nil {
		return appStream{}, fmt.Errorf("%w: OnStream needs a GPU: %w", ucp.ErrUnsupported, err)
	}
	return findStreamOf(driver, k.stream, accel.Allocation{Kind: accel.HostMemory, Device: home})
}

func findStreamFor(vendor accel.Vendor, handle, addr uintptr) (appStream, error) {
	driver, err := accel.Open(vendor)
	if err != nil {
		return appStream{}, err
	}
	memory, err := driver.Query(addr)
	if err != nil {
		return appStream{}, err
	}
	return findStreamOf(driver, handle, memory)
}

func findStreamOf(driver accel.Driver, handle uintptr, memory accel.Allocation) (appStream, error) {
	orderer, able := driver.(accel.StreamOrderer)
	if !able {
		return appStream{}, fmt.Errorf("%w: the GPU's driver cannot order streams", ucp.ErrUnsupported)
	}
	id, err := orderer.FindStream(handle, memory.Kind, memory.Device)
	return appStream{orderer, id}, err
}

// checkStream says why the device's engine cannot use the call's stream, if so. To the
// engine, a default stream is always that of its own context.
func (d *device) checkStream(k *call) error {
	if accel.IsDefaultStream(k.stream) {
		s, err := k.findStream(d.ordinal)
		if err != nil {
			return err
		}
		if s.id.Device != d.ordinal || s.id.Context != 0 {
			return fmt.Errorf("the thread's default stream is not of the primary context of device %d", d.ordinal)
		}
	}
	return d.CheckStream(k.stream)
}
