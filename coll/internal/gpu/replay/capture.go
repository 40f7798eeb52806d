package replay

import (
	"cmp"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Batch is one checked collective, or some sends or receives of one lane. Their buffer is Send.Whole, in either direction.
type Batch struct {
	Lane   LaneID
	Calls  []*op.Call
	Runner Runner
}

// CheckMemory returns an error unless a graph can copy the call's buffers.
func CheckMemory(k *op.Call) error { return k.CheckMemory(memtype.CUDA, memtype.CUDAManaged) }

// Capture adds batches of different lanes to the graph that a stream captures. They do not wait for one another.
func (r *Replayer) Capture(stream uintptr, batches ...Batch) error {
	r.capturing.Lock()
	defer r.capturing.Unlock()
	isGraphGone, err := r.WatchGraph(stream)
	if err != nil {
		return err
	}
	lanes, requests := make([]*lane, len(batches)), make([]*request, len(batches))
	sequences := make([]accel.Sequence, len(batches))
	for i, batch := range batches {
		lanes[i], err = r.laneOf(batch.Lane)
		if err == nil {
			err = r.reserve(lanes[i], pinnedBytes(batch))
		}
		if err != nil {
			return err
		}
		sequences[i] = lanes[i].sequence
		requests[i] = r.newRequest(batch, lanes[i].buffer)
		requests[i].isGraphGone = isGraphGone
	}
	return r.InSequences(stream, sequences, func() (err error) {
		for i, l := range lanes {
			for _, b := range requests[i].in {
				err = cmp.Or(err, r.Copy(stream, b.pinned.Pointer(), b.onGPU.Pointer(), b.onGPU.Len()))
			}
			err = cmp.Or(err, r.WriteValue(stream, l.wordAddr, l.add(requests[i])))
		}
		for i, l := range lanes {
			err = cmp.Or(err, r.WaitValue(stream, l.wordAddr, done))
			for _, b := range requests[i].out {
				err = cmp.Or(err, r.Copy(stream, b.onGPU.Pointer(), b.pinned.Pointer(), b.onGPU.Len()))
			}
		}
		return err
	})
}

const alignment = 64

func alignedLength(b ucm.Buffer) int { return op.CeilDiv(b.Len(), alignment) * alignment }

func pinnedBytes(batch Batch) (total int) {
	for _, k := range batch.Calls {
		for b := range k.Buffers {
			total += alignedLength(b)
		}
	}
	return total
}

// newRequest places the batch's buffers in pinned memory.
func (r *Replayer) newRequest(batch Batch, pinned ucm.Buffer) *request {
	q := &request{runner: batch.Runner}
	replace := func(b *ucm.Buffer, list *[]stagedBuffer) {
		if b.Len() == 0 {
			return
		}
		staged := stagedBuffer{*b, pinned.Sub(0, b.Len())}
		pinned = op.Piece(pinned, alignedLength(*b), pinned.Len())
		*b = staged.pinned
		*list = append(*list, staged)
	}
	replaceAll := func(blocks *op.Blocks, list *[]stagedBuffer) {
		replace(&blocks.Whole, list)
		for i := range blocks.List {
			replace(&blocks.List[i], list)
		}
	}
	for _, original := range batch.Calls {
		k := original.Clone()
		k.Stream = op.Stream{}
		q.calls = append(q.calls, k)
		switch {
		case batch.Lane.IsRecv:
			replaceAll(&k.Send, &q.out)
		case k.Kind == op.Broadcast && k.Root == r.monitor.Rank: // it has only one buffer
			replaceAll(&k.Send, &q.in)
			k.Recv = k.Send
		default:
			replaceAll(&k.Send, &q.in)
			replaceAll(&k.Recv, &q.out)
		}
		if k.DeviceFactor().Len() > 0 {
			replace(&k.FactorBuffer, &q.in)
			k.Factor.Addr = k.FactorBuffer.Pointer()
		}
	}
	return q
}
