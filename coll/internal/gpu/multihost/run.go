package multihost

import (
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
)

// kernelRunner runs the kernels of a call. Both methods report errors to the step.Runner, and are called only
// for a tick that has kernels.
type kernelRunner interface {
	start(tick int, stages []*stage)
	await(tick int)
}

// Algorithm returns the name that the call reports.
func (s *schedule) Algorithm() string { return gpu.Algorithm + "+" + s.algorithm.name }

// run carries out a call. In each tick, the GPU runs its kernels while the CPU waits for the transfers.
// A tick ends when all ranks of the host have ended it.
func (b *Backend) run(k *op.Call, s *schedule, d kernelRunner) {
	r := b.runner
	r.Algorithm = s.Algorithm()
	r.CheckSignatures() // it also shows that no rank still reads an image of the previous call
	b.host.ExchangeLengths(k)
	ended := b.host.TryWindows(k)
	if ended {
		return
	}
	for tick, stages := range s.ticks(s.chunksOf(k)) {
		usesGPU := hasKernels(stages)
		if usesGPU {
			d.start(tick, stages)
		}
		for _, stage := range stages {
			for _, t := range stage.recvs {
				r.PostRecv(t.rank, t.buffer)
			}
		}
		for _, stage := range stages {
			for _, t := range stage.sends {
				r.PostSend(t.rank, t.buffer)
			}
		}
		r.Flush()
		if usesGPU {
			d.await(tick)
		}
		if s.sharding.largestHost > 1 {
			r.Publish(r.Local, 0)
			r.Collect(r.Local)
		}
		r.CheckAborted()
		if !r.OK() {
			return
		}
	}
}
