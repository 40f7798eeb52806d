package accel

import "os"

// Chunk is the unit in which memory without a Handle is shared: one mapping within a
// reserved range, or one allocation of a pool. Equal chunks are the same memory.
type Chunk struct {
	Base       uintptr
	Size       int
	ID         uint64
	Block      uint64 // identifies the physical memory and is never reused; 0 if the driver does not report it
	Pool       Pool   // 0 for virtual memory
	Exportable bool
}

// Pool is a stream-ordered memory pool. A new pool may reuse the value of a destroyed one.
type Pool uintptr

// FileSharer is a Driver that shares virtual and pooled memory through file descriptors. The
// caller owns every file. An open file keeps its memory allocated, and closes on exec.
type FileSharer interface {
	Driver

	// Chunks appends the chunks that contain the n > 0 bytes at addr. It fails if part of the
	// range is not mapped.
	Chunks(dst []Chunk, device int, addr uintptr, n int) ([]Chunk, error)

	ExportChunk(device int, c Chunk) (*os.File, error)
	// Reserve reserves an address range for MapChunk.
	Reserve(device, n int) (uintptr, error)
	Unreserve(device int, base uintptr, n int) error
	// MapChunk maps all n bytes of a chunk for the device. The mapping outlives the file.
	MapChunk(device int, addr uintptr, n int, chunk *os.File) error
	UnmapChunk(device int, addr uintptr, n int) error

	ExportPool(device int, p Pool) (*os.File, error)
	// ExportPooled returns a handle for an allocation of a pool that has been exported.
	ExportPooled(device int, c Chunk) (Handle, error)
	ImportPool(device int, pool *os.File) (Pool, error)
	ClosePool(device int, p Pool) error
	// ImportPooled maps an allocation for the device. Driver.Free undoes it.
	ImportPooled(device int, p Pool, h Handle) (uintptr, error)
}
