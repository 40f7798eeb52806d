package proxy

import (
	"cmp"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Batch is one checked collective, or some sends or receives of one queue. Their buffer is Send.Whole, in either direction.
type Batch struct {
	Queue  QueueID
	Calls  []*op.Call
	Runner Runner // nil unless the batch is captured
	// EnqueueKernels is set for a captured collective whose own kernels use its buffers. Nothing is copied then.
	EnqueueKernels func(stream uintptr) error
}

// CheckMemory returns an error unless a stream can copy the call's buffers.
func CheckMemory(k *op.Call) error { return k.CheckMemory(memtype.CUDA, memtype.CUDAManaged) }

// Capture adds batches of different queues to the graph that a stream captures. They do not wait for one another.
func (p *Proxy) Capture(stream uintptr, batches ...Batch) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	isGraphGone, err := p.WatchGraph(stream)
	if err != nil {
		return err
	}
	queues, requests := make([]*queue, len(batches)), make([]*request, len(batches))
	sequences := make([]accel.Sequence, len(batches))
	for i, batch := range batches {
		queues[i], err = p.queueOf(batch.Queue)
		if err == nil {
			err = p.reserve(queues[i], pinnedBytes(batch))
		}
		if err != nil {
			return err
		}
		sequences[i] = queues[i].sequence
		requests[i] = p.newRequest(batch, queues[i].buffer)
		requests[i].isGraphGone = isGraphGone
	}
	p.polling.Do(func() { p.running.Go(p.poll) })
	return p.InSequences(stream, sequences, func() (err error) {
		for i, q := range queues {
			err = cmp.Or(err, p.copyIn(stream, requests[i]), p.WriteValue(stream, q.addressOf(requestWord), q.add(requests[i])))
			if err == nil && batches[i].EnqueueKernels != nil {
				err = batches[i].EnqueueKernels(stream)
			}
		}
		for i, q := range queues {
			err = cmp.Or(err, p.WaitValue(stream, q.addressOf(requestWord), served), p.copyOut(stream, requests[i]))
		}
		return err
	})
}

func (p *Proxy) copyIn(stream uintptr, r *request) (err error) {
	for _, b := range r.in {
		err = cmp.Or(err, p.Copy(stream, b.pinned.Pointer(), b.onGPU.Pointer(), b.onGPU.Len()))
	}
	return err
}

func (p *Proxy) copyOut(stream uintptr, r *request) (err error) {
	for _, b := range r.out {
		err = cmp.Or(err, p.Copy(stream, b.onGPU.Pointer(), b.pinned.Pointer(), b.onGPU.Len()))
	}
	return err
}

const alignment = 64

func alignedLength(b ucm.Buffer) int { return op.CeilDiv(b.Len(), alignment) * alignment }

func pinnedBytes(batch Batch) (total int) {
	if batch.EnqueueKernels != nil {
		return 0
	}
	for _, k := range batch.Calls {
		for b := range k.Buffers {
			total += alignedLength(b)
		}
	}
	return total
}

// newRequest places the batch's buffers in pinned memory.
func (p *Proxy) newRequest(batch Batch, pinned ucm.Buffer) *request {
	r := &request{runner: batch.Runner}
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
		r.calls = append(r.calls, k)
		switch {
		case batch.EnqueueKernels != nil:
			continue
		case batch.Queue.IsRecv:
			replaceAll(&k.Send, &r.out)
		case k.Kind == op.Broadcast && k.Root == p.monitor.Rank: // it has only one buffer
			replaceAll(&k.Send, &r.in)
			k.Recv = k.Send
		default:
			replaceAll(&k.Send, &r.in)
			replaceAll(&k.Recv, &r.out)
		}
		if k.DeviceFactor().Len() > 0 {
			replace(&k.FactorBuffer, &r.in)
			k.Factor.Addr = k.FactorBuffer.Pointer()
		}
	}
	return r
}
