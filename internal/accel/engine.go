package accel

import (
	"sync/atomic"

	"github.com/weft/weft/internal/cpu/reduce"
)

// KernelDriver is a Driver that has kernels for collectives.
type KernelDriver interface {
	Driver
	StreamOrderer
	// Prepare loads all kernels, so that no engine, stream or hold has to. It may wait for the device.
	Prepare(device int) error
	// LoadingWaitsFor reports whether an engine's LoadKernels would wait for what is queued on a stream.
	LoadingWaitsFor(device int, stream uintptr) (bool, error)
	// OpenEngine fails while a stream is held, since setting an engine up may wait for the device.
	OpenEngine(device int) (Engine, error)
}

// Engine queues kernels on one device, and orders streams by words of host memory. Only
// LoadKernels, MapHost and Close wait for the GPU, unless a stream's queue is full.
//
// The vendor cannot see what such a wait depends on. Queue one only after the work that
// ends it: then it cannot deadlock with a free, nor in a hardware queue that streams share.
type Engine interface {
	// LoadKernels comes before the first Launch.
	LoadKernels() error
	// Stream returns one of the engine's own, for callers that have none.
	Stream() uintptr
	// CheckStream says why the engine cannot use an application's stream, if so.
	CheckStream(stream uintptr) error
	// EnableAccess lets kernels use n bytes of this process's device memory, or says why they cannot.
	EnableAccess(addr uintptr, n int) error
	// MapHost pins whole pages until Close, and returns the device's address for them.
	MapHost(addr uintptr, n int) (uintptr, error)

	// Copy queues one between the GPU and host memory that MapHost has pinned.
	Copy(stream, dst, src uintptr, n int) error
	// WriteValue queues a store to a word of mapped host memory, after all earlier writes.
	WriteValue(stream, word uintptr, value uint32) error
	// WaitValue holds the stream until such a word has reached least, counting round.
	WaitValue(stream, word uintptr, least uint32) error
	// Launch queues t, in as many launches as that takes, and at least one.
	Launch(stream uintptr, g *LaunchCounter, t *Task) error

	// Fault returns the error of a device that can run nothing more. It may block.
	Fault() error
	// Close waits for all that the device has queued.
	Close() error
}

// MaxGates bounds the Slot of a Gate, and MaxOperands a Task's Inputs and Outputs.
const (
	MaxLaunchCounters = 64
	MaxOperands       = 32
)

// LaunchCounter numbers a series of launches, none of which may start before the last has ended.
type LaunchCounter struct {
	Words    uintptr // the device's address of its GateWords
	Slot     int     // differs between an engine's gates
	Launched uint32  // the number of the latest launch
}

// LaunchWords lie in mapped host memory, where any process can follow the launches, and
// stop them. A launch stores Started and then loads Aborted. The host does the reverse,
// so one of the two sees the other.
type LaunchWords struct {
	// A launch that has run stores its number in both at once. Streams wait for Done,
	// which the host may raise to let them go. Finished tells the truth.
	Done, Finished atomic.Uint32
	Started        atomic.Uint32
	Aborted        atomic.Uint32
	Stopped        atomic.Uint32 // a launch has seen Aborted, so none will touch a buffer again
}

// Quiesced reports, once Aborted is set, whether the launches have left their buffers for good.
func (w *LaunchWords) Quiesced() bool {
	return w.Started.Load() == w.Finished.Load() || w.Stopped.Load() != 0
}

// Task is rows of work, which run in any order. A row is a length in bytes, the addresses
// of its inputs, and those of its outputs, at any alignment. An output may be one of
// the row's inputs, or 0 for none, and otherwise overlaps nothing.
type Task struct {
	// Job is the reduction whose canonical result goes to every output. Without one, a
	// single input goes to every output, or each of two inputs to its own.
	Job *reduce.Job
	// Indirect has bit i set if the job's scale i is the address of an element: aligned, and in no output.
	Indirect        uint32
	Inputs, Outputs int
	Rows            []uint64
}
