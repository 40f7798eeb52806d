package accel

import "fmt"

// Locator validates the device addresses of one copy. A driver treats an unknown address as host
// memory, and would crash on device memory that was freed.
type Locator struct {
	Driver Driver
	recent [2]Allocation // a cache of two, because lookups alternate between source and destination
}

// Device returns the device that owns addr. name is the memory type that an error mentions.
func (l *Locator) Device(addr uintptr, name string) (int, error) {
	for _, a := range l.recent {
		if addr-a.Base < uintptr(a.Size) {
			return a.Device, nil
		}
	}
	a, err := l.Driver.Query(addr)
	if err != nil {
		return 0, err
	}
	if a.Kind == HostMemory {
		return 0, fmt.Errorf("%#x is not %s memory", addr, name)
	}
	l.recent = [2]Allocation{a, l.recent[0]}
	return a.Device, nil
}
