package hip

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/weft/weft/internal/accel"
)

var _ accel.BARMapper = (*driver)(nil)

func (d *driver) CheckBAR(device int) error {
	if !d.gpus[device].largeBAR {
		return fmt.Errorf("the BAR of ROCm device %d does not cover its memory: enable Resizable BAR in the firmware", device)
	}
	return nil
}

// MapBAR maps nothing: with a large BAR, the runtime maps what it allocates for
// the CPU too, at the device's address.
func (d *driver) MapBAR(a accel.Allocation) (accel.BARMapping, error) {
	if err := d.CheckBAR(a.Device); err != nil {
		return nil, err
	}
	if err := checkMapped(a); err != nil {
		return nil, err
	}
	return &barMapping{base: a.Base, size: a.Size, hdpFlush: d.gpus[a.Device].hdpFlush}, nil
}

// checkMapped tries to read the memory, because no attribute says whether the CPU has it mapped.
// The CPU has no mapping of virtual memory that the application manages, and may have none of
// imported memory.
func checkMapped(a accel.Allocation) error {
	var pipe [2]int
	if err := syscall.Pipe2(pipe[:], syscall.O_CLOEXEC|syscall.O_NONBLOCK); err != nil {
		return os.NewSyscallError("pipe2", err)
	}
	defer func() { _, _ = syscall.Close(pipe[0]), syscall.Close(pipe[1]) }()
	for _, addr := range [...]uintptr{a.Base, a.Base + uintptr(a.Size) - 1} {
		if !C.weft_hip_readable(C.int(pipe[1]), C.uintptr_t(addr)) {
			return errors.New("the runtime has not mapped this kind of memory for the CPU")
		}
	}
	return nil
}

type barMapping struct {
	base      uintptr
	size      int
	hdpFlush  C.uintptr_t
	unflushed uintptr // the last byte that was written, or 0
}

func (m *barMapping) Write(addr uintptr, src []byte) error {
	err := accel.CheckBounds(addr, len(src), m.base, m.size)
	if err == nil && len(src) > 0 {
		C.weft_hip_store(C.uintptr_t(addr), (*C.uint8_t)(&src[0]), C.size_t(len(src)))
		m.unflushed = addr + uintptr(len(src)) - 1
	}
	return err
}

func (m *barMapping) Flush() error {
	if m.unflushed != 0 {
		C.weft_hip_flush(m.hdpFlush, C.uintptr_t(m.unflushed))
		m.unflushed = 0
	}
	return nil
}

func (m *barMapping) Read(dst []byte, addr uintptr) error {
	err := accel.CheckBounds(addr, len(dst), m.base, m.size)
	if err == nil && len(dst) > 0 {
		C.weft_hip_fetch((*C.uint8_t)(&dst[0]), C.uintptr_t(addr), C.size_t(len(dst)))
	}
	return err
}

func (*barMapping) Close() error { return nil }
