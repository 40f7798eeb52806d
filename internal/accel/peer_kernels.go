package accel

import (
	"sync/atomic"

	"github.com/weft/weft/internal/cpu/reduce"
)

// PeerKernels launches the kernels of one rank of a communicator in which every rank launches its own.
// A kernel waits on the GPU for those of the other ranks, so a launch waits for nobody.
//
// Each launch belongs to queues. The launches of a queue run in the order in which the host has made
// them, on whatever streams. A stream may be capturing a graph, and then that holds for each launch of
// the graph. One LaunchCollective and one LaunchTransfers may run at the same time.
//
// Ranks that share a GPU can leave their work to one another. [PeerRequest] describes that.
type PeerKernels interface {
	// Multiprocessors returns how many the GPU has. A block may take a whole one.
	Multiprocessors() int
	// Clear fills device memory with zeros, and waits for that.
	Clear(addr uintptr, n int) error

	LaunchCollective(stream uintptr, comm *PeerComm, c *PeerCollective) error
	// LaunchTransfers launches one kernel for batches of different queues, with at most MaxPeerTransfers in all.
	LaunchTransfers(stream uintptr, comm *PeerComm, batches []PeerBatch) error
	// InOrder calls enqueue, which adds other work to a stream that is not capturing. That work then has the
	// place of a launch of the queue. InOrder must not be called during a launch of that queue.
	InOrder(stream uintptr, queue int, enqueue func() error) error
	// Block is Engine.WaitValue for a word that the host stores. It fails if no other stream could pass that wait.
	Block(stream, word uintptr, value uint32) error
	// WatchStalls is for the time in which the host needs the driver before it ends such a wait. If the driver stalls
	// meanwhile, stop is called; see BlockedStreams.
	WatchStalls(stop func(cause error)) (end func() error)
	// Idle reports whether all launches of a queue have ended, including those of the graphs that have been launched.
	Idle(queue int) (bool, error)
	Close() error
}

// These are limits and sizes of the kernels.
const (
	MaxPeerRanks     = 16
	MaxPeerBlocks    = 64
	MaxPeerChannels  = 8
	MaxPeerTransfers = 64
	PeerSlots        = 4        // in the ring of a channel
	PeerSmallBytes   = 1024     // of each piece, for each block of PeerWithFlags
	PeerControlBytes = 32 << 10 // at the start of the scratch memory
)

// These number the queues.
const (
	PeerCollectives = 0
	PeerSends       = 1                        // plus the receiver's rank
	PeerReceives    = PeerSends + MaxPeerRanks // plus the sender's rank
	PeerQueues      = PeerReceives + MaxPeerRanks
	// PeerLate is no queue. It is the index in PeerWords.Tickets for the collectives that have Late set.
	PeerLate = PeerQueues
)

// PeerComm describes the communicator to a kernel. The fields from Ranks to Size are equal on all ranks.
type PeerComm struct {
	Words    uint64               // the device's address of this rank's PeerWords
	Scratch  [MaxPeerRanks]uint64 // each rank's scratch memory, as this GPU addresses it; it starts as zeros
	Rank     uint32
	Ranks    uint32
	Blocks   uint32 // the most that a collective has
	Channels uint32 // the most blocks that a queue of sends or receives has

	ChunkSize, SlotSize uint32 // multiples of 16

	// LayOut sets these offsets in the scratch memory, and its size.
	FlaggedAt, ChunksAt, RingsAt, Size uint32

	// Sharers has a bit for each other rank with which this one exchanges requests. They are all on its GPU.
	Sharers     uint32
	WideBlocks  uint32               // the most blocks that a leader's kernel has for each of those ranks
	SharerWords [MaxPeerRanks]uint64 // the device's addresses of their PeerPage
}

// LayOut places the areas of the scratch memory.
func (c *PeerComm) LayOut() {
	const parities = 2
	c.FlaggedAt = PeerControlBytes
	c.ChunksAt = c.FlaggedAt + parities*c.Ranks*c.Blocks*2*PeerSmallBytes
	c.RingsAt = c.ChunksAt + c.Blocks*parities*c.Ranks*c.ChunkSize
	c.Size = c.RingsAt + c.Ranks*c.Channels*PeerSlots*c.SlotSize
}

// PeerWords lie in mapped host memory. A kernel reads the first three only when a wait takes long.
//
// A launch that fails stops waiting, fills its outputs with one bits, and ends. So do all later launches of its rank.
type PeerWords struct {
	Abort  atomic.Uint32 // fails each launch that waits for another rank
	Gone   atomic.Uint32 // has a bit for each rank that no launch may wait for, not even to let it stop using this rank's buffers
	Resume atomic.Uint32 // lets the failed launches that hold their streams end

	Failure atomic.Uint32 // a PeerFailure, which the first launch that fails stores

	// Tickets has, by queue, the ticket of the latest launch that no longer uses its buffers, and of the
	// latest that has succeeded.
	Tickets [PeerQueues + 1]struct{ Ended, Succeeded atomic.Uint32 }
	// Requests has those of this rank's collectives and sends, by queue.
	Requests [PeerReceives]PeerRequest
	// Served is by queue, and stays 0 unless the rank has sharers. Reached is not 0 from when a stream begins to wait for their
	// requests until its kernel ends. Launches counts the kernels that have ended.
	Served [PeerQueues]struct{ Reached, Launches atomic.Uint32 }
	// Waiting is, by queue and rank, not 0 while a launch has waited long for that rank. It differs from launch to launch.
	Waiting [PeerQueues][MaxPeerRanks]atomic.Uint32
}

// The values of PeerWords.Served[queue].Reached.
const (
	PeerWaitsAlone   = 1 // the kernel has work for this queue only
	PeerDelaysOthers = 2 // the kernel has other queues too, so the host ends a long wait with PeerRequest.Release
)

// PeerFailure says why a launch has failed. 0 means that none has.
type PeerFailure uint32

// NewPeerFailure is for a failure that the host finds.
func NewPeerFailure(queue, rank int, cause PeerCause) PeerFailure {
	return PeerFailure(queue<<16 | rank<<8 | int(cause))
}

// Cause returns what happened.
func (f PeerFailure) Cause() PeerCause { return PeerCause(f & 0xff) }

// Rank returns the rank that the launch waited for, or that differs from it.
func (f PeerFailure) Rank() int { return int(f >> 8 & 0xff) }

// Queue returns the launch's queue.
func (f PeerFailure) Queue() int { return int(f >> 16) }

// PeerCause is a reason for a launch to fail.
type PeerCause uint8

// The causes.
const (
	PeerAborted  PeerCause = 1 + iota // by the host of this rank or of the other
	PeerGone                          // see PeerWords.Gone
	PeerMismatch                      // the other rank has another signature or length
)

// PeerSpan is a range of device memory, at any alignment.
type PeerSpan struct{ Address, Length uint64 }

// PeerProtocol says how a collective moves its data.
type PeerProtocol uint32

// The protocols. Send[i] and Recv[i] stand for the fields of PeerCall.Pieces[i].
//
// For the first two, Send[i] is the piece that goes to rank i, and Recv[i] is where the
// piece from rank i goes. A reduction combines the pieces from all ranks, and has its output in each Recv[i].
const (
	// PeerWithFlags takes pieces of at most PeerSmallBytes for each block.
	PeerWithFlags PeerProtocol = iota
	// PeerInChunks takes pieces of any length. A reduction needs all ranks in Sources, and without
	// PeerTwoShot this rank alone in Targets.
	PeerInChunks
	// PeerDirect takes the addresses of other ranks' buffers. It reduces or copies the Send[i] of
	// Sources into the Recv[i] of Targets. Without Sources, it copies each Send[i] to Recv[i].
	PeerDirect
)

// PeerFlags change a collective.
type PeerFlags uint32

// The flags.
const (
	// PeerTwoShot makes each rank reduce or copy the pieces that it gets from Sources, and send the result to
	// Targets. Recv[i] is then where the result of rank i goes. It has its length even if this rank is no target.
	PeerTwoShot PeerFlags = 1 << iota
	// PeerVarying makes the ranks compare the lengths of their pieces. Each Recv[i] is then an output to fill.
	PeerVarying
	// PeerScaled multiplies each rank's elements by its Factor.
	PeerScaled
	// PeerStoredFactor says that Factor is the address of an element.
	PeerStoredFactor
	// PeerHolds makes a launch that has failed wait for PeerWords.Resume.
	PeerHolds
)

// PeerCall describes the data of a collective.
type PeerCall struct {
	Signature        uint64 // must be equal on all ranks, or else all fail before they write any output
	Factor           uint64
	Flags            PeerFlags
	Sources, Targets uint32   // have a bit for each rank
	Output           PeerSpan // is filled after a failure
	Pieces           [MaxPeerRanks]struct{ Send, Recv PeerSpan }
}

// PeerCollective is one launch of a collective. Ranks with equal signatures must have equal Blocks.
type PeerCollective struct {
	PeerCall
	Protocol PeerProtocol
	Blocks   int
	// WideBlocks is the number of blocks for each rank, if this rank is a leader. It is at least Blocks.
	WideBlocks int
	// Request is 0 unless this rank has a leader. A rank that has sharers and no request is their leader. Both need PeerInChunks.
	Request PeerRequestState
	Ticket  uint32 // 0 for none
	Late    bool   // its ticket is counted at PeerLate
	// Unordered leaves the launch out of the order of its queue. The caller must make sure, with InOrder, that
	// no other collective runs at the same time.
	Unordered bool

	Reduces bool
	Type    reduce.Type
	Op      reduce.Op
	Divisor int
}

// PeerTransfer is a send or a receive. Its two ends must have equal lengths and signatures. A signature
// must change with the length, since only signatures are compared.
type PeerTransfer struct {
	PeerSpan
	Signature uint64
}

// PeerBatch is the transfers of one queue in a launch. They run in order, and succeed or fail together.
type PeerBatch struct {
	Queue     int
	Ticket    uint32           // 0 for none
	Holds     bool             // as PeerHolds
	Request   PeerRequestState // 0 unless the transfers are sends to a sharer
	Transfers []PeerTransfer
}
