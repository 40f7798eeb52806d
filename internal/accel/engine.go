package accel

import (
	"errors"
	"sync/atomic"

	"github.com/weft/weft/internal/cpu/reduce"
)

// KernelDriver is a Driver that has kernels for collectives.
type KernelDriver interface {
	Driver
	StreamOrderer
	// Prepare loads all kernels now, so that no later call has to. It may wait for the device.
	Prepare(device int) error
	// HasLoadedKernels reports whether an engine's LoadKernels would wait for no stream.
	HasLoadedKernels(device int) bool
	// LoadingWaitsFor reports whether an engine's LoadKernels would wait for what is queued on a stream.
	LoadingWaitsFor(device int, stream uintptr) (bool, error)
	// Capturing reports whether a stream is capturing a graph.
	Capturing(device int, stream uintptr) (bool, error)
	// FillInGraph adds the filling of n bytes to the graph that a stream captures.
	FillInGraph(s AppStream, addr uintptr, value byte, n int) error
	// CheckUnified returns an error unless the n bytes at addr are managed or pinned memory, which kernels reach at that address.
	CheckUnified(device int, addr uintptr, n int) error
	// OpenEngine fails while a stream is blocked, because setting up an engine may wait for the device.
	OpenEngine(device int) (Engine, error)
}

// Engine queues kernels on one device, and orders streams through words of host memory. Only
// LoadKernels, MapHost and Close wait for the GPU, unless a stream's queue is full.
//
// The driver cannot see which work a WaitValue depends on. Queue the wait only after the work that
// satisfies it. Otherwise it can deadlock with a free, or in a hardware queue that several streams
// share.
type Engine interface {
	// LoadKernels must be called before the first Launch.
	LoadKernels() error
	// OpenPeerKernels must follow LoadKernels.
	OpenPeerKernels() (PeerKernels, error)
	// Stream returns the engine's own stream, for callers that have none.
	Stream() uintptr
	// CheckStream returns an error if the engine cannot use an application's stream.
	CheckStream(stream uintptr) error
	// EnableAccess lets kernels use n bytes of this process's device memory, or returns why they cannot.
	EnableAccess(addr uintptr, n int) error
	// MapHost pins whole pages until Close, and returns the device's address for them.
	MapHost(addr uintptr, n int) (uintptr, error)

	// Copy queues a copy between the GPU and host memory that MapHost has pinned.
	Copy(stream, dst, src uintptr, n int) error
	// WriteValue queues a store to a word of mapped host memory, after all earlier writes.
	WriteValue(stream, word uintptr, value uint32) error
	// WaitValue blocks the stream until such a word has reached value. The word may wrap around: the
	// condition is int32(*word-value) >= 0.
	WaitValue(stream, word uintptr, value uint32) error
	// Launch queues t as one or more kernel launches, even if t is empty.
	Launch(stream uintptr, counter *LaunchCounter, t *Task) error

	// Capturing reports whether a stream is capturing a graph. It fails if the engine cannot use the stream.
	Capturing(stream uintptr) (bool, error)
	// WatchGraph is for a stream that is capturing. Its result reports whether that graph and all its copies
	// are destroyed, and their launches have ended.
	WatchGraph(stream uintptr) (isGone func() bool, _ error)
	NewSequence() (Sequence, error)
	// InSequences calls enqueue, which adds some work to the stream. That work becomes the next member of each sequence.
	InSequences(stream uintptr, sequences []Sequence, enqueue func() error) error

	// DelayFrees registers wait, which then runs before each of Weft's driver calls that wait for the whole
	// GPU, such as a free. Such a call keeps all copies from starting, even one that a blocked stream
	// is waiting for. The registration lasts until Close. Call DelayFrees at most once.
	DelayFrees(wait func())
	// AllocatedBytes returns the size of the GPU memory that LoadKernels allocates.
	AllocatedBytes() int
	// Fault returns an error if the device can run no more work. It may block.
	Fault() error
	// Close waits for all that the device has queued.
	Close() error
}

// Sequence makes pieces of work run one after another, in the order in which the host has queued them, on whatever
// streams. For work that is captured, that holds for each launch of its graph. One goroutine may add to it at a time.
type Sequence interface {
	// Idle reports whether all its work has ended, including that of the graphs that have been launched.
	Idle() (bool, error)
	Close() error
}

// MaxLaunchCounters bounds a LaunchCounter's Slot. MaxOperands bounds a Task's Inputs and Outputs.
const (
	MaxLaunchCounters = 64
	MaxOperands       = 32
)

// LaunchCounter numbers a series of launches. The caller makes sure that each launch starts only
// after the previous one has finished.
type LaunchCounter struct {
	Words    uintptr // the device's address of its LaunchWords
	Slot     int     // unique among the counters of one engine
	Launched uint32  // the number of the latest launch
}

// LaunchWords lie in mapped host memory, where any process can observe the launches and abort
// them. A launch stores Started and then loads Aborted. The host stores Aborted and then loads
// Started, so at least one of the two sees the other's store.
//
//	offset  word      written by
//	0       Done      the kernel, or the host after an abort
//	4       Finished  the kernel
//	8       Started   the kernel
//	12      Aborted   the host
//	16      Stopped   the kernel, or the host after the GPU has faulted
type LaunchWords struct {
	// A launch that has finished stores its number in both words with one store. Streams wait for
	// Done, which the host may advance to unblock them. Only kernels write Finished.
	Done, Finished atomic.Uint32
	Started        atomic.Uint32
	Aborted        atomic.Uint32
	Stopped        atomic.Uint32 // a launch has seen Aborted, so no launch will work on its rows again
}

// Quiesced reports whether no launch will access its buffers again, except to write the outputs in
// Task.Fills. It is valid once Aborted is set.
func (w *LaunchWords) Quiesced() bool {
	return w.Started.Load() == w.Finished.Load() || w.Stopped.Load() != 0
}

// Task is a list of rows of work, which run in any order. A row is a length in bytes, the
// addresses of its inputs, and the addresses of its outputs, at any alignment. An output may equal
// one of the row's inputs, or be 0 to skip it. Otherwise it must overlap nothing.
type Task struct {
	// Job is the reduction whose result goes to every output, with NaNs as Job.Canonical describes.
	// If Job is nil, the task copies: a single input goes to every output, or each of two inputs goes
	// to its own output.
	//
	// A job with PartialDst or PartialInputs converts 16- or 8-bit floats to float32s, or back. Its rows have one input and
	// one output, which do not overlap. Their length is that of the output.
	Job *reduce.Job
	// Indirect has bit i set if the job's scale i is the address of an element, not its value.
	// That element must be aligned, and outside every output.
	Indirect        uint32
	Inputs, Outputs int
	Rows            []uint64

	// Fills has the indexes in Rows of the outputs that an aborted launch fills with one bits, in ascending
	// order. The fill may run after LaunchWords.Quiesced has returned true. It runs when the stream reaches
	// the launch, and then needs nothing from the host or the driver.
	Fills []int
	// AbortedLaunches is 0, or the device's address of a word of mapped host memory that counts the aborted
	// launches which have ended.
	AbortedLaunches uintptr
}

// ErrStreamBlocked refuses a set-up that may wait for the GPU, since that would deadlock with a stream that Weft has blocked.
var ErrStreamBlocked = errors.New("that may wait for the GPU, while a stream waits for a transfer")
