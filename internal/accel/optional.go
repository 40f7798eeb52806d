package accel

// What follows is optional: callers ask a Driver or Stream for it by type assertion.

// Copy is one range of a batch.
type Copy struct {
	Dst, Src uintptr
	Len      int
}

// Batcher is a Stream that starts many small copies for the price of one.
type Batcher interface {
	// CopyBatch queues copies within device or managed memory of the stream's own
	// device, at any alignment. They run in any order, so none may write what
	// another touches. The slice is not kept.
	CopyBatch(copies []Copy) error
}

// NativeStream is a Stream that can stand for an application's.
type NativeStream interface {
	// Handle returns the vendor's name for it.
	Handle() uintptr
}

// StreamOrderer is a Driver that orders work on the application's own streams. Such a
// stream may be of any context.
type StreamOrderer interface {
	// FindStream returns the stream that handle names on the calling thread, for a transfer
	// of memory of that kind and device. A default stream is that of the thread's current
	// context. It is that of the device's primary context if the thread has none, or if the
	// memory is DeviceMemory and the thread's context is on another device.
	FindStream(handle uintptr, kind Kind, device int) (AppStream, error)
	// RecordEvent returns an event that ends when all that is queued on s has run.
	RecordEvent(s AppStream) (Event, error)
	// BlockStream keeps what is queued on s from now on from starting, until release
	// is called, once. Release is a store to memory, so it cannot block. If the driver
	// stalls, stop is called, as Holds describes. Release gives ErrStalled if the stream
	// had to be let go earlier.
	BlockStream(s AppStream, stop func(cause error)) (release func() error, err error)
}

// DMABufExporter is a Driver that can name device memory to other devices.
type DMABufExporter interface {
	// ExportDMABuf returns a descriptor, which the caller owns and which closes on
	// exec, for n bytes at addr. Both are multiples of the host's page size.
	ExportDMABuf(device int, addr uintptr, n int) (fd int, err error)
}

// BackingExporter is a Driver that names device memory to other devices by the
// DMA-buf of the whole block that holds it. A DMABufExporter cuts one to fit.
type BackingExporter interface {
	// ExportBacking returns a descriptor, which the caller owns and which closes on
	// exec, and where in it the n bytes at addr start. They lie in one allocation.
	ExportBacking(addr uintptr, n int) (fd, offset int, err error)
}

// BARPreparer is a Driver whose memory needs preparing before another device or the CPU
// reaches it through the BAR.
type BARPreparer interface {
	// SyncMemoryOps makes the driver's synchronous copies to the allocation that
	// holds addr end only when the bytes are there.
	SyncMemoryOps(addr uintptr) error
}

// AllocMethod is one of the ways in which applications come by device memory.
type AllocMethod uint8

// The methods other than Driver.Alloc.
const (
	VirtualMemory AllocMethod = iota // chunks side by side in one reserved range, each exportable
	SharedPool                       // a stream-ordered pool that can be exported
	DefaultPool                      // the device's own stream-ordered pool, which cannot
)

// Allocator is a Driver that allocates as applications do, to measure and test that.
type Allocator interface {
	// AllocAs returns n > 0 bytes of DeviceMemory that any stream may use at once.
	// Call free once, after the last use.
	AllocAs(device int, how AllocMethod, n int) (addr uintptr, free func() error, err error)
}
