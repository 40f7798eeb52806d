package coll

import (
	"context"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/multihost"
	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/coll/internal/gpu/staged"
	"github.com/weft/weft/coll/internal/host"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
)

// executor runs one collective at a time, on one of its backends. It belongs to the goroutine
// for which callQueue.executorBusy is set.
type executor struct {
	runner       *step.Runner
	reproducible bool // WEFT_REPRODUCIBLE is set

	peer      *peer.Backend // nil if WEFT_GPU_DRIVER rules it out
	multihost *multihost.Backend
	kernels   *shared.Backend
	staged    *staged.Backend
	host      *host.Backend
	backends  []op.Backend // those five, in the order in which they are tried

	// call is a copy of the running call. Passing the caller's through an interface would move
	// it to the heap, even for calls that take the fast path.
	call op.Call
}

func (e *executor) init(m *fault.Monitor, config *commConfig) {
	e.runner = step.NewRunner(m, config.sizesFor(m.Size()))
	e.reproducible = config.Settings.Reproducible
	e.host = host.New(e.runner, config.Settings.Algorithm)
	e.staged = staged.New(e.host)
	mode := config.Settings.GPUDriver
	if mode == peer.Mode || mode == shared.ModeAuto {
		e.peer = peer.New(e.host, e.staged, mode)
		mode = shared.ModeAuto // for the calls that it does not take
	}
	e.kernels = shared.New(e.host, shared.Policy{Mode: mode, PostTimeout: config.postTimeout})
	if e.peer != nil && (m.Size() > 1 || config.Settings.GPUDriver == peer.Mode) { // a single rank waits for nobody
		e.kernels.AfterElection = e.setUpPeerKernels
	}
	e.multihost = multihost.New(e.host, e.staged, multihost.Config{Reproducible: e.reproducible, PostTimeout: config.postTimeout})
	e.backends = []op.Backend{e.multihost, e.kernels, e.peer, e.staged, e.host}
}

// setUpPeerKernels is the last chance for that: after it, the other backend may have kernels on the streams.
func (e *executor) setUpPeerKernels(ordinal int) (ready bool) {
	d, declined := gpu.DeviceAt(ordinal)
	e.peer.SetUp(d, declined, true)
	return e.peer.Ready()
}

// check checks the call's arguments, and completes its signature except for op.Windowed. Any goroutine may call it.
func (e *executor) check(k *op.Call) error {
	if e.reproducible {
		k.Flags |= op.Reproducible
	}
	if !k.Traits().Reduces {
		k.Flags &^= op.Reproducible
	}
	return k.Check(e.runner.Rank(), e.runner.Size())
}

// prepare checks the call's arguments, and completes its signature.
func (e *executor) prepare(ctx context.Context, k *op.Call) error {
	r := e.runner
	r.Ctx = ctx
	r.Algorithm = ""
	if err := e.check(k); err != nil {
		return err
	}
	if e.host.UsesWindow(k) {
		k.Flags |= op.Windowed
	}
	if e.peer.Ready() {
		k.KernelsDeclined = true // by the other backends
	}
	return nil
}

// run carries out a prepared call. If the ranks turn out to have chosen different backends, they
// all start it again.
func (e *executor) run(k *op.Call) error {
	r := e.runner
	if k.Stream.Posted {
		e.multihost.BeginPosted(k)
	}
	if e.host.IsSmall(k) {
		e.startAttempt(k)
		e.host.RunSmall(k)
		if r.OK() || !r.BackendsDiffer() {
			return r.Err
		}
		e.call = *k
		e.restart()
	} else {
		e.call = *k
	}
	if e.peer != nil && !k.Launched && k.HasDeviceBuffer() {
		e.peer.AwaitEarlierKernels()
	}
	e.attempt(&e.call)
	for r.BackendsDiffer() {
		e.restart()
		e.attempt(&e.call)
	}
	e.call = op.Call{} // do not keep the caller's memory alive
	return r.Err
}

func (e *executor) restart() {
	e.runner.Restart(&e.call, op.Chunked|e.multihost.ForcedFlags()|e.peer.ForcedFlags())
}

func (e *executor) startAttempt(k *op.Call) {
	r := e.runner
	r.SetSignature(&k.Signature)
	r.Algorithm = host.OneShot.Name // until a backend names another
	r.CheckAborted()
}

func (e *executor) attempt(k *op.Call) {
	e.startAttempt(k)
	switch {
	case !e.runner.OK():
	case k.Body != nil:
		e.runBody(k)
	default:
		for _, backend := range e.backends {
			if !backend.Supports(k) {
				continue
			}
			ended := backend.Run(k)
			if ended {
				break
			}
		}
	}
}

// runBody runs a call that has a Body in place of a backend, such as Join or Split.
func (e *executor) runBody(k *op.Call) {
	e.staged.AwaitStream(k)
	if k.Kind != op.Join { // in Join, the Body is what connects the ranks
		e.runner.CheckSignatures()
	}
	if e.runner.OK() {
		k.Body()
	}
}
