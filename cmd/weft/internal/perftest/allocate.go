package perftest

import (
	"fmt"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Allocator says where buffers come from. An allocator applies to one memory type. Buffers of other
// types come from the heap on the host, and from ucm.Alloc on a GPU.
type Allocator string

// The allocators of host memory.
const (
	Heap Allocator = "heap" // make
	Weft Allocator = "weft" // ucm.Alloc
)

var cudaAllocators = map[Allocator]accel.AllocMethod{
	"vmm":          accel.VirtualMemory,
	"pool":         accel.SharedPool,
	"default-pool": accel.DefaultPool,
}

func (s Spec) checkAllocator() error {
	switch _, ofCUDA := cudaAllocators[s.Allocator]; {
	case !ofCUDA && s.Allocator != Heap && s.Allocator != Weft:
		return fmt.Errorf("unknown allocator %q: use heap, weft, vmm, pool or default-pool", s.Allocator)
	case ofCUDA && s.SendMemory != memtype.CUDA && s.RecvMemory != memtype.CUDA:
		return fmt.Errorf("--alloc %s needs -m cuda", s.Allocator)
	}
	return nil
}

// allocate returns at least n bytes, aligned for any word.
func (s *side) allocate(t memtype.Type, n int) (ucm.Buffer, error) {
	n = max(n, cacheLine) // keeps a small heap buffer from sharing a line with anything else
	if t == memtype.Host && s.spec.Allocator != Weft {
		return ucm.Bytes(make([]byte, n)), nil
	}
	if how, ok := cudaAllocators[s.spec.Allocator]; ok && t == memtype.CUDA {
		return s.allocateAs(how, n)
	}
	allocation, err := ucm.Alloc(t, n)
	if err != nil {
		return ucm.Buffer{}, err
	}
	s.onRelease(allocation.Free)
	return allocation.Buffer(), nil
}

func (s *side) allocateAs(how accel.AllocMethod, n int) (ucm.Buffer, error) {
	driver, err := accel.Open(accel.CUDA)
	if err != nil {
		return ucm.Buffer{}, err
	}
	addr, free, err := driver.(accel.Allocator).AllocAs(0, how, n)
	if err != nil {
		return ucm.Buffer{}, err
	}
	s.onRelease(free)
	return ucm.Pointer(addr, n).As(memtype.CUDA), nil
}
