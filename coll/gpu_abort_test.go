//go:build cgo

package coll

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/ucs/memtype"
)

// hookedEngine calls a function just before each launch.
type hookedEngine struct {
	accel.Engine
	before func()
}

func (e hookedEngine) Launch(stream uintptr, g *accel.LaunchCounter, t *accel.Task) error {
	e.before()
	return e.Engine.Launch(stream, g, t)
}

// whileRankOneStalls has rank 1 post two calls, on different buffers, that its stream
// never reaches. body runs on rank 0. It kills rank 1, and returns the resulting error.
func whileRankOneStalls(t *testing.T, body func(ctx context.Context, t *testing.T, c *Comm, a application, kill func()) error) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		if c.Rank() == 1 {
			unmapped := allocate(t, memtype.CUDA, 2*cudatest.VirtualChunk).Sub(0, streamBytes)
			a.stall(t)
			fmt.Print(plannedExitText)
			a.sum(c, 3)
			c.PostAllReduce(unmapped, unmapped, Uint8, Sum, OnStream(a.Handle))
			<-ctx.Done()
		}
		pid := c.monitor.Peers[1].Endpoint().Peer().PID
		kill := func() { assert.NoError(t, syscall.Kill(pid, syscall.SIGKILL)) }
		requireBlame(t, RankError{Dead: []int{1}}, body(ctx, t, c, a, kill))
	}, sharedKernels+" CUDA_DOUBLE_IMPORTS_WAIT=1")
}

func TestADeathIsNoticedWhileAFreeHoldsUpALaunch(t *testing.T) {
	whileRankOneStalls(t, func(ctx context.Context, t *testing.T, c *Comm, a application, kill func()) error {
		g := schedulerOf(c)
		g.Engine = hookedEngine{g.Engine, func() {
			kill()
			cudatest.Primary(t).AllocAndFree()
		}}
		return a.sum(c, 3).Wait(ctx)
	})
}

// The pauses favour the order of events that would hang without abortEnqueuing. Any order must pass.
func TestADeathIsNoticedWhileAFreeHoldsUpAMapping(t *testing.T) {
	whileRankOneStalls(t, func(ctx context.Context, t *testing.T, c *Comm, a application, kill func()) error {
		const pause = 100 * time.Millisecond
		first, primary := a.sum(c, 3), cudatest.Primary(t)
		freed := inBackground(func() error { primary.AllocAndFree(); return nil })
		time.Sleep(pause)
		time.AfterFunc(pause, kill)
		second := c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle))
		assert.NoError(t, freed())
		return WaitAll(ctx, first, second)
	})
}
