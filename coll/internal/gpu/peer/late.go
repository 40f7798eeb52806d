package peer

import (
	"context"
	"errors"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// A late launch is one that the executor makes, on a stream of its own, and waits for. It serves a collective
// that this rank has not launched when it was made. Either other ranks have, but this rank's buffers are not
// CUDA device memory, or the backend was not set up yet. A reservation keeps later kernels behind it.

// stage is GPU memory that stands in for the buffers which kernels cannot use. It belongs to the running collective.
type stage struct {
	// allocations has the current one last. The others stay until free, since a free waits for all
	// streams, and one of them may be waiting for the running call.
	allocations []*ucm.Allocation
	unused      ucm.Buffer // the rest of the current one
}

const stageAlignment = 16

func alignedLength(b ucm.Buffer) int { return op.CeilDiv(b.Len(), stageAlignment) * stageAlignment }

// reserveStage makes room for n bytes, and forgets what has been taken.
func (res *resources) reserveStage(n int) error {
	s := &res.stage
	if last := len(s.allocations) - 1; last >= 0 {
		s.unused = s.allocations[last].Buffer()
	}
	if n <= s.unused.Len() {
		return nil
	}
	allocation, err := ucm.Alloc(memtype.CUDA, max(n, 2*s.unused.Len()), ucm.OnDevice(res.Ordinal))
	if err != nil {
		return err
	}
	s.allocations = append(s.allocations, allocation)
	s.unused = allocation.Buffer()
	res.stageBytes.Add(int64(s.unused.Len()))
	return nil
}

// take returns a buffer of the same length as b.
func (s *stage) take(b ucm.Buffer) ucm.Buffer {
	if b.Len() == 0 {
		return ucm.Buffer{}
	}
	taken := s.unused.Sub(0, b.Len())
	s.unused = op.Piece(s.unused, alignedLength(b), s.unused.Len())
	return taken
}

func (res *resources) freeStage() (err error) {
	for _, allocation := range res.stage.allocations {
		err = errors.Join(err, allocation.Free())
	}
	res.stage = stage{}
	res.stageBytes.Store(0)
	return err
}

// Suspend is part of the collective of that name.
func (b *Backend) Suspend() {
	if res := b.resources(); res != nil {
		b.runner.Fail(res.freeStage())
	}
}

// replacement is a buffer of the call, and the part of the stage that stands in for it.
type replacement struct {
	slot     *ucm.Buffer // in the staged call
	original ucm.Buffer
	isInput  bool
}

// findReplacements returns the buffers of a call that kernels cannot use.
func (res *resources) findReplacements(k *op.Call) (found []replacement) {
	check := func(slot *ucm.Buffer, isInput bool) {
		usable := slot.Type() == memtype.CUDA && slot.Contiguous() && res.EnableAccess(slot.Pointer(), slot.Len()) == nil
		if slot.Len() > 0 && !usable {
			found = append(found, replacement{slot, *slot, isInput})
		}
	}
	for _, side := range [...]*op.Blocks{&k.Send, &k.Recv} {
		check(&side.Whole, side == &k.Send)
		for i := range side.List {
			check(&side.List[i], side == &k.Send)
		}
	}
	if gpu.CheckFactor(k) != nil || !k.Factor.Stored {
		found = append(found, replacement{&k.FactorBuffer, k.FactorBuffer, true})
	} else {
		check(&k.FactorBuffer, true)
	}
	return found
}

// launchLate runs a collective whose stream, if it has one, has reached it.
func (b *Backend) launchLate(original *op.Call) {
	r, res := b.runner, b.resources()
	res.watchStalls(r.Monitor.CallNumber)
	k := original.Clone()
	k.Stream = op.Stream{}
	replacements := res.findReplacements(k)
	total := 0
	for _, each := range replacements {
		total += alignedLength(each.original)
	}
	r.Fail(res.reserveStage(total))
	for i := 0; i < len(replacements) && r.OK(); i++ {
		each := replacements[i]
		*each.slot = res.stage.take(each.original)
		if each.isInput {
			b.host.Copy(*each.slot, each.original)
		}
	}
	if r.OK() {
		b.launchAndWait(k)
	}
	for _, each := range replacements {
		if !each.isInput && k.Output(r.Rank()) != nil {
			b.host.Copy(each.original, *each.slot)
		}
	}
}

// launchStaged returns nil if the call has failed.
func (b *Backend) launchStaged(k *op.Call) *Launch {
	r, res := b.runner, b.resources()
	number := r.Monitor.CallNumber
	reserved := res.lockUnlessReserved(number)
	if reserved {
		b.AwaitEarlierKernels()
	} else {
		defer res.collectives.mu.Unlock()
	}
	var kernel accel.PeerCollective
	r.Fail(res.describeCollective(&kernel, k, position{number: number}))
	if !r.OK() {
		return nil
	}
	kernel.Unordered = reserved
	l, err := res.launchDescribed(&kernel, k, res.lateStream.(accel.NativeStream).Handle(), accel.PeerLate, false)
	r.Fail(err)
	return l
}

func (b *Backend) launchAndWait(k *op.Call) {
	r, res := b.runner, b.resources()
	w := res.watchdog
	allowed := res.reservations.beginLate()
	if !allowed {
		r.Fail(fault.Interrupted())
		return
	}
	l := b.launchStaged(k)
	if l == nil {
		res.reservations.endLate()
		return
	}
	gpu.Poll(r.Monitor.Spin, func() bool {
		succeeded, err := w.resultOf(l)
		if !succeeded {
			r.Fail(err)
			r.CheckAborted()
		}
		return succeeded || !r.OK()
	})
	if !r.OK() {
		r.Detail = w.abortForExecutor(r.Ctx)
	}
	ended := op.NewRequest(nil)
	l.Confirm(Confirmation{Ctx: context.Background(), Request: &ended, Err: r.Err})
	<-ended.Done
	r.Busy.Collect(ended.Err)
	if ended.Err == nil {
		res.reservations.endLate()
		return
	}
	res.Users.Go(func() {
		gpu.Poll(0, func() bool { return w.hasEnded(l.queue, l.ticket) })
		res.reservations.endLate()
	})
}
