package coll

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/ucs/topo"
)

// The values of WEFT_GPU_DRIVER, beside "gpu".
const (
	everyRankDrives = "rank"
	noDriver        = "none"
	autoDriver      = "auto" // "gpu", unless a rank on the board has noDriver
)

// hasKernels reports whether calls among so many mates may run as kernels. All mates find the same.
func (p *plan) hasKernels(mates int) bool {
	return p.forced == nil && p.gpuDriver != noDriver && p.kernelVeto == nil && mates <= accel.MaxOperands
}

func (p *plan) collectivesHaveKernels() bool {
	return p.hasKernels(p.ranks) && (p.ranks == 1 || p.oneBoard())
}

const stagedWarning = "a collective on GPU buffers is staged through the host"

// explainStaging is for a Comm without kernels. It is silent where nobody would expect them.
func (c *Comm) explainStaging(k *call) {
	p := &c.plan
	if p.gpuDriver == noDriver || len(p.hosts) > 1 || !k.touchesGPU() || k.oddBuffer(memtype.CUDA) != nil {
		return
	}
	why := p.kernelVeto
	switch {
	case p.forced != nil:
		why = fmt.Errorf("%s forces an algorithm of the host", settings.Algorithm)
	case p.ranks > accel.MaxOperands:
		why = fmt.Errorf("kernels take at most %d ranks", accel.MaxOperands)
	case !p.boards:
		why = errors.New("the ranks share no host memory")
	}
	c.warnOnce(stagedWarning, why)
}

// The wait for a lull doubles with each miss, so that a stream that is merely busy gets its kernels soon.
const (
	firstLull    = 100 * time.Millisecond
	maxLullShift = 4
)

var errNoLull = errors.New("CUDA loads them only once the stream is idle, so a later call tries again")

// awaitLull keeps the loading of kernels from waiting for a stream, which may be waiting for the caller.
func (c *Comm) awaitLull(ctx context.Context, d *device, stream uintptr) error {
	for deadline := time.Now().Add(firstLull << min(c.missedLulls, maxLullShift)); time.Now().Before(deadline); {
		waits, err := d.driver.LoadingWaitsFor(d.ordinal, stream)
		if !waits {
			return err
		}
		select {
		case <-ctx.Done():
			return errSetUpInterrupted
		case <-time.After(time.Millisecond):
		}
	}
	c.missedLulls++
	return errNoLull
}

func (d *device) uuid() [16]byte { return d.driver.Devices()[d.ordinal].UUID }

// barredPeers says, as ucp would for a transfer, which other GPUs have no direct way to this one.
func (g *gpu) barredPeers() map[[16]byte]error {
	var off error
	for _, t := range g.c.worker.Transports() {
		if t.Name == "cuda_ipc" && t.Err != nil {
			off = fmt.Errorf("two GPUs reach each other only with cuda_ipc: %w", t.Err)
		}
	}
	barred, devices := map[[16]byte]error{}, g.driver.Devices()
	for ordinal, peer := range devices {
		if ordinal == g.ordinal {
			continue
		}
		if off != nil {
			barred[peer.UUID] = off
		} else if machine, err := topo.Open(""); err == nil { // otherwise the driver decides
			if way := machine.PeerCopy(machine.GPU(devices[g.ordinal].PCI), machine.GPU(peer.PCI)); !way.Direct {
				barred[peer.UUID] = errors.New(way.Reason)
			}
		}
	}
	return barred
}
