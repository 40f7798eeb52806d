package accel

import (
	"sync/atomic"
	"unsafe"
)

// PeerRequest lets a rank leave a call to the kernel of another process on its GPU, which is slow to switch between
// the kernels of two processes. That other rank is the server. For collectives it is the leader, which is the lowest
// rank on the GPU. For sends it is the receiver.
//
//	requester's stream                      server's stream
//	stores a state with PeerRequested  -->  waits for it
//	                                        its kernel sets taken, and then checks that the requester has not aborted
//	                                        reads the PeerDescriptor, and does the work of both ranks
//	waits for PeerDone                 <--  stores the ticket, and then PeerDone without taken
//
// All those values are constants, so a graph can replay them. With PeerOwnKernel there is no descriptor. The requester
// then launches its own kernel, which ends after PeerDone.
//
// A kernel that fails only clears taken. The requester's host then ends the request. It stores PeerWords.Abort
// and then loads taken, so at least one of the two sides sees the store of the other.
type PeerRequest struct {
	word atomic.Uint64 // the state, and above it taken
}

// PeerRequestState has flags, a count of calls from bit 8 on, and the index of the first descriptor from bit 16 on.
type PeerRequestState uint32

// The flags.
const (
	PeerRequested PeerRequestState = 1 << iota
	PeerDone
	PeerReleased // by the server's host: the server's stream is not to wait for a request
	PeerOwnKernel
)

// DescribedRequest returns the state for count calls, whose descriptors are linked by Next.
func DescribedRequest(first uint16, count int) PeerRequestState {
	return PeerRequested | PeerRequestState(count)<<8 | PeerRequestState(first)<<16
}

// OwnKernelRequest returns the state for count calls that have no descriptors.
func OwnKernelRequest(count int) PeerRequestState { return DescribedRequest(0, count) | PeerOwnKernel }

// IsDescribed reports whether the state is that of a request which has descriptors, and has not ended.
func (s PeerRequestState) IsDescribed() bool { return s&(PeerRequested|PeerOwnKernel) == PeerRequested }

// Descriptor returns the index of the first descriptor.
func (s PeerRequestState) Descriptor() uint16 { return uint16(s >> 16) }

// Load returns the state, and whether a kernel of the server may be using the request's buffers.
func (r *PeerRequest) Load() (_ PeerRequestState, taken bool) {
	word := r.word.Load()
	return PeerRequestState(word), word>>32 != 0
}

// Release sets PeerReleased. The next store of a stream or a kernel clears it.
func (r *PeerRequest) Release() { r.word.Or(uint64(PeerReleased)) }

// End is for the requester's host. It lets the stream that waits for the request continue.
func (r *PeerRequest) End() { r.word.Store(uint64(PeerDone | PeerReleased)) }

// PeerDescriptor describes a call to its server, with the addresses that the server has for its buffers. A send has
// only Signature and the first Send.
type PeerDescriptor struct {
	Ticket      uint32 // 0 for none
	TicketIndex uint16 // in PeerWords.Tickets
	Next        uint16
	PeerCall
}

// PeerDescriptors is the number of descriptors that a rank has.
const PeerDescriptors = 8192

// PeerPage is the mapped host memory of a rank. Descriptors exists only if the rank has sharers.
type PeerPage struct {
	PeerWords
	// Reserved and Released are for the caller.
	Reserved, Released atomic.Uint32
	_                  [PeerWordsBytes - unsafe.Sizeof(PeerWords{}) - 8]byte
	Descriptors        [PeerDescriptors]PeerDescriptor
}

// PeerWordsBytes is the size of a PeerPage without its descriptors.
const PeerWordsBytes = 4096
