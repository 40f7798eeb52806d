package ucm

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/alloctable"
	"github.com/weft/weft/ucs/memtype"
)

// Foreign names device memory of another process, which need not use Weft.
type Foreign struct {
	open func(driver accel.Driver, device int) (imported, error)
}

type imported struct {
	addr  uintptr
	size  int // 0 if the driver must be asked
	close func() error
}

// IPCHandle names an allocation by the 64 bytes of cudaIpcGetMemHandle or hipIpcGetMemHandle.
func IPCHandle(handle []byte) Foreign {
	h, malformed := handleOf(handle)
	return Foreign{func(driver accel.Driver, device int) (imported, error) {
		if malformed != nil {
			return imported{}, malformed
		}
		addr, err := driver.Import(device, h)
		return imported{addr: addr, close: func() error { return driver.Unimport(device, addr) }}, err
	}}
}

// VirtualChunks names virtual memory by the descriptors of cuMemExportToShareableHandle,
// one for each chunk of chunkSize bytes, in order.
func VirtualChunks(chunkSize int, chunks ...*os.File) Foreign {
	chunks = slices.Clone(chunks)
	return byFiles(func(driver accel.FileSharer, device int) (imported, error) {
		if len(chunks) == 0 || chunkSize <= 0 || chunkSize > math.MaxInt/len(chunks) {
			return imported{}, fmt.Errorf("there is no memory of %d chunks of %d bytes", len(chunks), chunkSize)
		}
		size, mapped := len(chunks)*chunkSize, 0
		base, err := driver.Reserve(device, size)
		if err != nil {
			return imported{}, err
		}
		unmap := func() (err error) {
			for off := 0; off < mapped; off += chunkSize {
				err = errors.Join(err, driver.UnmapChunk(device, base+uintptr(off), chunkSize))
			}
			return errors.Join(err, driver.Unreserve(device, base, size))
		}
		for i, chunk := range chunks {
			if err := driver.MapChunk(device, base+uintptr(mapped), chunkSize, chunk); err != nil {
				return imported{}, errors.Join(fmt.Errorf("chunk %d: %w", i, err), unmap())
			}
			mapped += chunkSize
		}
		return imported{base, size, unmap}, nil
	})
}

// PoolPointer names an allocation by the descriptor of cudaMemPoolExportToShareableHandle
// and the 64 bytes of cudaMemPoolExportPointer.
func PoolPointer(pool *os.File, pointer []byte) Foreign {
	h, malformed := handleOf(pointer)
	return byFiles(func(driver accel.FileSharer, device int) (imported, error) {
		if malformed != nil {
			return imported{}, malformed
		}
		p, err := driver.ImportPool(device, pool)
		if err != nil {
			return imported{}, err
		}
		addr, err := driver.ImportPooled(device, p, h)
		if err != nil {
			return imported{}, errors.Join(err, driver.ClosePool(device, p))
		}
		return imported{addr: addr, close: func() error { return errors.Join(driver.Free(device, addr), driver.ClosePool(device, p)) }}, nil
	})
}

func handleOf(b []byte) (h accel.Handle, err error) {
	if len(b) != len(h) {
		return h, fmt.Errorf("a handle has %d bytes, not %d", len(h), len(b))
	}
	return accel.Handle(b), nil
}

func byFiles(open func(accel.FileSharer, int) (imported, error)) Foreign {
	return Foreign{func(driver accel.Driver, device int) (imported, error) {
		if files, ok := driver.(accel.FileSharer); ok {
			return open(files, device)
		}
		return imported{}, fmt.Errorf("%w: this driver opens no descriptors", errors.ErrUnsupported)
	}}
}

// Import maps all of another process's allocation, of type CUDA or ROCm, for the GPU
// that OnDevice picks. Free unmaps it, and should come before its owner frees it. The
// caller keeps the files, and may close them at once.
func Import(t memtype.Type, from Foreign, opts ...AllocOption) (*Allocation, error) {
	var config allocConfig
	for _, opt := range opts {
		opt(&config)
	}
	m, err := from.mapIn(t, config)
	if err != nil {
		return nil, fmt.Errorf("import %s memory: %w", t, err)
	}
	// The mapping is not added to the table of allocations, because a handle that is opened twice
	// has the same address.
	return &Allocation{buffer: Pointer(m.addr, m.size).As(t), free: func() error {
		alloctable.AnnounceRelease(alloctable.Range{Base: m.addr, Size: m.size, Type: uint8(t)})
		return m.close()
	}}, nil
}

func (f Foreign) mapIn(t memtype.Type, config allocConfig) (imported, error) {
	switch {
	case f.open == nil:
		return imported{}, errors.New("name it with IPCHandle, VirtualChunks or PoolPointer")
	case t != memtype.CUDA && t != memtype.ROCm || config.pinned:
		return imported{}, errors.New("only device memory can be imported")
	}
	driver, err := accel.Open(vendorOf(t))
	if err != nil {
		return imported{}, err
	}
	if err := accel.CheckDevice(driver, config.device); err != nil {
		return imported{}, err
	}
	m, err := f.open(driver, config.device)
	if err != nil || m.size > 0 {
		return m, err
	}
	a, err := driver.Query(m.addr)
	m.size = a.Size - int(m.addr-a.Base)
	if err != nil || m.size <= 0 {
		return imported{}, errors.Join(errors.New("the driver does not know its size"), err, m.close())
	}
	return m, nil
}
