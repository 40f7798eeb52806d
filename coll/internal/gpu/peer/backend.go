// Package peer runs collectives, sends and receives as CUDA kernels, among the ranks of one host. The calls
// wait for each other on the GPUs. So a launch waits for no peer's call, and can be captured in a CUDA graph.
//
// A rank that has its own GPU launches its own kernels. Of several processes on one GPU, one launches the
// kernel for all; see sharing.go.
//
// A call has two parts, in this order:
//
//	launch    On the caller's goroutine. The kernel compares a hash of the arguments with the other
//	          ranks before it writes any output.
//	confirm   Later, in the order of all calls: the same step or header message as for any other call.
//	          It names the arguments that differ, and the ranks that have not made the call. A rank
//	          that has made a collective without a kernel learns here that it must launch one; see late.go.
//
// The call ends when its kernel has ended and it has been confirmed. A captured call ends when it has been confirmed.
//
// # Lock order
//
// collectiveLauncher.mu and transferLauncher.mu come first. sharer.mu comes before the worker's lock. That lock,
// Monitor.Mu, reservations.mu and descriptors.mu come before watchdog.mu. Nothing calls the driver or takes another
// lock under watchdog.mu.
package peer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/host"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
	"github.com/weft/weft/internal/accel"
)

// Mode is the value of WEFT_GPU_DRIVER with which every rank launches its own kernels, whatever GPU it has.
const Mode = "peer"

// Algorithm is the name that calls report, unless some ranks have a leader.
const Algorithm = "peer"

// notLaunchedWarning is logged once if a call on GPU memory is not launched by its caller.
const notLaunchedWarning = "a call on GPU buffers cannot launch its peer kernel at once, and takes a slower path"

// Backend is the op.Backend for peer kernels. A Comm that never uses it has a nil Backend, which all
// exported methods accept unless they launch or set up.
type Backend struct {
	runner *step.Runner
	host   *host.Backend   // compares lengths and windows
	staged *staged.Backend // waits for the stream of a late launch
	// ownKernels is set in Mode. Otherwise processes that share a GPU get a leader, and the backend
	// declines ranks that share both a process and a GPU.
	ownKernels bool
	isOff      bool // see TurnOff

	opened   *resources                // belongs to the running collective, and then to Close
	ready    atomic.Pointer[resources] // nil until all ranks have set up
	declined atomic.Bool               // some rank could not set up, so none uses this backend
	// takesTransfers is set once all ranks have agreed that sends and receives use kernels too.
	takesTransfers atomic.Bool
	pipelined      pipelinedCalls
}

// New takes the value of WEFT_GPU_DRIVER.
func New(h *host.Backend, s *staged.Backend, mode string) *Backend {
	return &Backend{runner: h.Runner, host: h, staged: s, ownKernels: mode == Mode}
}

// TurnOff must be called on all ranks or on none, before any set-up.
func (b *Backend) TurnOff() {
	if b != nil {
		b.isOff = true
	}
}

// TakeTransfers is part of a collective. If the backend is ready, later sends and receives use it too.
func (b *Backend) TakeTransfers() { b.takesTransfers.Store(b.Ready()) }

// TakesTransfers reports whether TakeTransfers has had its effect.
func (b *Backend) TakesTransfers() bool { return b != nil && b.takesTransfers.Load() }

// Algorithm returns the name that calls report. The backend must be ready.
func (b *Backend) Algorithm() string {
	if b.resources().hasLeaders {
		return gpu.Algorithm
	}
	return Algorithm
}

func (b *Backend) resources() *resources {
	if b == nil {
		return nil
	}
	return b.ready.Load()
}

// Ready reports whether calls can be launched.
func (b *Backend) Ready() bool { return b.resources() != nil }

// Enabled reports whether the backend is ready, or may become so. Within a collective, all ranks get the same answer.
func (b *Backend) Enabled() bool { return b.SuitsLayout() && !b.declined.Load() }

// SuitsLayout gives the same answer on all ranks, at any time.
func (b *Backend) SuitsLayout() bool {
	if b == nil || b.isOff {
		return false
	}
	p := &b.runner.Layout
	return p.Ranks == 1 || p.Ranks <= accel.MaxPeerRanks && p.AllShareMemory()
}

// NeedsSetUp reports whether SetUp has yet to run.
func (b *Backend) NeedsSetUp() bool { return b.Enabled() && !b.Ready() }

// ForcedFlags returns the flags with which one rank makes all others use the backend.
func (b *Backend) ForcedFlags() op.Flags {
	if !b.Ready() {
		return 0
	}
	return op.OnPeerKernel
}

func (b *Backend) Supports(k *op.Call) bool {
	return k.Launched || k.Has(op.OnPeerKernel) || b.Accepts(k)
}

// Run confirms a collective. If that has been launched, Run does not wait for the kernel.
func (b *Backend) Run(k *op.Call) (ended bool) {
	r := b.runner
	r.Algorithm = b.Algorithm()
	k.Flags |= op.OnPeerKernel
	r.SetSignature(&k.Signature)
	r.CheckSignatures()
	b.host.ExchangeLengths(k)
	b.host.TryWindows(k) // it only compares offsets, since the host has not mapped the windows of GPUs
	if !k.Launched && r.OK() {
		b.staged.AwaitStream(k)
		b.launchLate(k)
	}
	return true
}

// Poll ends the calls whose kernels have ended.
func (b *Backend) Poll() {
	if res := b.resources(); res != nil {
		res.watchdog.complete()
	}
}

// PollUntil waits until r or ctx has ended, or no kernel is pending. It notices the end of a kernel sooner than the watchdog would.
func (b *Backend) PollUntil(ctx context.Context, r *op.Request) {
	res := b.resources()
	if res == nil {
		return
	}
	gpu.Poll(res.monitor.Spin, func() bool {
		pending := res.watchdog.complete()
		return pending == 0 || r.Ended() || ctx.Err() != nil
	})
}

// AwaitFailure waits until the Comm has the error of a kernel that has failed. That kernel's stream
// may have continued earlier, so a caller that has synchronized the stream needs this to see the error.
func (b *Backend) AwaitFailure() {
	if res := b.resources(); res != nil {
		res.watchdog.check()
		res.watchdog.awaitDiagnosis()
	}
}

// AwaitGraphs waits until the streams have passed all launches so far, if the Comm has graphs, or until giveUp returns an error.
func (b *Backend) AwaitGraphs(giveUp func() error) (err error) {
	res := b.resources()
	if res == nil || !res.watchdog.anyGraphs() {
		return nil
	}
	for queue := 0; queue < accel.PeerQueues && err == nil; queue++ {
		gpu.Poll(res.monitor.Spin, func() (idle bool) {
			idle, err = res.kernels.Idle(queue)
			if !idle && err == nil {
				err = giveUp()
			}
			return idle || err != nil
		})
	}
	return err
}

// confirmTimeout bounds AwaitConfirms.
const confirmTimeout = time.Second

// AwaitConfirms waits until the calls whose kernels have succeeded, or were captured, are confirmed. It comes before the
// Comm closes: its user may have seen those calls end on the stream, and the other ranks still wait for this rank's part.
func (b *Backend) AwaitConfirms() {
	res := b.resources()
	if res == nil {
		return
	}
	start := time.Now()
	gpu.Poll(0, func() bool { return !res.watchdog.mayHaveUnconfirmedSuccess() || time.Since(start) > confirmTimeout })
}

// GPUBytes returns the sizes of the GPU memory that the backend holds until Suspend, and until Close.
func (b *Backend) GPUBytes() (suspendable, persistent int) {
	res := b.resources()
	if res == nil {
		return 0, 0
	}
	return int(res.stageBytes.Load()), int(res.comm.Size) + res.AllocatedBytes()
}

// Close ends all calls, and frees the memory once no kernel uses it. Monitor.StopCalls must come first.
func (b *Backend) Close() error {
	if b == nil || b.opened == nil {
		return nil
	}
	return b.opened.close()
}
