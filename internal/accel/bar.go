package accel

import "fmt"

// BARMapping lets the CPU reach one device allocation through the GPU's BAR, with no
// stream. Addresses are the device's. It is for one goroutine at a time.
type BARMapping interface {
	// Write may return while the bytes are on their way.
	Write(addr uintptr, src []byte) error
	// Flush returns when all that was written is in the device's memory.
	Flush() error
	Read(dst []byte, addr uintptr) error
	Close() error
}

// BARMapper is a Driver whose memory the CPU may be able to address as it is.
type BARMapper interface {
	// CheckBAR says why the device has no windows, if it has none.
	CheckBAR(device int) error
	MapBAR(a Allocation) (BARMapping, error)
}

// CheckBounds returns an error unless n bytes at addr lie within size bytes at base.
func CheckBounds(addr uintptr, n int, base uintptr, size int) error {
	if n > size || addr-base > uintptr(size-n) {
		return fmt.Errorf("%d bytes at %#x are outside the mapped allocation", n, addr)
	}
	return nil
}
