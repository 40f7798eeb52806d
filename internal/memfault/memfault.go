// Package memfault turns a hardware fault on a caller's memory into an error. A mapped file
// can be truncated at any time, and a mapping can be read-only. Without this package, an access
// to either would end the process, often from a goroutine on which the program cannot recover.
package memfault

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"syscall"
)

// Catch calls access, and returns an error that matches syscall.EFAULT if that faults.
// access must leave no lock held and no state half changed when it panics.
func Catch(access func()) (err error) {
	defer func(previous bool) {
		debug.SetPanicOnFault(previous)
		value := recover()
		if value != nil {
			err = errorOf(value)
		}
	}(debug.SetPanicOnFault(true))
	access()
	return nil
}

// Copy is the built-in copy under Catch. After an error, any part of dst may have been written.
func Copy(dst, src []byte) error {
	return Catch(func() { copy(dst, src) })
}

// Writable has the kernel add 0 atomically to the aligned 32-bit word at addr, and
// reports whether that did not fault.
func Writable(addr uintptr) bool {
	const (
		futexWakeOpPrivate = 5 | 128
		addZero            = 1 << 28
	)
	_, _, errno := syscall.Syscall6(syscall.SYS_FUTEX, addr, futexWakeOpPrivate, 0, 0, addr, addZero)
	return errno != syscall.EFAULT
}

// fault is the value of a panic that a hardware fault has caused.
type fault interface {
	runtime.Error
	Addr() uintptr
}

// errorOf converts the value of a fault's panic to an error. It panics again for any other value.
func errorOf(value any) error {
	f, ok := value.(fault)
	if !ok {
		panic(value)
	}
	return fmt.Errorf("%w: the memory at %#x is read-only, not mapped, or beyond the end of its file", syscall.EFAULT, f.Addr())
}
