package uct

import "github.com/weft/weft/ucm"

// GPU names an accelerator.
type GPU struct {
	Ordinal int    // in this process
	PCI     string // its address on this host, as sysfs has it
}

// GPUCopier is a Copier that drives GPUs through their queues.
type GPUCopier interface {
	Copier

	// Locate returns the GPU of b's first piece that is on one.
	Locate(b ucm.Buffer) (GPU, error)
	// StartCopyOn is StartCopy by the GPU with this ordinal.
	StartCopyOn(ordinal int, dst, src ucm.Buffer) (Pending, error)
	// TakeLaunch returns a function that queues started copies on the GPU, or nil if none is
	// ready for that. The function may block in the driver. The caller must call it once, and
	// needs no lock for it. Copies that nobody takes are queued by a goroutine as they are polled.
	TakeLaunch() func()

	// The next three may block in the driver. So they are called without the lock that
	// guards the other methods, and from several goroutines at once.

	// FindStream returns the application's stream that handle names on the calling thread,
	// for a transfer of b. A default stream is that of the thread's current context, unless
	// b is device memory of another GPU.
	FindStream(handle uintptr, b ucm.Buffer) (GPUStream, error)
	// Mark ends when all that is queued on s has run.
	Mark(s GPUStream) (Pending, error)
	// Hold keeps what is queued on s from now on from starting, until
	// release is called, once, from any goroutine. Copies go on meanwhile. If
	// they cannot, stop is called on a goroutine of its own, to end the transfer. If
	// release does not follow soon, the stream is let go early, and release says why.
	Hold(s GPUStream, stop func(cause error)) (release func() error, err error)
}

// GPUStream identifies a stream of the application's. Equal values are the same stream.
type GPUStream struct {
	Handle  uintptr
	Device  int     // the ordinal of its GPU
	Context uintptr // 0 for that GPU's primary context
	Thread  int     // the owner of a per-thread stream, which no other thread can use; else 0
}

// GPUMapper is a Remote of GPU memory that can be mapped for another GPU.
type GPUMapper interface {
	// MapFor is Map for copies by the GPU with this ordinal.
	MapFor(ordinal int) (ucm.Buffer, error)
	// StartMap returns nil if MapFor, or for a negative ordinal Map, would not wait for the
	// driver. Otherwise it maps in the background, and the caller asks again once the channel
	// has closed, or sooner. Close may be called meanwhile, and does not wait.
	StartMap(ordinal int) <-chan struct{}
}
