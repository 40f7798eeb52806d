package cuda

// #include "calls.h"
import "C"

import (
	"math/bits"
	"unsafe"

	"github.com/weft/weft/internal/accel"
)

// wordOps collects the stores and waits that a stream makes for requests. accel.PeerRequest describes them.
type wordOps C.weft_word_ops

func (o *wordOps) add(address uint64, value accel.PeerRequestState, waits C.uint32_t) {
	op := &o.list[o.count]
	op.address = C.uint64_t(address)
	op.value = C.uint32_t(value)
	op.waits = waits
	o.count++
}

func requestAddress(words uint64, queue int) uint64 {
	return words + uint64(unsafe.Offsetof(accel.PeerWords{}.Requests)) + uint64(queue)*uint64(unsafe.Sizeof(accel.PeerRequest{}))
}

func (o *wordOps) request(comm *accel.PeerComm, queue int, state accel.PeerRequestState) {
	o.add(requestAddress(comm.Words, queue), state, 0)
}

func (o *wordOps) awaitDone(comm *accel.PeerComm, queue int) {
	o.add(requestAddress(comm.Words, queue), accel.PeerDone, 1)
}

// markReached sets PeerWords.Served[queue].Reached.
func (o *wordOps) markReached(comm *accel.PeerComm, queue int, reached uint32) {
	var words accel.PeerWords
	address := comm.Words + uint64(unsafe.Offsetof(words.Served)) + uint64(queue)*uint64(unsafe.Sizeof(words.Served[0]))
	o.add(address, accel.PeerRequestState(reached), 0)
}

func (o *wordOps) awaitRequest(comm *accel.PeerComm, sharer, queue int) {
	o.add(requestAddress(comm.SharerWords[sharer], queue), accel.PeerRequested|accel.PeerReleased, 1)
}

func (p *peerKernels) queueWordOps(stream C.uintptr_t, o *wordOps) C.weft_result {
	if o.count == 0 {
		return C.weft_result{}
	}
	return C.weft_cuda_queue_word_ops(p.context, stream, C.weft_word_ops(*o))
}

func describeCollective(l *C.weft_peer_collective_launch, comm *accel.PeerComm, c *accel.PeerCollective) {
	*(*accel.PeerComm)(unsafe.Pointer(&l.comm)) = *comm
	*(*accel.PeerCall)(unsafe.Pointer(&l.call)) = c.PeerCall
	l.blocks = C.unsigned(c.Blocks)
	l.ticket = C.unsigned(c.Ticket)
	l.kernel = C.WEFT_move
	if c.Reduces {
		l.kernel = C.unsigned(kernelOf[c.Type])
		l.op = C.unsigned(c.Op)
		l.divisor = C.unsigned(c.Divisor)
		l.is_signed = signedFlag(c.Type)
	}
	if c.Late {
		l.ticket_index = accel.PeerLate
	}
}

// smallShape returns how many vectors a block of accel.PeerWithFlags takes of each piece, and its threads. A smaller block
// starts sooner. Data and headers get separate warps.
func smallShape(c *accel.PeerCollective, ranks int) (vectors, threads int) {
	var longest uint64
	for _, piece := range c.Pieces[:ranks] {
		longest = max(longest, piece.Send.Length, piece.Recv.Length)
	}
	vectors = roundUp(int(min(longest, accel.PeerSmallBytes)), C.WEFT_VECTOR) / C.WEFT_VECTOR
	return vectors, min(roundUp(ranks*vectors, C.WEFT_WARP)+roundUp(ranks*C.WEFT_PEER_HEADER_WORDS, C.WEFT_WARP), C.WEFT_PEER_THREADS)
}

func (p *peerKernels) LaunchCollective(handle uintptr, comm *accel.PeerComm, c *accel.PeerCollective) error {
	var (
		l      C.weft_peer_collective_launch
		before wordOps
	)
	describeCollective(&l, comm, c)
	stream, kernel := C.uintptr_t(handle), int(c.Protocol)
	grid := C.weft_grid{columns: l.blocks, rows: 1, threads: C.WEFT_PEER_THREADS}
	switch {
	case c.Request != 0:
		before.request(comm, accel.PeerCollectives, c.Request)
		if c.Request.IsDescribed() {
			before.awaitDone(comm, accel.PeerCollectives)
		}
	case comm.Sharers != 0:
		before.markReached(comm, accel.PeerCollectives, accel.PeerWaitsAlone)
		for left := comm.Sharers; left != 0; left &= left - 1 {
			before.awaitRequest(comm, bits.TrailingZeros32(left), accel.PeerCollectives)
			grid.rows++
		}
		kernel = C.WEFT_PEER_AS_LEADER
		grid.columns = C.unsigned(c.WideBlocks)
	case c.Protocol == accel.PeerWithFlags:
		vectors, threads := smallShape(c, int(comm.Ranks))
		l.small_vectors = C.unsigned(vectors)
		grid.threads = C.unsigned(threads)
	}
	queues := p.sequences[accel.PeerCollectives:][:1]
	if c.Unordered {
		queues = nil
	}
	return p.launch(stream, queues, func() C.weft_result {
		result := p.queueWordOps(stream, &before)
		if result.code != C.CUDA_SUCCESS || c.Request.IsDescribed() {
			return result
		}
		return C.weft_cuda_launch_peer_collective(p.context, stream, p.module.handles[kernel], grid, l)
	})
}

// transfersKernel is the part of a launch of transfers that needs a kernel.
type transfersKernel struct {
	launch             C.weft_peer_transfers_launch
	batches, transfers int
	longest            uint64
	fromSharers        uint32 // has a bit for each sharer that it receives from
	withItself         int    // the batches that this rank sends to itself, or receives from itself
}

func (k *transfersKernel) add(batch *accel.PeerBatch) {
	b := &k.launch.batches[k.batches]
	k.batches++
	b.queue = C.unsigned(batch.Queue)
	b.ticket = C.unsigned(batch.Ticket)
	b.first = C.unsigned(k.transfers)
	b.count = C.unsigned(len(batch.Transfers))
	if batch.Holds {
		b.holds = 1
	}
	switch peer := (batch.Queue - accel.PeerSends) % accel.MaxPeerRanks; {
	case peer == int(k.launch.comm.rank):
		k.withItself++
	case batch.Queue >= accel.PeerReceives:
		k.fromSharers |= uint32(k.launch.comm.sharers) & (1 << peer)
	}
	for _, t := range batch.Transfers {
		*(*accel.PeerTransfer)(unsafe.Pointer(&k.launch.transfers[k.transfers])) = t
		k.transfers++
		k.longest = max(k.longest, t.Length)
	}
}

// A receive from a sharer has a block for each bytesPerCopyingBlock, up to maxCopyingBlocks.
const (
	bytesPerCopyingBlock = 32 << 10
	maxCopyingBlocks     = 64
)

func (k *transfersKernel) grid(comm *accel.PeerComm, multiprocessors int) C.weft_grid {
	blocksOf := func(size, most int) int { return int(min((max(k.longest, 1)-1)/uint64(size)+1, uint64(most))) }
	columns := blocksOf(int(comm.SlotSize), int(comm.Channels))
	if k.fromSharers > 0 { // its blocks wait for each other, so they leave room for those of other streams
		columns = max(columns, blocksOf(bytesPerCopyingBlock, min(maxCopyingBlocks, multiprocessors/2/k.batches)))
	}
	return C.weft_grid{columns: C.unsigned(columns), rows: C.unsigned(k.batches), threads: C.WEFT_PEER_THREADS}
}

// awaitSenders makes the stream wait for the requests of the sharers, because a kernel that polls keeps them off the GPU for
// a whole time slice. The stream does not wait if the kernel has other work for another rank.
func (k *transfersKernel) awaitSenders(ops *wordOps, comm *accel.PeerComm) {
	if k.batches != bits.OnesCount32(k.fromSharers)+k.withItself {
		return
	}
	reached := uint32(accel.PeerWaitsAlone)
	if k.batches > 1 {
		reached = accel.PeerDelaysOthers
	}
	for left := k.fromSharers; left != 0; left &= left - 1 {
		ops.markReached(comm, accel.PeerReceives+bits.TrailingZeros32(left), reached)
	}
	for left := k.fromSharers; left != 0; left &= left - 1 {
		ops.awaitRequest(comm, bits.TrailingZeros32(left), accel.PeerSends+int(comm.Rank))
	}
}

func (p *peerKernels) LaunchTransfers(handle uintptr, comm *accel.PeerComm, batches []accel.PeerBatch) error {
	var (
		kernel        transfersKernel
		before, after wordOps
	)
	*(*accel.PeerComm)(unsafe.Pointer(&kernel.launch.comm)) = *comm
	queues := make([]accel.Sequence, 0, accel.PeerQueues)
	for i := range batches {
		batch := &batches[i]
		queues = append(queues, p.sequences[batch.Queue])
		if batch.Request != 0 {
			before.request(comm, batch.Queue, batch.Request)
		}
		if batch.Request.IsDescribed() {
			after.awaitDone(comm, batch.Queue)
		} else {
			kernel.add(batch)
		}
	}
	kernel.awaitSenders(&before, comm)
	stream := C.uintptr_t(handle)
	return p.launch(stream, queues, func() C.weft_result {
		result := p.queueWordOps(stream, &before)
		if result.code == C.CUDA_SUCCESS && kernel.batches > 0 {
			grid := kernel.grid(comm, p.Multiprocessors())
			result = C.weft_cuda_launch_peer_transfers(p.context, stream, p.module.handles[C.WEFT_PEER_OF_TRANSFERS], grid, kernel.launch)
		}
		if result.code != C.CUDA_SUCCESS {
			return result
		}
		return p.queueWordOps(stream, &after)
	})
}
