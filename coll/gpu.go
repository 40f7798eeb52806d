package coll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// gpu is what a rank needs for calls that run as kernels. The first such call opens it,
// on the device of its buffers.
type gpu struct {
	*device
	c      *Comm
	mates  []int              // the ranks that share a board with this one, or else only this one
	desks  []desk             // by mate
	barred map[[16]byte]error // by UUID: the other GPUs that kernels must leave alone

	collectives series
	letters     [2][]series // by direction and mate
	tracker
}

func (c *Comm) mates() []int {
	if c.runner.local == nil {
		return c.runner.everyone.ranks[c.rank:][:1]
	}
	return c.runner.host.ranks
}

var errBehindStaged = errors.New("an earlier call that is staged has yet to end")

// gpuFor returns the GPU if it is open, and why kernels cannot serve the call, if so.
func (c *Comm) gpuFor(ctx context.Context, k *call) (*gpu, error) {
	if err := cmp.Or(c.plan.checkFactorForKernels(k), k.oddBuffer(memtype.CUDA)); err != nil {
		return c.gpu.Load(), err
	}
	g, err := c.gpu.get(ctx, func() (*gpu, error) { return c.openGPU(ctx, k) })
	if err != nil {
		return nil, fmt.Errorf("set up the GPU's kernels: %w", err)
	}
	if k.streamed {
		err = g.checkStream(k)
	}
	for b := range k.buffers {
		if err == nil && b.Len() > 0 {
			err = g.EnableAccess(b.Pointer(), b.Len())
		}
	}
	return g, err
}

// openGPU stops waiting for the driver when ctx ends, or the Comm fails or closes.
func (c *Comm) openGPU(ctx context.Context, k *call) (*gpu, error) {
	ctx, cancel := c.health.within(ctx)
	defer cancel()
	d, err := findDevice(k)
	if err == nil && k.streamed {
		err = c.awaitLull(ctx, d, k.stream)
	}
	if err == nil {
		err = d.openWithKernels(ctx)
	}
	if err != nil {
		return nil, err
	}
	g := &gpu{device: d, c: c, mates: c.mates(), tracker: tracker{urged: make(chan struct{}, 1)}}
	g.barred = g.barredPeers()
	if err := g.openDesks(); err != nil {
		return nil, errors.Join(err, g.close())
	}
	return g, nil
}

func (g *gpu) mate(rank int) int { return slices.Index(g.mates, rank) }

// streamOf returns the one that runs the call.
func (g *gpu) streamOf(k *call) uintptr {
	if k.streamed {
		return k.stream
	}
	return g.Stream()
}

// isSibling reports whether m is in this process, so that its addresses need no mapping.
func (m *member) isSibling() bool { return m.card.Process == processKey() }

// lend appends, after its length, the key that a peer needs to borrow b.
func (x *errand) lend(out []byte, b ucm.Buffer, to *member) ([]byte, error) {
	out = append(out, 0)
	if b.Len() == 0 || to.isSibling() {
		return out, nil
	}
	with, lease, err := ucphook.Export(to.endpoint.Load(), out, b)
	with[len(out)-1], x.leases = uint8(len(with)-len(out)), append(x.leases, lease)
	return with, err
}

// borrow returns a peer's n bytes at addr, where this rank's kernels reach them.
func (g *gpu) borrow(x *errand, from *member, addr uintptr, n int, key []byte) (ucm.Buffer, error) {
	switch {
	case n == 0:
		return none, nil
	case from.isSibling():
		return ucm.Pointer(addr, n), g.EnableAccess(addr, n)
	}
	b, lease, err := ucphook.Import(from.endpoint.Load(), key, memtype.CUDA, g.ordinal)
	x.leases = append(x.leases, lease)
	if err == nil && b.Len() != n {
		err = fmt.Errorf("rank %d: %w", from.rank, errGarbled)
	}
	return b, err
}

func closeLeases(leases []ucphook.BufferRef) {
	for _, lease := range leases {
		_ = lease.Close() // it only gives a mapping back to its cache
	}
}

// close accepts nil. No call is running.
func (g *gpu) close() error {
	if g == nil {
		return nil
	}
	g.tidy()
	return g.device.close(g.closeDesks)
}
