package accel

import "os"

// Chunk is the unit in which memory without a Handle is shared: one mapping within a
// reserved range, or one allocation of a pool. Equal chunks are the same memory.
type Chunk struct {
	Base       uintptr
	Size       int
	ID         uint64
	Block      uint64 // names the physical memory for good; 0 if the driver does not say
	Pool       Pool   // 0 for virtual memory
	Exportable bool
}

// Pool is a stream-ordered pool. A later one may have the value of one that is gone.
type Pool uintptr

// FileSharer is a Driver that shares virtual and pooled memory through files. The
// caller owns every file. One keeps its memory allocated, and closes on exec.
type FileSharer interface {
	Driver

	// Chunks appends those that hold the n > 0 bytes at addr. It fails at a gap.
	Chunks(dst []Chunk, device int, addr uintptr, n int) ([]Chunk, error)

	ExportChunk(device int, c Chunk) (*os.File, error)
	// Reserve returns addresses for MapChunk.
	Reserve(device, n int) (uintptr, error)
	Unreserve(device int, base uintptr, n int) error
	// MapChunk maps all n bytes of a chunk for the device. The mapping outlives the file.
	MapChunk(device int, addr uintptr, n int, chunk *os.File) error
	UnmapChunk(device int, addr uintptr, n int) error

	ExportPool(device int, p Pool) (*os.File, error)
	// ExportPooled names an allocation within a pool that has been exported.
	ExportPooled(device int, c Chunk) (Handle, error)
	ImportPool(device int, pool *os.File) (Pool, error)
	ClosePool(device int, p Pool) error
	// ImportPooled maps an allocation for the device. Driver.Free undoes it.
	ImportPooled(device int, p Pool, h Handle) (uintptr, error)
}
