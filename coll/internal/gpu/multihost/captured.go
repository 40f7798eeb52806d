package multihost

import (
	"errors"
	"sync/atomic"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/op"
)

// Captured is a call whose kernels are part of a CUDA graph. Its stream and the CPU take the same steps as for a postedOp.
// But a graph repeats the same values in each launch, so every launch numbers its ticks from 0, and the CPU
// resets both semaphores at its end. That is why a Backend with captured calls must have no posted ones.
//
// The caller tells the CPU when a launch has reached the call, keeps the stream behind the call's last kernel until Replay has
// returned, and orders the launches.
type Captured struct {
	*schedule
	backend *Backend
}

// NewCaptured takes a checked call. It returns nil, on all ranks alike, if the backend does not serve the call.
//
// It refuses buffers that kernels cannot reach. This rank would have to launch its kernels while the graph waits
// for them, which deadlocks with a free, or in a shared hardware queue.
func (b *Backend) NewCaptured(k *op.Call) (*Captured, error) {
	res := b.ready.Load()
	if res == nil || !movesData(k) {
		return nil, nil
	}
	if err := checkSignature(k, b.runner.Size()); err != nil {
		b.runner.Monitor.WarnOnce(gpu.StagedWarning, err)
		return nil, nil
	}
	if k.Factor.Stored && k.DeviceFactor().Len() == 0 {
		return nil, errors.New("the factor of a captured call must be in CUDA memory")
	}
	if err := res.CheckAccess(k); err != nil {
		return nil, err
	}
	s, err := b.newSchedule(res, k)
	if err != nil {
		return nil, err
	}
	return &Captured{s, b}, nil
}

// Enqueue adds the kernels to the graph that a stream captures.
func (c *Captured) Enqueue(stream uintptr) error {
	_, err := c.enqueueTicks(stream, 0, byKernels)
	return err
}

// Replay is the CPU's part of one launch. run must make the call with the Backend's executor, on this goroutine.
func (c *Captured) Replay(run func() error) error {
	c.backend.replayed = c
	err := run()
	c.backend.replayed = nil
	if err != nil { // the Comm has failed, so the kernels of this launch and of all later ones only fill their outputs
		const afterAllTicks = 1 << 30
		c.words.Aborted.Store(1)
		c.words.started.Store(afterAllTicks)
		return err
	}
	c.words.started.Store(0)
	c.words.ended.Store(0)
	return nil
}

func (c *Captured) start(tick int, _ []*stage) { atTick(c.started, 0, tick).Signal() }

func (c *Captured) await(tick int) {
	var neverFailsToEnqueue atomic.Pointer[error]
	staged.AwaitSignal(c.backend.runner, c.Device, atTick(c.ended, 0, tick), &neverFailsToEnqueue)
}
