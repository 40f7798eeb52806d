package gpucopy

import (
	"fmt"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

func (c *copier) orderer() (accel.StreamOrderer, error) {
	if orderer, ok := c.driver.(accel.StreamOrderer); ok {
		return orderer, nil
	}
	return nil, fmt.Errorf("the %s driver cannot order streams: %w", c.spec.Vendor, uct.ErrUnsupported)
}

func (c *copier) FindStream(handle uintptr, b ucm.Buffer) (uct.GPUStream, error) {
	orderer, err := c.orderer()
	if err != nil {
		return uct.GPUStream{}, err
	}
	kind, device := c.memoryOf(b)
	s, err := orderer.FindStream(handle, kind, device)
	return uct.GPUStream(s), err
}

// memoryOf treats a buffer that it cannot locate as host memory. Copying it will report the error.
func (c *copier) memoryOf(b ucm.Buffer) (kind accel.Kind, device int) {
	if b.Type() != c.spec.Device && b.Type() != c.spec.Managed {
		return accel.HostMemory, 0
	}
	gpu, err := c.Locate(b)
	switch {
	case err != nil:
		return accel.HostMemory, 0
	case b.Type() == c.spec.Managed:
		return accel.ManagedMemory, gpu.Ordinal
	}
	return accel.DeviceMemory, gpu.Ordinal
}

func (c *copier) Mark(s uct.GPUStream) (uct.Pending, error) {
	orderer, err := c.orderer()
	if err != nil {
		return nil, err
	}
	return orderer.RecordEvent(accel.AppStream(s))
}

func (c *copier) Hold(s uct.GPUStream, stop func(error)) (func() error, error) {
	orderer, err := c.orderer()
	if err != nil {
		return nil, err
	}
	return orderer.BlockStream(accel.AppStream(s), stop)
}
