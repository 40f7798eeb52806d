package peer

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
)

// planner chooses the protocol of a collective, and describes its data to the kernel. The choice depends
// only on what hashSignature covers, so all ranks make the same one.
//
//	call                                     protocol
//	short, and not Varying                   with flags; each rank reduces all inputs itself
//	in windows, if canRunDirectly            direct
//	other AllReduce, Reduce and Broadcast    in chunks, with two shots: each rank takes a share of the buffer
//	any other                                in chunks
//
// If any ranks share a GPU, all calls are described in chunks. A leader's kernel needs that description, also
// when it runs the call at once.
type planner struct {
	kernel     *accel.PeerCollective
	call       *op.Call
	comm       *accel.PeerComm
	send, recv windowOffset
	hasLeaders bool
}

const (
	bytesPerBlock  = 8 << 10 // the least work for which a call takes another block: one load for each thread
	shareAlignment = 128
)

func spanOf(b ucm.Buffer) accel.PeerSpan {
	return accel.PeerSpan{Address: uint64(b.Pointer()), Length: uint64(b.Len())}
}

func (p *planner) rank() int  { return int(p.comm.Rank) }
func (p *planner) ranks() int { return int(p.comm.Ranks) }

func (p *planner) describeData(smallLimit int) {
	c, k := p.kernel, p.call
	if output := k.Output(p.rank()); output != nil {
		c.Output = spanOf(output.Whole)
	}
	switch {
	case k.Has(op.Varying): // this rank does not know the longest block
		c.Protocol = accel.PeerInChunks
		c.Flags |= accel.PeerVarying
		c.Blocks = int(p.comm.Blocks)
		c.WideBlocks = int(p.comm.WideBlocks)
		p.describePieces()
	case !p.hasLeaders && k.Longest <= smallLimit:
		c.Protocol = accel.PeerWithFlags
		c.Blocks = max(op.CeilDiv(k.Longest, accel.PeerSmallBytes), 1)
		p.describePieces()
	case !p.hasLeaders && p.canRunDirectly():
		c.Protocol = accel.PeerDirect
		p.setBlocks()
		p.describeDirect()
	case p.hasShares():
		c.Protocol = accel.PeerInChunks
		c.Flags |= accel.PeerTwoShot
		p.setBlocks()
		p.describeShares()
	default:
		c.Protocol = accel.PeerInChunks
		p.setBlocks()
		p.describePieces()
	}
}

// hasShares reports whether the call has a single block, which the ranks divide among themselves.
func (p *planner) hasShares() bool {
	t := p.call.Traits()
	return !t.InputPerRank && !t.OutputPerRank
}

func (p *planner) shareLength() int {
	return op.CeilDiv(p.call.Longest, p.ranks()*shareAlignment) * shareAlignment
}

// share returns a rank's share of the block at an address.
func (p *planner) share(address uint64, rank int) accel.PeerSpan {
	at := min(rank*p.shareLength(), p.call.Longest)
	return accel.PeerSpan{Address: address + uint64(at), Length: uint64(min(p.shareLength(), p.call.Longest-at))}
}

func (p *planner) setBlocks() {
	piece := p.call.Longest
	if p.hasShares() {
		piece = p.shareLength()
	}
	wanted := max(op.CeilDiv(piece, min(bytesPerBlock, int(p.comm.ChunkSize))), 1)
	p.kernel.Blocks = min(wanted, int(p.comm.Blocks))
	p.kernel.WideBlocks = min(wanted, int(p.comm.WideBlocks))
}

// setSourcesAndTargets sets the ranks that have input, and those whose output is written.
func (p *planner) setSourcesAndTargets() {
	for rank := range p.ranks() {
		if p.call.HasInput(rank) {
			p.kernel.Sources |= 1 << rank
		}
		if p.call.Output(rank) != nil {
			p.kernel.Targets |= 1 << rank
		}
	}
}

// describePieces makes each rank send whole blocks straight to the ranks that need them.
func (p *planner) describePieces() {
	c, k, own := p.kernel, p.call, p.rank()
	for rank := range p.ranks() {
		if k.HasInput(own) && k.Output(rank) != nil {
			c.Pieces[rank].Send = spanOf(k.Send.At(rank))
		}
		if k.HasInput(rank) && k.Output(own) != nil {
			c.Pieces[rank].Recv = spanOf(k.Recv.At(rank))
		}
	}
	c.Sources = 1<<p.ranks() - 1
	c.Targets = 1 << own
}

func (p *planner) describeShares() {
	c, k := p.kernel, p.call
	p.setSourcesAndTargets()
	for rank := range p.ranks() {
		if k.HasInput(p.rank()) {
			c.Pieces[rank].Send = p.share(uint64(k.Send.Whole.Pointer()), rank)
		}
		c.Pieces[rank].Recv = p.share(uint64(k.Recv.Whole.Pointer()), rank)
	}
}

// canRunDirectly reports whether the buffers that other ranks would access are in mapped windows.
func (p *planner) canRunDirectly() bool {
	switch k := p.call; k.Kind {
	case op.AllReduce, op.Broadcast:
		return p.send.isMapped() && p.recv.isMapped()
	case op.ReduceScatter:
		return p.send.isMapped()
	case op.AllGather:
		return p.recv.isMapped()
	case op.AllToAll: // in place, a rank would write over a block that its peer has yet to send
		return p.recv.isMapped() && p.send != p.recv
	}
	return false
}

func (p *planner) describeDirect() {
	c, k, own := p.kernel, p.call, p.rank()
	ownBlock := func(o windowOffset, rank int) accel.PeerSpan {
		return accel.PeerSpan{Address: o.addressOn(rank) + uint64(own*k.Longest), Length: uint64(k.Longest)}
	}
	p.setSourcesAndTargets()
	for rank := range p.ranks() {
		switch k.Kind {
		case op.ReduceScatter:
			c.Pieces[rank].Send = ownBlock(p.send, rank)
			c.Pieces[own].Recv = spanOf(k.Recv.Whole)
			c.Targets = 1 << own
		case op.AllGather:
			c.Pieces[own].Send = spanOf(k.Send.Whole)
			c.Pieces[rank].Recv = ownBlock(p.recv, rank)
			c.Sources = 1 << own
		case op.AllToAll:
			c.Pieces[rank].Send = spanOf(k.Send.At(rank))
			c.Pieces[rank].Recv = ownBlock(p.recv, rank)
			c.Sources = 0
		default:
			c.Pieces[rank].Send = p.share(p.send.addressOn(rank), own)
			c.Pieces[rank].Recv = p.share(p.recv.addressOn(rank), own)
		}
	}
}
