package host

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/ucm"
)

// This file has the beginning and the end of a pipeline's chunk. At the beginning, each rail gets its
// shard of the host's input. At the end, each rank gets its output from the rails. Both go through
// shared memory if the host has several ranks, which then all take the same steps.

func (p *pipeline) beginChunk(c *chunk) {
	switch {
	case !p.OK():
	case p.call.Kind == op.AllGather:
		p.beginAllGather(c)
	case p.call.Kind == op.Broadcast:
		p.beginBroadcast(c)
	default:
		p.beginReduction(c)
	}
}

func (p *pipeline) endChunk(c *chunk) {
	k := p.call
	switch {
	case !p.OK():
	case k.Kind == op.ReduceScatter:
		p.endReduceScatter(c)
	case k.Kind == op.Broadcast && p.ownHost == p.rootHost: // beginBroadcast has filled the buffers
	case k.Kind == op.Reduce && p.ownHost != p.rootHost:
	default:
		p.gatherShards(c)
	}
}

// piece returns the part of a rank's block that is in the chunk.
func (p *pipeline) piece(c *chunk, blocks *op.Blocks, rank int) ucm.Buffer {
	return op.Piece(blocks.At(rank), c.off, p.stride)
}

// equalPart returns part i of n nearly equal parts of b.
func (p *pipeline) equalPart(b ucm.Buffer, i, n int) ucm.Buffer {
	elements := b.Len() / p.resultSize
	from, to := elements*i/n, elements*(i+1)/n
	return op.Piece(b, from*p.resultSize, (to-from)*p.resultSize)
}

// portion returns one portion of a rail's shard of the blocks. If each member has a portion, that
// consists of the pieces of those ranks of its host that belong to the rail.
func (p *pipeline) portion(c *chunk, blocks *op.Blocks, rail, portion int) ucm.Buffer {
	if !p.schedule.hasPortionPerMember() {
		return p.equalPart(p.shard(c, blocks, rail), portion, p.schedule.portions)
	}
	ranks := p.hosts[portion]
	if rail+p.railCount >= len(ranks) {
		return p.piece(c, blocks, ranks[rail])
	}
	var pieces []ucm.Buffer
	for i := rail; i < len(ranks); i += p.railCount {
		pieces = append(pieces, p.piece(c, blocks, ranks[i]))
	}
	return ucm.Vector(pieces...)
}

// shard returns all portions of a rail as one buffer.
func (p *pipeline) shard(c *chunk, blocks *op.Blocks, rail int) ucm.Buffer {
	if !p.schedule.hasPortionPerMember() {
		return p.equalPart(p.piece(c, blocks, 0), rail, p.railCount)
	}
	portions := make([]ucm.Buffer, p.schedule.portions)
	for i := range portions {
		portions[i] = p.portion(c, blocks, rail, i)
	}
	return ucm.Vector(portions...)
}

// shards returns the shard of every rail, and the length of the longest.
func (p *pipeline) shards(c *chunk, blocks *op.Blocks) (all []ucm.Buffer, longest int) {
	for rail := range p.railCount {
		all = append(all, p.shard(c, blocks, rail))
		longest = max(longest, all[rail].Len())
	}
	return all, longest
}

func (p *pipeline) beginBroadcast(c *chunk) {
	k := p.call
	c.results[0] = p.shard(c, &k.Recv, p.ownRail())
	if p.ownHost != p.rootHost || p.local.Size() == 1 {
		return
	}
	data := p.piece(c, &k.Recv, 0)
	var published ucm.Buffer
	if p.Rank() == k.Root {
		published = data
	}
	p.copyOnHost(published, data.Len(), func(member int) (dst ucm.Buffer, skip int) {
		if p.local.Ranks[member] == k.Root {
			dst = data
		}
		return dst, 0
	})
}

func (p *pipeline) beginAllGather(c *chunk) {
	k := p.call
	own := p.piece(c, &k.Send, 0)
	p.Copy(p.piece(c, &k.Recv, p.Rank()), own)
	for portion := range c.results {
		c.results[portion] = p.portion(c, &k.Recv, p.ownRail(), portion)
	}
	if p.local.Size() == p.railCount {
		return
	}
	// The ranks that are on no rail give their pieces to the ranks that carry them.
	if p.isOnRail() {
		own = ucm.Buffer{}
	}
	p.copyOnHost(own, min(p.stride, k.Longest-c.off), func(member int) (dst ucm.Buffer, skip int) {
		if member%p.railCount == p.local.Me {
			dst = p.piece(c, &k.Recv, p.local.Ranks[member])
		}
		return dst, 0
	})
}

// usesInPlace reports whether a reduction can work on one of the caller's buffers. Otherwise it copies
// the buffer to or from scratch memory, which a NIC does not have to register for each message.
func (p *pipeline) usesInPlace(b ucm.Buffer) bool {
	return b.Bytes() != nil && (!p.registersMemory || b.Class().Shared)
}

func (p *pipeline) beginReduction(c *chunk) {
	k := p.call
	var combined []byte
	if p.isOnRail() {
		combined = p.placePortions(c)
	}
	copy(c.partials, c.combined)
	job := reduce.Job{Type: p.job.Type, Op: p.job.Op, Canonical: true, PartialDst: true}
	if k.Scales != nil {
		for _, rank := range p.local.Ranks {
			job.Scales = append(job.Scales, k.Scales[rank])
		}
	}
	if p.local.Size() > 1 {
		shards, longest := p.shards(c, &k.Send)
		p.reduceOnHost(combined, shards, longest, job)
		return
	}
	for portion, partials := range c.combined {
		in := p.portion(c, &k.Send, 0, portion)
		switch {
		case p.partialSize != p.resultSize || k.Scales != nil:
			p.reduce(partials.Bytes(), append(p.inputs[:0], p.readable(in)), job)
		case p.usesInPlace(in):
			c.partials[portion] = in
		default:
			p.Copy(partials, in)
		}
	}
}

// placePortions sets c.results and c.combined. It returns the memory in which the latter lie end to end.
func (p *pipeline) placePortions(c *chunk) (combined []byte) {
	k := p.call
	rail := p.ownRail()
	scatters := k.Kind == op.ReduceScatter
	var results []byte
	if out := p.shardOfOutput(c); p.usesInPlace(out) {
		results = out.Bytes()
	} else {
		results = p.chunkScratch(c, &p.scratch.output, p.resultSize)
	}
	combined = results
	// While the step carries the stages, the signatures may still differ, so the output must not be written.
	if p.partialSize != p.resultSize || p.carriedStages > 0 {
		combined = p.chunkScratch(c, &p.scratch.partial, p.partialSize)
	}
	from := 0
	for portion := range c.results {
		to := from + p.portion(c, &k.Send, rail, portion).Len()/p.resultSize
		c.results[portion] = ucm.Bytes(results[from*p.resultSize : to*p.resultSize])
		c.combined[portion] = ucm.Bytes(combined[from*p.partialSize : to*p.partialSize])
		from = to
	}
	if out := p.piece(c, &k.Recv, 0); scatters && out.Len() == c.results[p.ownHost].Len() && out.Bytes() != nil {
		c.results[p.ownHost] = out
	}
	return combined[:from*p.partialSize]
}

// shardOfOutput returns the part of the caller's output that takes all results of this rank's rail.
// It is empty if there is none.
func (p *pipeline) shardOfOutput(c *chunk) ucm.Buffer {
	if p.call.Kind == op.ReduceScatter {
		return ucm.Buffer{}
	}
	return p.shard(c, &p.call.Recv, p.ownRail())
}

// gatherShards gives the results of all rails to each rank of the host that has an output.
func (p *pipeline) gatherShards(c *chunk) {
	k := p.call
	reduces := k.Traits().Reduces
	if !reduces && p.local.Size() == 1 {
		return
	}
	var own ucm.Buffer
	if p.isOnRail() {
		own = p.concat(c.results, p.schedule.all())
	}
	if p.isOnRail() && reduces && k.HasOutput(p.Rank()) {
		p.Copy(p.shardOfOutput(c), own)
	}
	if p.local.Size() == 1 {
		return
	}
	shards, longest := p.shards(c, &k.Recv)
	if k.Kind == op.Reduce { // only the root has an output
		_, longest = p.shards(c, &k.Send)
	}
	p.copyOnHost(own, longest, func(member int) (dst ucm.Buffer, skip int) {
		if member < p.railCount {
			dst = shards[member]
		}
		return dst, 0
	})
}

func (p *pipeline) endReduceScatter(c *chunk) {
	k := p.call
	out := p.piece(c, &k.Recv, 0)
	var results ucm.Buffer // this rank's piece, followed by those of the other ranks of its rail
	if p.isOnRail() {
		results = c.results[p.ownHost]
		p.Copy(out, op.Piece(results, 0, out.Len()))
	}
	if p.local.Size() == p.railCount {
		return
	}
	longest := 0
	for rail := range p.railCount {
		longest = max(longest, p.portion(c, &k.Send, rail, p.ownHost).Len())
	}
	p.copyOnHost(results, longest, func(member int) (dst ucm.Buffer, skip int) {
		if member != p.ownRail() {
			return ucm.Buffer{}, 0
		}
		for i := member; i < p.local.Me; i += p.railCount {
			skip += p.piece(c, &k.Send, p.local.Ranks[i]).Len()
		}
		return out, skip
	})
}
