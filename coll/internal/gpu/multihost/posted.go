package multihost

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
	"github.com/weft/weft/internal/gpustream"
)

// postedOp is a call whose kernels are all enqueued on the caller's stream at once, without waiting for
// any rank. The CPU then needs nothing more from the CUDA driver, so a cudaFree, a lazy load of kernels or a
// shared hardware queue cannot stall it. It is the call's op.StreamDependency, and its kernelRunner.
//
//	stream: for each tick that has kernels: wait for started, run them, signal ended
//	        wait for started once more, which lets the later work of the stream run
//	CPU:    for each such tick: signal started, make the transfers, wait for ended
//
// A stream waits only for the CPU of its own rank. Ticks are numbered across calls.
type postedOp struct {
	*schedule
	runner   *step.Runner
	original *op.Call
	access   access

	postedOrder
	// AssignLocked sets these three. The channels are enqueueDone and released of the op before this one.
	firstTick                  uint32
	afterEnqueue, afterRelease <-chan struct{}

	// These two are valid once enqueueDone has closed.
	enqueued  bool          // all of the op is on the stream
	lastEnded gpu.Semaphore // of the last tick that is on the stream

	enqueueErr atomic.Pointer[error]
	failed     atomic.Bool
}

// postedOrder has the events of a postedOp that the next op waits for.
type postedOrder struct {
	enqueueDone chan struct{} // closes when nothing more will be enqueued
	released    chan struct{} // closes when the stream may pass the op
}

func postedOpOf(k *op.Call) *postedOp {
	o, _ := k.Stream.Dependency.(*postedOp)
	return o
}

// checkedCopy returns a copy of the call as the executor will see it, or nil if the backend will not run it.
func (b *Backend) checkedCopy(k *op.Call) *op.Call {
	r := b.runner
	c := *k
	c.Send.List, c.Recv.List = slices.Clone(k.Send.List), slices.Clone(k.Recv.List)
	if b.config.Reproducible {
		c.Flags |= op.Reproducible
	}
	err := c.Check(r.Rank(), r.Size())
	if err != nil || !movesData(&c) || checkSignature(&c, r.Size()) != nil {
		return nil
	}
	return &c
}

// AddDependency gives a posted collective its position in its stream. If it leaves the call without
// one, the backend will not run it on any rank.
func (b *Backend) AddDependency(k *op.Call) {
	if !b.Enabled() {
		return
	}
	res := b.readyOrDecline(k)
	if res == nil || k.Stream.Dependency != nil {
		return
	}
	c := b.checkedCopy(k)
	if c == nil {
		return
	}
	m := b.runner.Monitor
	o := &postedOp{runner: b.runner, original: k, access: res.accessTo(c), postedOrder: postedOrder{make(chan struct{}), make(chan struct{})}}
	// Ranks of one process may share a hardware queue, where one's wait could block another's kernel forever.
	if o.access == byCPU || m.HasOtherRankInProcess() {
		staged.RecordEvent(m, k)
		return
	}
	err := res.CheckCallStream(c)
	if err == nil {
		o.schedule, err = b.newSchedule(res, c)
	}
	if err != nil {
		m.WarnOnce("a collective across hosts holds its stream until the host has launched its kernels", err)
		staged.RecordEvent(m, k)
		return
	}
	// Keep the memory types, so that the running call need not ask the driver for them.
	k.Send, k.Recv, k.FactorBuffer = c.Send, c.Recv, c.FactorBuffer
	k.Stream.Dependency = o
}

func (o *postedOp) ownTicks() int { return o.ticksFor(o.ownChunks) }

func (o *postedOp) AssignLocked() {
	o.firstTick = o.issuedTicks
	o.issuedTicks += uint32(o.ownTicks() + 1)
	o.afterEnqueue, o.afterRelease = op.ClosedChannel, op.ClosedChannel
	own := o.postedOrder // a copy, so that it does not keep the caller's buffers alive
	previous := o.lastPosted.Swap(&own)
	if previous != nil {
		o.afterEnqueue, o.afterRelease = previous.enqueueDone, previous.released
	}
}

// atTick returns s with the value that it has in one tick of a call.
func atTick(s gpu.Semaphore, firstTick uint32, tick int) gpu.Semaphore {
	s.Value = firstTick + uint32(tick) + 1
	return s
}

func (o *postedOp) atTick(tick int, s gpu.Semaphore) gpu.Semaphore {
	return atTick(s, o.firstTick, tick)
}

// BlockStream enqueues the op. The CPU's part must already be running on another goroutine, because
// the driver blocks when a stream's queue is full.
func (o *postedOp) BlockStream(r *op.Request) {
	<-o.afterEnqueue
	if !o.failed.Load() {
		if err := o.enqueueAll(); err != nil {
			o.enqueueErr.Store(&err)
		} else {
			o.enqueued = true
		}
	}
	close(o.enqueueDone)
	if !o.enqueued {
		staged.FillWhenFailed(o.runner.Monitor, o.original, r)
	}
}

func (o *postedOp) enqueueAll() (err error) {
	stream := o.call.Stream.Handle
	o.lastEnded, err = o.enqueueTicks(stream, o.firstTick, o.access)
	if err != nil {
		return err
	}
	last := o.atTick(o.ownTicks(), o.started)
	return o.WaitValue(stream, last.DeviceAddr, last.Value)
}

// enqueueTicks puts all kernels of the call on a stream. Also after an error, it returns the semaphore of the last
// tick that is on the stream.
func (s *schedule) enqueueTicks(stream uintptr, firstTick uint32, a access) (lastEnded gpu.Semaphore, _ error) {
	for tick, stages := range s.ticks(s.ownChunks) {
		if !hasKernels(stages) {
			continue
		}
		started, ended := atTick(s.started, firstTick, tick), atTick(s.ended, firstTick, tick)
		if err := s.WaitValue(stream, started.DeviceAddr, started.Value); err != nil {
			return lastEnded, err
		}
		for _, stage := range stages {
			for i := range stage.kernels {
				if err := s.enqueue(stream, &stage.kernels[i], a, true); err != nil {
					return lastEnded, err
				}
			}
		}
		if err := s.WriteValue(stream, ended.DeviceAddr, ended.Value); err != nil {
			return lastEnded, err
		}
		lastEnded = ended
	}
	return lastEnded, nil
}

func (o *postedOp) start(tick int, _ []*stage) { o.atTick(tick, o.started).Signal() }

func (o *postedOp) await(tick int) {
	staged.AwaitSignal(o.runner, o.Device, o.atTick(tick, o.ended), &o.enqueueErr)
}

// UnblockStream lets the stream pass the op. After a failure, the stream first runs the aborted kernels,
// and waits at the op's end until the output is filled.
func (o *postedOp) UnblockStream(result error) (<-chan struct{}, error) {
	m := o.runner.Monitor
	last := o.atTick(o.ownTicks(), o.started)
	if result == nil {
		last.Signal()
		close(o.released)
		return nil, nil
	}
	m.Fail(result) // no kernel will run again
	o.failed.Store(true)
	o.words.Aborted.Store(1)
	resume := m.StreamHold.Resume()
	filled := make(chan struct{})
	o.Users.Go(func() {
		<-o.afterRelease
		o.atTick(o.ownTicks()-1, o.started).Signal()
		running := o.fill()
		if running == nil {
			running = op.ClosedChannel
		}
		o.Users.Go(func() {
			<-running
			close(filled)
		})
		if resume != nil {
			<-resume
		}
		last.Signal()
		close(o.released)
	})
	return filled, result
}

// fill waits until the stream is at the op's last wait, and fills the output unless the kernels have. Its
// result is that of gpustream.Fill.
func (o *postedOp) fill() (running <-chan struct{}) {
	<-o.enqueueDone
	start := time.Now()
	gpu.Poll(0, func() bool { return o.lastEnded.Signaled() || o.CheckFault(start) != nil })
	output := o.call.Stream.Output()
	if !o.enqueued || o.access == byKernels || output.Len() == 0 || o.cannotFill {
		return nil
	}
	running, err := gpustream.Fill(output, gpustream.FillTimeout)
	if err != nil {
		o.cannotFill = true // so that the ops behind this one do not wait as long
		gpu.WarnNotFilled(o.runner.Monitor, err)
	}
	return running
}
