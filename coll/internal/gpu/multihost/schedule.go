package multihost

import (
	"fmt"
	"slices"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/cpu/reduce"
)

// movesData is false for a call that has no bytes on any rank.
func movesData(k *op.Call) bool { return k.Traits().HasBuffers && (k.Has(op.Varying) || k.Count > 0) }

// isExact reports whether neither rounding nor the order of the inputs can change the call's result.
func isExact(k *op.Call) bool {
	return !k.Traits().Reduces || reduce.Type(k.DType) <= reduce.Uint64 || k.Reduction == op.Min || k.Reduction == op.Max
}

// checkSignature returns why the kernels cannot serve a call. It depends only on what all ranks compare.
func checkSignature(k *op.Call, ranks int) error {
	switch {
	case k.Reduction.Bitwise():
		return fmt.Errorf("no kernel has the reduction %s", k.Reduction)
	case k.Has(op.Reproducible) && !isExact(k) && ranks > accel.MaxOperands:
		return fmt.Errorf("a kernel reduces in rank order for at most %d ranks", accel.MaxOperands)
	}
	return nil
}

// chooseRounding sets allInputs and widening. 16- and 8-bit floats must be rounded only once. So either one kernel reduces the
// inputs of all ranks, or the call works on float32s. It takes the way that sends fewer bytes. Reproducible needs
// rank order, and so always the first way.
func (s *schedule) chooseRounding() {
	k, t := &s.call, reduce.Type(s.call.DType)
	s.widening = 1
	if isExact(k) {
		return
	}
	ratio := t.PartialSize() / t.Size()
	// For an all-reduce with G ranks on a host, allInputs sends (G+1)/2 times the least number of bytes.
	allInputsIsBetter := s.sharding.ranks() <= accel.MaxOperands && s.sharding.largestHost+1 <= 2*ratio
	if k.Has(op.Premultiplied) || !allInputsIsBetter && !k.Has(op.Reproducible) {
		s.widening = ratio
	}
	s.allInputs = k.Has(op.Reproducible) || s.widening < ratio
}

// maxWidening is the size of a float32 over that of an 8-bit float.
const maxWidening = 4

// maxActiveChunks bounds the chunks that are under way. Each has its own part of the wire memory.
const maxActiveChunks = 6

// schedule makes the plans of a call. It does not change, so several goroutines may use it.
type schedule struct {
	*resources
	call      op.Call // a copy, which shares no lists with the caller's
	algorithm *algorithm
	// partial makes a partial result. final makes the result, so it also divides for Avg. scale
	// premultiplies this rank's input, and widens it. narrow rounds a widened result.
	partial, final, scale, narrow reduce.Job
	allInputs                     bool // no host reduces its own inputs first, since one kernel reduces those of all ranks
	widening                      int  // the size of an element in the images and in wire memory, over its size in the caller's buffers

	// These are the same on all ranks.
	piece        int // the most bytes in a piece of the caller's buffers
	stages       int
	interval     int // the ticks from the start of one chunk to that of the next
	activeChunks int // the chunks that are under way at a time

	ownChunks int // the number of chunks in which this rank has data
}

// newSchedule takes a call that has passed Check and checkSignature.
func (b *Backend) newSchedule(res *resources, k *op.Call) (*schedule, error) {
	s := &schedule{resources: res, call: *k, activeChunks: 1}
	k = &s.call
	k.Send.List, k.Recv.List = slices.Clone(k.Send.List), slices.Clone(k.Recv.List)
	s.chooseRounding()
	if err := s.setJobs(); err != nil {
		return nil, err
	}
	// The bytes of one rank's piece, in all chunks together. In a Varying call of the kinds that have
	// shards, every rank has the list of all lengths.
	longest := k.Longest
	for _, block := range slices.Concat(k.Send.List, k.Recv.List) {
		longest = max(longest, block.Len())
	}
	if s.isOneBlock() {
		longest = op.CeilDiv(longest, s.sharding.ranks())
	}
	var forced string
	if b.host.Forced != nil {
		forced = b.host.Forced.Name
	}
	s.algorithm = s.chooseAlgorithm(forced, longest*s.widening)

	s.stages = len(s.buildPlan(0, kernelBuffer{}).stages) // with empty pieces
	s.interval = op.CeilDiv(s.stages, maxActiveChunks)
	s.activeChunks = op.CeilDiv(s.stages, s.interval)
	s.piece = min(s.imageSize/s.imagePieces(), s.pinnedWire.Len()/s.activeChunks/s.wirePieces()) / s.widening &^ (alignment - 1)
	s.ownChunks = op.CeilDiv(longest, s.piece)
	if !k.Has(op.Varying) { // equal chunks, so that the last has no short messages
		s.piece = alignUp(op.CeilDiv(longest, s.ownChunks))
	}
	return s, nil
}

func (s *schedule) setJobs() error {
	k := &s.call
	s.final = k.Job()
	s.final.Scales = nil
	s.scale = reduce.Job{Type: s.final.Type, Op: s.final.Op, PartialDst: s.widening > 1}
	s.narrow = reduce.Job{Type: s.final.Type, Op: s.final.Op, PartialInputs: []bool{true}}
	if s.widening > 1 {
		s.final.Type = reduce.Float32
	}
	s.partial = s.final
	s.partial.Divisor = 0
	if !k.Has(op.Premultiplied) {
		return nil
	}
	if k.Factor.Stored {
		s.scale.Scales = []reduce.Scalar{reduce.Scalar(s.factor.addr)}
		return nil
	}
	factor, err := k.Factor.Scalar(k.DType)
	s.scale.Scales = []reduce.Scalar{factor}
	return err
}

// isOneBlock reports whether a chunk is a contiguous part of the buffers, and not a part of each block.
func (s *schedule) isOneBlock() bool {
	t := s.call.Traits()
	return !t.InputPerRank && !t.OutputPerRank
}

func (s *schedule) imagePieces() int {
	if s.hasOneReceiverPerBlock() {
		return s.sharding.largestHost
	}
	return s.sharding.ranks()
}

// chunksOf returns the number of chunks, once the ranks have exchanged their lengths.
func (s *schedule) chunksOf(k *op.Call) int {
	if k.Has(op.Varying) {
		return op.CeilDiv(k.Longest, s.piece)
	}
	return s.ownChunks
}

func (s *schedule) ticksFor(chunks int) int {
	if chunks == 0 {
		return 0
	}
	return (chunks-1)*s.interval + s.stages
}

// planOf returns the plan of a chunk. It uses wire memory on the GPU only if the NIC can move all messages
// of the chunk by GPUDirect. For any other message in GPU memory, ucp would call the driver, which may be
// waiting for the call's own stream.
func (s *schedule) planOf(chunk int) *plan {
	size := s.pinnedWire.Len() / s.activeChunks &^ (alignment - 1)
	own := span{chunk % s.activeChunks * size, (chunk%s.activeChunks + 1) * size}
	if s.gpuWire.Len() > 0 {
		if p := s.buildPlan(chunk, s.gpuWire.part(own)); !p.hasMessageBelow(s.minDirectSize) {
			return p
		}
	}
	return s.buildPlan(chunk, s.pinnedWire.part(own))
}

func (s *schedule) buildPlan(number int, wire kernelBuffer) *plan {
	c := &chunk{schedule: s, number: number, plan: plan{stages: make([]stage, 1, max(s.stages, 1)), wire: wire}}
	if s.hasOneReceiverPerBlock() {
		c.sendBlocksDirectly()
		return &c.plan
	}
	c.layOut()
	c.load()
	n := network{chunk: c, contributions: c.collect()}
	s.algorithm.add(&n)
	c.publish(n.result())
	c.store()
	return &c.plan
}

// ticks yields each tick of a call that has that many chunks, with the stages that run in the tick.
func (s *schedule) ticks(chunks int) func(yield func(int, []*stage) bool) {
	return func(yield func(int, []*stage) bool) {
		plans := make([]*plan, s.activeChunks)
		var stages []*stage
		for tick := range s.ticksFor(chunks) {
			newest := min(tick/s.interval, chunks-1)
			if tick == newest*s.interval {
				plans[newest%s.activeChunks] = s.planOf(newest)
			}
			stages = stages[:0]
			for chunk := max(newest-s.activeChunks+1, 0); chunk <= newest; chunk++ {
				if age := tick - chunk*s.interval; age < s.stages {
					stages = append(stages, &plans[chunk%s.activeChunks].stages[age])
				}
			}
			if !yield(tick, stages) {
				return
			}
		}
	}
}

func hasKernels(stages []*stage) bool {
	return slices.ContainsFunc(stages, func(s *stage) bool { return len(s.kernels) > 0 })
}
