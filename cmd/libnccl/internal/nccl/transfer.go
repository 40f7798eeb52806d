package nccl

import (
	"math"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Call is a collective, a send or a receive, with NCCL's numbers for types and reductions.
type Call struct {
	Kind               *Kind
	Send, Recv, Stream uintptr
	Count              uint64 // of elements in a block
	Type, Op           int
	Peer               int // or the root
}

// Kind is an operation.
type Kind struct {
	send, recv extent
	reduces    bool
	post       func(*transfer, []coll.CallOption) coll.Request
}

// extent says how many blocks a buffer has, and on which ranks it is used.
type extent int

const (
	oneBlock extent = 1 << iota
	allBlocks
	onRoot
)

// The operations.
var (
	AllReduce = &Kind{oneBlock, oneBlock, true, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostAllReduce(t.send, t.recv, t.dtype, t.op, opts...)
	}}
	Reduce = &Kind{oneBlock, oneBlock | onRoot, true, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostReduce(t.send, t.recv, t.dtype, t.op, t.peer, opts...)
	}}
	ReduceScatter = &Kind{allBlocks, oneBlock, true, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostReduceScatter(t.send, t.recv, t.dtype, t.op, opts...)
	}}
	Broadcast = &Kind{oneBlock | onRoot, oneBlock, false, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostBroadcast(t.recv, t.peer, opts...)
	}}
	AllGather = &Kind{oneBlock, allBlocks, false, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostAllGather(t.send, t.recv, opts...)
	}}
	AllToAll = &Kind{allBlocks, allBlocks, false, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostAllToAll(t.send, t.recv, opts...)
	}}
	Gather = &Kind{oneBlock, allBlocks | onRoot, false, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostGather(t.send, t.recv, t.peer, opts...)
	}}
	Scatter = &Kind{allBlocks | onRoot, oneBlock, false, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostScatter(t.send, t.recv, t.peer, opts...)
	}}
	Send = &Kind{oneBlock, 0, false, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostSend(t.send, t.peer, opts...)
	}}
	Recv = &Kind{0, oneBlock, false, func(t *transfer, opts []coll.CallOption) coll.Request {
		return t.comm.PostRecv(t.recv, t.peer, opts...)
	}}
)

// These are in NCCL's order.
var (
	dtypes = []coll.DType{
		coll.Int8, coll.Uint8, coll.Int32, coll.Uint32, coll.Int64, coll.Uint64,
		coll.Float16, coll.Float32, coll.Float64, coll.BFloat16, coll.Float8E4M3, coll.Float8E5M2,
	}
	ops = []coll.Op{coll.Sum, coll.Prod, coll.Max, coll.Min, coll.Avg}
)

func dtypeOf(number int) (coll.DType, error) {
	if number < 0 || number >= len(dtypes) {
		return 0, badArgument("%d is not a data type", number)
	}
	return dtypes[number], nil
}

// transfer is a Call in coll's terms.
type transfer struct {
	kind       *Kind
	comm       *coll.Comm
	send, recv ucm.Buffer
	stream     uintptr
	dtype      coll.DType
	op         coll.Op
	peer       int
	local      bool // the communicator has one rank, so the call only copies send to recv
	options    []coll.CallOption
	oneSided   oneSided
}

var errCapturing = badUsage("the stream is capturing a CUDA graph, and Weft can capture only collectives, sends and receives " +
	"on CUDA memory, and several ranks in one process need a GPU each and one host: make the call outside the graph")

// Post enqueues a call on its stream. Post checks the arguments itself, because an invalid argument
// must leave the communicator usable, and coll would fail it on every rank.
func (c *Comm) Post(g *Group, k Call) error {
	inner, _, err := c.checkReady(false)
	if err != nil {
		return err
	}
	t := &transfer{kind: k.Kind, comm: inner, stream: k.Stream, peer: k.Peer}
	if err := c.checkPeer(k.Peer); err != nil {
		return err
	}
	t.dtype, err = dtypeOf(k.Type)
	if err != nil {
		return err
	}
	if k.Kind.reduces {
		t.op, t.options, err = c.reduction(k.Op, t.dtype)
		if err != nil {
			return err
		}
	}
	// NCCL skips an empty collective, but an empty send keeps its position in the order, and matches one receive.
	pointToPoint := k.Kind == Send || k.Kind == Recv
	if k.Count == 0 && !pointToPoint {
		return nil
	}
	t.send, err = c.buffer("send", k.Send, k.Kind.send, k, t.dtype)
	if err != nil {
		return err
	}
	t.recv, err = c.buffer("receive", k.Recv, k.Kind.recv, k, t.dtype)
	if err != nil {
		return err
	}
	if pointToPoint && inner.HasPeerKernels() {
		t.send, t.recv = c.forKernels(t.send), c.forKernels(t.recv)
	}
	capturing, err := gpu().Capturing(c.Device, k.Stream)
	if err != nil {
		return CUDAFailure(err)
	}
	t.local = c.Size == 1 && !pointToPoint && t.options == nil
	if capturing && !t.canBeCaptured() {
		return errCapturing
	}
	return g.submit(job{comm: c, transfer: t, synchronous: k.Stream == accel.PerThreadStream})
}

// forKernels passes pinned memory off as managed memory, which kernels reach in the same way. Both ends of a send must be
// kernels, and NCCL accepts pinned memory at either.
func (c *Comm) forKernels(b ucm.Buffer) ucm.Buffer {
	if b.Len() > 0 && b.Type() == memtype.Host && gpu().CheckUnified(c.Device, b.Pointer(), b.Len()) == nil {
		return ucm.Pointer(b.Pointer(), b.Len()).As(memtype.CUDAManaged)
	}
	return b
}

func (t *transfer) canBeCaptured() bool {
	isOnGPU := func(b ucm.Buffer) bool {
		return b.Len() == 0 || b.Type() == memtype.CUDA || b.Type() == memtype.CUDAManaged
	}
	return t.local || t.comm.CanCapture() && isOnGPU(t.send) && isOnGPU(t.recv)
}

func (c *Comm) checkPeer(rank int) error {
	if rank < 0 || rank >= c.Size {
		return badArgument("a communicator of size %d has no rank %d", c.Size, rank)
	}
	return nil
}

func (c *Comm) buffer(role string, addr uintptr, e extent, k Call, t coll.DType) (ucm.Buffer, error) {
	width := t.Size()
	switch {
	case e == 0 || k.Count == 0 || e&onRoot != 0 && c.Rank != k.Peer:
		return ucm.Buffer{}, nil
	case e&allBlocks != 0:
		width *= c.Size
	}
	if k.Count > uint64(math.MaxInt/width) {
		return ucm.Buffer{}, badArgument("a count of %d is too large", k.Count)
	}
	b, err := ucm.Pointer(addr, int(k.Count)*width).Resolve()
	if err != nil {
		return b, badArgument("the %s buffer, %d bytes at %#x: %w", role, int(k.Count)*width, addr, err)
	}
	return b, nil
}

// prepare enqueues the copy from send to recv, for the calls that need one.
func (t *transfer) prepare(c *Comm) error {
	// coll broadcasts in place.
	if (t.local || t.kind == Broadcast && c.Rank == t.peer) && t.send.Pointer() != t.recv.Pointer() {
		return CUDAFailure(gpu().CopyOn(c.Device, t.stream, t.recv.Pointer(), t.send.Pointer(), t.send.Len()))
	}
	return nil
}
