package gdr

/*
#cgo LDFLAGS: -ldl
#cgo noescape weft_gdr_read
#cgo nocallback weft_gdr_read
#include <stdlib.h>
#include "calls.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/settings"
)

const pageSize = C.GPU_PAGE_SIZE

// libraryMu is held during all calls except copies, because libgdrapi has global state and no lock.
var libraryMu sync.Mutex

// Driver is a connection to GDRCopy's kernel module. It is safe for concurrent use.
type Driver struct{ gdr C.weft_gdr }

// Open loads the library of that name or path.
func Open(name string) (*Driver, error) {
	path := C.CString(name)
	defer C.free(unsafe.Pointer(path))
	libraryMu.Lock()
	defer libraryMu.Unlock()
	opened := C.weft_gdr_open(path)
	switch {
	case opened.failure[0] != 0:
		return nil, fmt.Errorf("cannot load GDRCopy: %s (install version 2.4 or later, or set %s)",
			C.GoString(&opened.failure[0]), settings.GDRCopyLibrary)
	case opened.gdr == 0:
		return nil, errors.New("GDRCopy cannot open /dev/gdrdrv: load the kernel module gdrdrv, and let this user or container open the device")
	}
	return &Driver{opened.gdr}, nil
}

// Close must be called once, after every mapping is closed.
func (d *Driver) Close() error {
	libraryMu.Lock()
	defer libraryMu.Unlock()
	return check(C.weft_gdr_close(d.gdr))
}

// Map pins and maps the GPU pages that contain the n bytes at addr. The bytes must lie in one
// allocation that accel.BARPreparer has prepared.
func (d *Driver) Map(addr uintptr, n int) (accel.BARMapping, error) {
	start, end := addr&^(pageSize-1), (addr+uintptr(n)+pageSize-1)&^(pageSize-1)
	m := &barMapping{mapping: C.weft_gdr_mapping{gdr: d.gdr, device: C.uintptr_t(start), size: C.size_t(end - start)}, base: addr, size: n}
	libraryMu.Lock()
	defer libraryMu.Unlock()
	if err := check(C.weft_gdr_map(&m.mapping)); err != nil {
		return nil, err
	}
	return m, nil
}

type barMapping struct {
	mapping   C.weft_gdr_mapping
	base      uintptr
	size      int
	unflushed uintptr // the last byte that was written, or 0
}

func (m *barMapping) Write(addr uintptr, src []byte) error {
	if err := accel.CheckBounds(addr, len(src), m.base, m.size); err != nil || len(src) == 0 {
		return err
	}
	m.unflushed = addr + uintptr(len(src)) - 1
	return check(C.weft_gdr_write(m.mapping, C.uintptr_t(addr), (*C.uint8_t)(&src[0]), C.size_t(len(src))))
}

// Flush reads back the last byte written. PCIe writes are posted, and a read cannot pass them.
func (m *barMapping) Flush() error {
	var last [1]byte
	addr := m.unflushed
	if addr == 0 {
		return nil
	}
	m.unflushed = 0
	return m.Read(last[:], addr)
}

func (m *barMapping) Read(dst []byte, addr uintptr) error {
	if err := accel.CheckBounds(addr, len(dst), m.base, m.size); err != nil || len(dst) == 0 {
		return err
	}
	return check(C.weft_gdr_read(m.mapping, (*C.uint8_t)(&dst[0]), C.uintptr_t(addr), C.size_t(len(dst))))
}

func (m *barMapping) Close() error {
	libraryMu.Lock()
	defer libraryMu.Unlock()
	return check(C.weft_gdr_unmap(m.mapping))
}

func check(result C.weft_gdr_result) error {
	if result.code == 0 {
		return nil
	}
	return os.NewSyscallError(C.GoString(result.call), syscall.Errno(result.code))
}
