package multihost

import (
	"slices"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucm"
)

// This file is the part within a host. A rank has two images for inputs, and two for results. Chunks
// alternate between them, since an image is read in the tick after the one that has written it.
//
// If a call is widened, the images hold float32s. The caller's data then passes through the narrow image, which only
// this rank uses, and only within one stage.

// chunk is the plan of one chunk, while it is built.
type chunk struct {
	*schedule
	plan
	number  int
	offsets []int // where each piece starts in an image, by position; the last element is the end of the last piece
}

const imagesPerRank = 4

func (c *chunk) image(member, index int) kernelBuffer {
	return c.memberImages[member].part(span{index * c.imageSize, (index + 1) * c.imageSize})
}

func (c *chunk) inputImage(member int) kernelBuffer  { return c.image(member, c.number%2) }
func (c *chunk) resultImage(member int) kernelBuffer { return c.image(member, 2+c.number%2) }

// inCallersBytes converts offsets in an image to offsets in the caller's data.
func (c *chunk) inCallersBytes(s span) span { return span{s.start / c.widening, s.end / c.widening} }

// callerSide returns the memory that has a part of an image in the caller's type.
func (c *chunk) callerSide(image kernelBuffer, s span) kernelBuffer {
	if c.widening > 1 {
		image = c.narrowImage
	}
	return image.part(c.inCallersBytes(s))
}

// pieceOf returns the chunk's piece of one rank's block.
func (c *chunk) pieceOf(block ucm.Buffer) kernelBuffer {
	return onGPU(op.Piece(block, c.number*c.piece, c.piece))
}

// partOf returns the chunk's part of a buffer that is one block.
func (c *chunk) partOf(whole ucm.Buffer) kernelBuffer {
	size := c.piece * c.sharding.ranks()
	return onGPU(op.Piece(whole, c.number*size, size))
}

// layOut sets c.offsets, so that the pieces lie end to end.
func (c *chunk) layOut() {
	k := &c.call
	blocks := &k.Recv
	if k.Traits().InputPerRank {
		blocks = &k.Send
	}
	c.offsets = make([]int, 1, c.sharding.ranks()+1)
	for position, rank := range c.sharding.rankAt {
		var n int
		if c.isOneBlock() {
			n = min(max(k.Longest-(c.number*c.sharding.ranks()+position)*c.piece, 0), c.piece)
		} else {
			n = c.pieceOf(blocks.At(rank)).Len()
		}
		c.offsets = append(c.offsets, c.offsets[position]+n*c.widening)
	}
}

func (c *chunk) whole() span { return span{0, c.offsets[c.sharding.ranks()]} }

func (c *chunk) pieceSpan(rank int) span {
	position := c.sharding.positionOf[rank]
	return span{c.offsets[position], c.offsets[position+1]}
}

// portions returns the range of an image that has a shard's portions for the hosts first to end-1.
func (c *chunk) portions(shard, first, end int) span {
	if shard >= c.sharding.count {
		return span{}
	}
	return span{c.offsets[c.sharding.start(shard, first)], c.offsets[c.sharding.start(shard, end)]}
}

func (c *chunk) shardSpan(shard int) span { return c.portions(shard, 0, len(c.sharding.hosts)) }

// ownShard is empty if this rank carries no shard.
func (c *chunk) ownShard() span { return c.shardSpan(c.sharding.member) }

// inOwnShard converts offsets in an image to offsets from the start of this rank's shard.
func (c *chunk) inOwnShard(s span) span {
	start := c.ownShard().start
	return span{s.start - start, s.end - start}
}

// awaitHost makes the following kernels wait for the other ranks of this host, so that they can read those
// ranks' images.
func (c *chunk) awaitHost() {
	if c.sharding.largestHost > 1 {
		c.nextStage()
	}
}

func (c *chunk) load() {
	k, rank := &c.call, c.rank
	image := c.inputImage(c.sharding.member)
	copies := kernel{usesCallerBuffers: true}
	switch {
	case !k.HasInput(rank):
	case c.isOneBlock():
		copies.copy(c.callerSide(image, c.whole()), c.partOf(k.Send.Whole))
	case k.Traits().InputPerRank:
		for to := range c.sharding.ranks() {
			copies.copy(c.callerSide(image, c.pieceSpan(to)), c.pieceOf(k.Send.At(to)))
		}
	default:
		copies.copy(image.part(c.pieceSpan(rank)), c.pieceOf(k.Send.Whole))
	}
	stored := k.Has(op.Premultiplied) && k.Factor.Stored
	if stored && c.number == 0 { // the factor may lie in the output
		copies.copy(c.factor.part(span{0, k.FactorBuffer.Len()}), onGPU(k.FactorBuffer))
	}
	c.launch(copies)
	if k.Has(op.Premultiplied) || c.widening > 1 {
		all := row{image.part(c.whole()), []kernelBuffer{c.callerSide(image, c.whole())}}
		c.launch(kernel{job: &c.scale, indirect: stored, rows: []row{all}})
	}
	c.awaitHost()
}

// collect brings this host's inputs for this rank's shard into wire memory. It returns one copy of the
// shard, or with allInputs one for each rank of the host.
func (c *chunk) collect() (contributions []kernelBuffer) {
	k, shard, members := &c.call, c.ownShard(), c.sharding.members()
	contributions = []kernelBuffer{c.allocate(shard.len())}
	var copies kernel
	switch {
	case k.Kind == op.Broadcast:
		if root := slices.Index(members, k.Root); root >= 0 {
			copies.copy(contributions[0], c.inputImage(root).part(shard))
		}
	case k.Kind == op.AllGather:
		for member := c.sharding.member; member < len(members) && c.sharding.carriesShard(); member += c.sharding.count {
			piece := c.pieceSpan(members[member])
			copies.copy(contributions[0].part(c.inOwnShard(piece)), c.inputImage(member).part(piece))
		}
	case c.allInputs || len(members) == 1:
		for member := range members {
			if member > 0 {
				contributions = append(contributions, c.allocate(shard.len()))
			}
			copies.copy(contributions[member], c.inputImage(member).part(shard))
		}
	default:
		var inputs []kernelBuffer
		for member := range members {
			inputs = append(inputs, c.inputImage(member).part(shard))
		}
		c.reduce(&c.partial, contributions[0], inputs...)
	}
	c.launch(copies)
	return contributions
}

// publish copies the part of the result that this host needs to this rank's result image. result is this
// rank's shard in wire memory.
func (c *chunk) publish(result kernelBuffer) {
	k, sh := &c.call, c.sharding
	needed := c.ownShard()
	switch {
	case k.Kind == op.ReduceScatter:
		needed = c.portions(sh.member, sh.host, sh.host+1)
	case k.Kind == op.Reduce && sh.hostOf[k.Root] != sh.host:
		needed.end = needed.start
	}
	c.gpuStage()
	c.copy(c.resultImage(sh.member).part(needed), result.part(c.inOwnShard(needed)))
	c.awaitHost()
}

func (c *chunk) store() {
	k, sh := &c.call, c.sharding
	narrowing := kernel{job: &c.narrow}
	copies := kernel{usesCallerBuffers: true, writesOutput: true}
	add := func(output kernelBuffer, shard int, s span) {
		image := c.resultImage(shard)
		if c.widening > 1 {
			narrowing.copy(c.callerSide(image, s), image.part(s))
		}
		copies.copy(output, c.callerSide(image, s))
	}
	switch {
	case k.Output(c.rank) == nil:
	case c.isOneBlock():
		for shard := range sh.count {
			s := c.shardSpan(shard)
			add(c.partOf(k.Recv.Whole).part(c.inCallersBytes(s)), shard, s)
		}
	case k.Kind == op.ReduceScatter:
		add(c.pieceOf(k.Recv.Whole), sh.member%sh.count, c.pieceSpan(c.rank))
	default:
		for shard := range sh.count {
			for _, from := range sh.rankAt[sh.start(shard, 0):sh.start(shard, len(sh.hosts))] {
				add(c.pieceOf(k.Recv.At(from)), shard, c.pieceSpan(from))
			}
		}
	}
	c.launch(narrowing)
	c.launch(copies)
}
