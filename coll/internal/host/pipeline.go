package host

import (
	"math/bits"
	"slices"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/ucm"
)

// pipeline cuts a call into chunks, and runs a schedule for each. Several chunks are active at once,
// each with its own scratch memory. They are served round-robin. Each time, a chunk waits for the messages of its
// previous stage, reduces what has arrived, and posts the messages of its next stage. So the network
// moves the data of the other chunks while the CPU works on one.
//
// The data is divided as follows:
//
//	block     the data of one rank; only ReduceScatter and AllGather have several
//	chunk     the same range of every block; a piece is that range of one block
//	shard     the part of a chunk that one rail carries
//	portion   the part of a shard that a schedule moves as a unit
//
// All ranks cut the call alike, and post in the order of chunks and stages. No wait is for a message
// that comes later in that order, so the chunks cannot deadlock.
//
// chunk.go has what happens before a chunk's first stage and after its last.
type pipeline struct {
	*Backend
	rails
	schedule schedule
	call     *op.Call
	job      reduce.Job
	rootHost int
	// carriedStages is the number of stages whose messages the call's first step carries. Each of them
	// is a send of partial results, followed by a receive.
	carriedStages int

	resultSize, partialSize int // the bytes in one element, or 1 if the call does not reduce
	stride                  int // the bytes of each block in one chunk
	shardElements           int // the most elements in a shard
	active                  []chunk
	concatList              []ucm.Buffer // the list that concat builds, kept for reuse
}

// chunk is the state of an active chunk, and is reused for a later one. Its lists are by portion.
type chunk struct {
	index int
	off   int // of the chunk in each block

	partials []ucm.Buffer // where this rank's partial results are now
	combined []ucm.Buffer // where they are after the next combination
	results  []ucm.Buffer

	posted step.Mark // up to its latest stage
	// reduction is the move of that stage that combines or finishes, or nil. It receives into incoming.
	reduction *move
	incoming  []byte
}

const (
	// With two active chunks, one travels while the other is reduced. More cover longer latencies.
	minActiveChunks = 2
	maxActiveChunks = 8
)

// runPipeline makes a call among the hosts, with the algorithm that plan writes into the schedule.
func (h *Backend) runPipeline(k *op.Call, hosts [][]int, plan func(*schedule)) {
	h.pipeline.prepare(h, k, hosts, plan)
	h.pipeline.run()
}

// runWithFirstStep takes the step that compares the signatures, and runs a pipeline among all ranks. If mayCarry
// is set, the first stages of the schedule must match the rounds of step.Runner.Carry.
func (h *Backend) runWithFirstStep(k *op.Call, plan func(*schedule), mayCarry bool) {
	p := &h.pipeline
	p.prepare(h, k, h.Layout.Alone, plan)
	if hasOneChunk := k.Longest > 0 && k.Longest <= p.stride; mayCarry && hasOneChunk {
		p.carriedStages = bits.TrailingZeros(uint(h.Size()))
	} else {
		h.CheckSignatures()
	}
	p.run()
	h.Flush()
}

func (p *pipeline) run() {
	k := p.call
	// A rank that is on no rail has no stages, but it takes part in the beginning and end of each chunk.
	stages := len(p.schedule.stageEnds)
	// Each pass ends the chunks of the pass before, and starts as many new ones. The last pass only ends them.
	bytesPerPass := len(p.active) * p.stride
	for first := 0; first-bytesPerPass < k.Longest && p.OK(); first += bytesPerPass {
		for i := range p.active {
			c := &p.active[i]
			if first > 0 && c.off < k.Longest {
				p.complete(c)
				p.endChunk(c)
			}
			c.off = first + i*p.stride
			if c.off < k.Longest {
				p.beginChunk(c)
				p.post(c, 0)
			}
		}
		for stage := 1; stage < stages; stage++ {
			for i := 0; i < len(p.active) && p.active[i].off < k.Longest; i++ {
				p.complete(&p.active[i])
				p.post(&p.active[i], stage)
			}
		}
	}
	p.forgetBuffers()
}

func (p *pipeline) prepare(h *Backend, k *op.Call, hosts [][]int, plan func(*schedule)) {
	p.Backend, p.call, p.job = h, k, k.Job()
	p.carriedStages = 0
	if len(hosts) != len(p.hosts) { // hosts is Layout.Hosts or Layout.Alone, which are equal if they are equally long
		p.rails = railsOf(hosts, h.Rank())
	}
	p.rootHost = p.hostOf(k.Root)
	p.schedule.reset(p.team, k.Kind, p.rootHost)
	// A rank that is on no rail plans as member 0, to learn the number of portions.
	p.schedule.Me = max(p.team.Me, 0)
	plan(&p.schedule)
	if !p.isOnRail() {
		p.schedule.stageEnds = p.schedule.stageEnds[:0]
	}

	active := min(p.sizeChunks(), op.CeilDiv(k.Longest, p.stride))
	p.active = resized(p.active, active)
	for i := range p.active {
		c := &p.active[i]
		n := p.schedule.portions
		*c = chunk{index: i, partials: resized(c.partials, n), combined: resized(c.combined, n), results: resized(c.results, n)}
	}
}

func resized[T any](list []T, n int) []T { return slices.Grow(list[:0], n)[:n] }

// sizeChunks makes each portion one message, if the scratch memory allows it. It returns how many
// active chunks fit.
func (p *pipeline) sizeChunks() (active int) {
	p.resultSize, p.partialSize = 1, 1
	reduces := p.call.Traits().Reduces
	if reduces {
		p.resultSize, p.partialSize = p.job.Type.Size(), p.job.Type.PartialSize()
	}
	// A chunk consists of equal pieces.
	perShard, perBlock := p.schedule.portions, p.schedule.portions*p.railCount
	if p.schedule.hasPortionPerMember() {
		perShard, perBlock = p.blocksOnFirstRail(), 1
	}
	elements := p.segmentFor(p.call.Longest/perBlock) / p.partialSize // in a piece
	active = maxActiveChunks
	if reduces {
		room := p.Layout.Round / p.partialSize / perShard // for the pieces of all active chunks
		elements = max(min(elements, room/minActiveChunks), 1)
		active = min(room/elements, maxActiveChunks)
	}
	p.shardElements = perShard * elements
	p.stride = perBlock * elements * p.resultSize
	return active
}

// segmentFor returns the size of the messages for a portion that has that many bytes in all chunks together.
func (p *pipeline) segmentFor(bytes int) int {
	switch {
	case len(p.hosts) < p.Size(): // a rendezvous would stall while a rank takes its steps in shared memory
		return p.Layout.Segment
	case p.call.Kind == op.AllGather, p.call.Kind == op.Broadcast && p.Size() == 2:
		return p.Layout.DirectSegmentFor(bytes)
	}
	return p.Layout.SegmentFor(bytes)
}

// forgetBuffers drops the references to the caller's memory, so that it can be collected.
func (p *pipeline) forgetBuffers() {
	for i := range p.active {
		c := &p.active[i]
		clear(c.partials)
		clear(c.combined)
		clear(c.results)
	}
	p.call, p.job = nil, reduce.Job{}
}

// post starts the messages of a stage. Receives go first, so that an early reply finds its buffer.
func (p *pipeline) post(c *chunk, stage int) {
	if !p.isOnRail() || !p.OK() {
		return
	}
	moves := p.schedule.movesOf(stage)
	if stage < p.carriedStages {
		c.reduction = &moves[1]
		c.incoming = p.Carry(stage, p.concat(c.partials, moves[0].portions), spanLength(c.partials, moves[1].portions))
		return
	}
	for i := range moves {
		m := &moves[i]
		switch m.action {
		case recvAndCombine, recvAndFinish:
			c.reduction = m
			c.incoming = p.chunkScratch(c, &p.scratch.incoming, p.partialSize)[:spanLength(c.partials, m.portions)]
			p.PostRecv(p.team.At(m.member), ucm.Bytes(c.incoming))
		case recvResults:
			p.PostRecv(p.team.At(m.member), p.concat(c.results, m.portions))
		case sendPartials, sendResults:
		}
	}
	for _, m := range moves {
		switch m.action {
		case sendPartials:
			p.PostSend(p.team.At(m.member), p.concat(c.partials, m.portions))
		case sendResults:
			p.PostSend(p.team.At(m.member), p.concat(c.results, m.portions))
		case recvAndCombine, recvAndFinish, recvResults:
		}
	}
	c.posted = p.Mark()
}

var twoPartialInputs = []bool{true, true}

// complete ends the chunk's latest stage. The order of the two operands of its reduction does not
// matter, since all reductions commute exactly.
func (p *pipeline) complete(c *chunk) {
	p.WaitFor(c.posted)
	m := c.reduction
	if m == nil || !p.OK() {
		return
	}
	c.reduction = nil
	job := reduce.Job{Type: p.job.Type, Op: p.job.Op, PartialInputs: twoPartialInputs, Canonical: true, PartialDst: true}
	targets := c.combined
	if m.action == recvAndFinish {
		job.Divisor, job.PartialDst = p.job.Divisor, false
		targets = c.results
	}
	theirs := c.incoming
	for i := range m.portions.count {
		portion := (m.portions.first + i) % len(targets)
		ours := c.partials[portion].Bytes()
		p.reduce(targets[portion].Bytes(), append(p.inputs[:0], theirs[:len(ours)], ours), job)
		theirs = theirs[len(ours):]
		c.partials[portion] = c.combined[portion]
	}
}

// chunkScratch returns the chunk's memory for a shard whose elements have that size.
func (p *pipeline) chunkScratch(c *chunk, part *scratchPart, elementSize int) []byte {
	size := p.shardElements * elementSize
	return part.get(p.Backend, (c.index+1)*size)[c.index*size:]
}

// concat returns the portions of a span as one buffer.
func (p *pipeline) concat(portions []ucm.Buffer, s span) ucm.Buffer {
	p.concatList = p.concatList[:0]
	for i := range s.count {
		p.concatList = append(p.concatList, portions[(s.first+i)%len(portions)])
	}
	defer clear(p.concatList)
	return ucm.Vector(p.concatList...)
}

func spanLength(portions []ucm.Buffer, s span) (n int) {
	for i := range s.count {
		n += portions[(s.first+i)%len(portions)].Len()
	}
	return n
}
