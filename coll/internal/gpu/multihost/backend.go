// Package multihost runs collectives on CUDA memory among ranks that do not all share a host. Kernels
// do all arithmetic, and ucp moves the data between hosts.
//
// Each rank has two kinds of scratch memory. Its *images* are GPU buffers that all ranks of its host have
// mapped. Its *wire memory* is what ucp sends and receives.
//
// A call is cut into chunks, and each chunk into *shards*. On each host, one rank carries a shard
// over the network. A chunk of an all-reduce passes through these stages:
//
//	load      each rank copies its input to its image
//	collect   the rank of each shard reduces that shard of all its host's images into its wire memory
//	network   the ranks of a shard exchange and reduce their wire memory, in one or more stages
//	publish   the rank of each shard copies the result to its image
//	store     each rank copies all shards to its output
//
// local.go has the part within a host, and network.go the part between hosts. Both only add work to a
// plan. Chunks overlap: in one *tick*, each chunk that is under way runs its next stage. run.go runs
// the ticks.
package multihost

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/host"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
)

// Backend is the op.Backend for kernels on several hosts.
//
// Until it is set up, it runs a call only if all ranks can use it. From then on, if one rank chooses it for a
// call, all others must use it too, because that rank may have put the call's kernels on its stream already.
type Backend struct {
	runner *step.Runner
	host   *host.Backend // negotiates lengths and windows
	staged *staged.Backend
	config Config

	ready atomic.Pointer[resources] // nil until all ranks have set it up

	// These belong to the running call.
	replayed     *Captured     // nil unless a graph has the call's kernels
	opened       *resources    // nil until this rank has opened its GPU; it equals ready once the set-up has ended
	failedOpens  int           // counts the set-ups in which some rank could not open its GPU
	idleTimeouts int           // see gpu.Device.AwaitStreamIdle
	latePosts    int           // counts the set-ups for which a Post has timed out, if other ranks are in this process
	settingUp    chan struct{} // closes when the goroutine of SetUpForPost has ended; nil without one

	gaveUp atomic.Bool // no more set-ups are tried

	mu           sync.Mutex
	stagedPosts  int           // counts the posted calls that will not use the backend, and have not begun to run
	postsBlocked chan struct{} // not nil while a set-up is past its first step; it closes when that set-up ends
}

// Config does not change once the Comm is set up. All ranks have the same.
type Config struct {
	KernelsOff   bool // some rank has WEFT_GPU_DRIVER=none
	Reproducible bool // WEFT_REPRODUCIBLE is set
	// PostTimeout is how long a call that is posted outside a Group waits for the other ranks to join a set-up.
	PostTimeout time.Duration
}

func New(h *host.Backend, s *staged.Backend, config Config) *Backend {
	return &Backend{runner: h.Runner, host: h, staged: s, config: config}
}

// TurnOff disables the backend. It may be called only while the Comm is being set up.
func (b *Backend) TurnOff() { b.config.KernelsOff = true }

// Enabled reports whether the Comm's collectives may use the backend. All ranks get the same answer.
func (b *Backend) Enabled() bool {
	p := &b.runner.Layout
	return p.Ranks > 1 && !p.AllShareMemory() && !b.config.KernelsOff && !b.gaveUp.Load()
}

// ForcedFlags returns the flags with which one rank makes all others use the backend.
func (b *Backend) ForcedFlags() op.Flags {
	if b.ready.Load() == nil {
		return 0
	}
	return op.OnKernels
}

func (b *Backend) Supports(k *op.Call) bool {
	return !k.KernelsDeclined && (k.Has(op.OnKernels) || postedOpOf(k) != nil || b.replayed != nil || k.HasCUDABuffer()) && b.Enabled()
}

func (b *Backend) Run(k *op.Call) (ended bool) {
	r := b.runner
	if !movesData(k) {
		return false
	}
	if err := checkSignature(k, r.Size()); err != nil {
		r.Monitor.WarnOnce(gpu.StagedWarning, err)
		return false
	}
	posted := postedOpOf(k)
	if posted == nil {
		b.staged.AwaitStream(k)
	}
	if b.ready.Load() == nil {
		d, declined := gpu.FindDevice(k)
		b.setUp(*k, d, declined)
	}
	res := b.ready.Load()
	if res == nil {
		k.KernelsDeclined = true
		return !r.OK()
	}

	k.Flags |= op.OnKernels
	r.SetSignature(&k.Signature)
	switch {
	case posted != nil:
		b.run(k, posted.schedule, posted)
	case b.replayed != nil:
		b.run(k, b.replayed.schedule, b.replayed)
	default:
		s, err := b.newSchedule(res, k)
		r.Fail(err)
		if err == nil {
			b.run(k, s, &ownStreamRunner{resources: res, runner: r, access: res.accessTo(k)})
		}
	}
	return true
}

// GPUBytes returns the size of the scratch memory on the GPU.
func (b *Backend) GPUBytes() int {
	res := b.ready.Load()
	if res == nil {
		return 0
	}
	return res.images.Buffer().Len() + res.gpuWire.Len() + res.AllocatedBytes()
}

// Unmap closes the mappings of the peers' images. It must come before the worker's Close. No call may be running.
func (b *Backend) Unmap() {
	if b.opened != nil {
		gpu.CloseRefs(b.opened.refs)
	}
}

// Close frees the scratch memory. If a call has failed, the worker must be closed first, since ucp may
// still be using that memory.
func (b *Backend) Close() error {
	if b.opened == nil {
		return nil
	}
	return b.opened.close(b.runner.Busy)
}
