package accel

import "golang.org/x/sys/unix"

// CUDA and HIP give these handles to the default streams. Each context has a legacy
// stream, which handle 0 names too, and one per-thread stream for each thread.
const (
	LegacyStream    = 1
	PerThreadStream = 2
)

// IsDefaultStream reports whether the meaning of a handle depends on the calling thread.
func IsDefaultStream(handle uintptr) bool { return handle <= PerThreadStream }

// AppStream identifies a stream of the application's. Equal values are the same stream.
type AppStream struct {
	Handle  uintptr
	Device  int
	Context uintptr // 0 for the device's primary context
	Thread  int     // the owner of a per-thread stream, which no other thread can use; else 0
}

// PrimaryStream returns the stream that handle names on the calling thread, assuming that it
// belongs to the device's primary context.
func PrimaryStream(handle uintptr, device int) AppStream {
	switch handle {
	case LegacyStream:
		return AppStream{Device: device}
	case PerThreadStream:
		return AppStream{Handle: handle, Device: device, Thread: unix.Gettid()}
	}
	return AppStream{Handle: handle, Device: device}
}
