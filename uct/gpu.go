package uct

import "github.com/weft/weft/ucm"

// GPU names an accelerator.
type GPU struct {
	Ordinal int    // in this process
	PCI     string // the PCI address, in the form that sysfs uses
}

// GPUCopier is a Copier that queues its copies on GPU streams.
type GPUCopier interface {
	Copier

	// Locate returns the GPU that holds the first device-memory piece of b.
	Locate(b ucm.Buffer) (GPU, error)
	// StartCopyOn is like StartCopy, but the GPU with this ordinal does the copy.
	StartCopyOn(ordinal int, dst, src ucm.Buffer) (Pending, error)
	// TakeLaunch returns a function that queues started copies on the GPU, or nil if no copy is ready
	// to be queued. The function may block in the driver. The caller must call it exactly once, and
	// needs no lock to do so. If nobody calls TakeLaunch, a goroutine queues the copies when they are
	// polled.
	TakeLaunch() func()

	// FindStream, Mark and Hold may block in the driver. They are therefore called without the lock
	// that guards the other methods, and from several goroutines at once.

	// FindStream returns the application's stream that handle names on the calling thread,
	// for a transfer of b. A default stream is that of the thread's current context, unless
	// b is device memory of another GPU.
	FindStream(handle uintptr, b ucm.Buffer) (GPUStream, error)
	// Mark records an event on s. The Pending ends when all work queued before it has run.
	Mark(s GPUStream) (Pending, error)
	// Hold blocks s: work that is queued on s from now on does not start until release is called. Call
	// release once, from any goroutine. The copier's own copies continue meanwhile. If they stall,
	// stop is called on a new goroutine, to cancel the transfer. If release is not called soon after
	// that, the stream is unblocked early, and release returns the reason.
	Hold(s GPUStream, stop func(cause error)) (release func() error, err error)
}

// GPUStream identifies one of the application's streams. Equal values are the same stream.
type GPUStream struct {
	Handle  uintptr
	Device  int     // the ordinal of its GPU
	Context uintptr // 0 for that GPU's primary context
	Thread  int     // the owner of a per-thread stream, which no other thread can use; else 0
}

// GPUMapper is a Remote of GPU memory that can be mapped for another GPU.
type GPUMapper interface {
	// MapFor is like Map, but for copies by the GPU with this ordinal.
	MapFor(ordinal int) (ucm.Buffer, error)
	// StartMap returns nil if MapFor (or Map, for a negative ordinal) would not wait for the driver.
	// Otherwise it starts mapping in the background, and returns a channel that closes when the
	// mapping ends. The caller then calls StartMap again, and may do so earlier. Close may be called
	// meanwhile, and does not wait.
	StartMap(ordinal int) <-chan struct{}
}
