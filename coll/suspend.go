package coll

import (
	"context"
	"errors"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/ucphook"
)

// GPUMemory is the GPU memory that a Comm has allocated on this rank, in bytes.
type GPUMemory struct {
	Suspendable int // what Suspend frees
	Persistent  int // what only Close frees
}

// GPUMemory returns what the Comm holds at this moment. It does not count the program's buffers.
func (c *Comm) GPUMemory() GPUMemory {
	memory := GPUMemory{Suspendable: ucphook.StageBytes(c.monitor.Worker) + c.executor.multihost.GPUBytes()}
	if s := c.executor.kernels.Scheduler(); s != nil {
		memory.Persistent = s.AllocatedBytes()
	}
	suspendable, persistent := c.executor.peer.GPUBytes()
	memory.Suspendable += suspendable
	memory.Persistent += persistent
	if own := c.graphs.collectives.Load(); own != nil { // graphs have its addresses
		memory.Persistent += own.executor.multihost.GPUBytes()
	}
	return memory
}

// Suspend is a collective that frees the GPU memory which the Comm can allocate again, so that
// another program can use the GPU. This rank's posted calls must have ended. Until Resume, every
// other call is refused, and that does not fail the Comm. Windows and regions stay valid.
func (c *Comm) Suspend(ctx context.Context, opts ...CallOption) error {
	err := c.manage(ctx, op.Suspend, 0, opts, func() {
		c.executor.peer.Suspend()
		c.executor.multihost.Suspend()
		c.executor.runner.Fail(ucphook.FreeStages(c.monitor.Worker))
	})
	if err == nil {
		c.monitor.SetSuspended(true)
	}
	return err
}

var errNotSuspended = errors.New("resume: the Comm is not suspended")

// Resume is a collective that makes a suspended Comm usable again. The next calls allocate what they need.
func (c *Comm) Resume(ctx context.Context, opts ...CallOption) error {
	wasSuspended := c.monitor.SetSuspended(false)
	if !wasSuspended {
		return errNotSuspended
	}
	return c.manage(ctx, op.Resume, 0, opts, func() {})
}
