package coll

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

// Window is memory that every rank has registered with a Comm. AllReduce, Reduce,
// ReduceScatter, AllGather, AllToAll and Broadcast on buffers in windows read the
// peers' memory directly, if all ranks share a host. Wherever
// they are, all ranks must then pass the same offsets in the same windows.
type Window struct {
	c      *Comm
	number int64 // of the call that registered it
	buffer ucm.Buffer
	shared *sharing            // nil unless all ranks map each other's
	leases []ucphook.BufferRef // keep GPU memory mapped
}

// windows lists a Comm's.
type windows []*Window

// Register is a collective that makes a window of b, which has the same length on all
// ranks, and overlaps no other window. It is GPU memory, or host memory from ucm.Alloc,
// and must stay allocated until Deregister or the Comm's Close.
func (c *Comm) Register(ctx context.Context, b ucm.Buffer, opts ...CallOption) (*Window, error) {
	w := &Window{c: c}
	if err := c.do(ctx, &call{signature: signature{kind: registering, count: b.Len()}, body: func(r *runner) { r.register(w, b) }}, opts); err != nil {
		return nil, err
	}
	return w, nil
}

func (r *runner) register(w *Window, b ucm.Buffer) {
	b, err := b.Resolve()
	switch class := b.Class(); {
	case err != nil:
		r.fail(err)
	case b.Len() == 0 || class.Scattered || class.Type == memtype.Host && !class.Shared:
		r.fail(fmt.Errorf("%w: a window is one piece of GPU memory, or of memory from ucm.Alloc, and not empty", ucp.ErrUnsupported))
	case slices.ContainsFunc(r.windows, func(other *Window) bool { return other.buffer.Overlaps(b) }):
		r.fail(errors.New("the buffer overlaps a window"))
	}
	w.number, w.buffer = r.c.number, b
	types := slices.Clone(r.tellAll(int(b.Type())))
	onGPU := func(words [4]int) bool { return words[0] != int(memtype.Host) }
	if r.ok() && r.c.plan.oneBoard() && !slices.ContainsFunc(types, onGPU) {
		w.shared, err = r.share(b, nil)
		r.warnUnshared("calls on a window", err)
	}
	notCUDA := func(words [4]int) bool { return words[0] != int(memtype.CUDA) }
	if r.ok() && r.c.plan.collectivesHaveKernels() && !slices.ContainsFunc(types, notCUDA) {
		r.mapWindow(w)
	}
	if r.ok() {
		r.windows = append(r.windows, w)
	} else {
		closeLeases(w.leases)
	}
}

// Deregister is a collective that ends the window. Its memory is then an ordinary buffer.
func (w *Window) Deregister(ctx context.Context, opts ...CallOption) error {
	return w.c.do(ctx, &call{signature: signature{kind: deregistering, count: int(w.number)}, body: func(r *runner) {
		if i := slices.Index(r.windows, w); i >= 0 {
			r.windows = slices.Delete(r.windows, i, i+1)
			closeLeases(w.leases)
			r.fail(w.shared.close())
		}
	}}, opts)
}

// unmapGPUs comes before the worker's Close, which then unmaps them.
func (all windows) unmapGPUs() {
	for _, w := range all {
		closeLeases(w.leases)
	}
}

func (all windows) release() error {
	var errs []error
	for _, w := range all {
		errs = append(errs, w.shared.close())
	}
	return errors.Join(errs...)
}

// place is where a buffer lies. Outside all windows it is zero.
type place struct {
	window *Window
	off    int
}

func (all windows) find(b ucm.Buffer) place {
	for _, w := range all {
		if off := b.Pointer() - w.buffer.Pointer(); b.Len() > 0 && off < uintptr(w.buffer.Len()) && b.Len() <= w.buffer.Len()-int(off) {
			return place{w, int(off)}
		}
	}
	return place{}
}

// places returns where the buffers lie that all ranks pass alike. A block that is in
// place lies elsewhere on each rank, and stands for the buffer that holds it.
func (all windows) places(k *call) (send, recv place) {
	switch {
	case k.has(varying) || k.kind == gather || k.kind == scatter:
		return place{}, place{}
	case k.kind == reduceToRoot:
		return all.find(k.send.whole), place{}
	case k.kind == broadcast, k.kind == allGather && k.send.whole.Overlaps(k.recv.whole):
		return all.find(k.recv.whole), all.find(k.recv.whole)
	case k.kind == reduceScatter && k.send.whole.Overlaps(k.recv.whole):
		return all.find(k.send.whole), all.find(k.send.whole)
	}
	return all.find(k.send.whole), all.find(k.recv.whole)
}

// hold reports whether a buffer of the call lies in a window.
func (all windows) hold(k *call) bool {
	if len(all) == 0 {
		return false
	}
	send, recv := all.places(k)
	return send.window != nil || recv.window != nil
}

func (p place) number() int {
	if p.window == nil {
		return 0
	}
	return int(p.window.number)
}

func describePlace(number, off int) string {
	if number == 0 {
		return "in no window"
	}
	return fmt.Sprintf("at offset %d of window %d", off, number)
}

// inWindows checks that the ranks pass the same places, and makes the call there if it
// can. It reports whether it did.
func (r *runner) inWindows(k *call) bool {
	send, recv := r.windows.places(k)
	all := r.tellAll(send.number(), send.off, recv.number(), recv.off)
	for rank, theirs := range all {
		if first := all[0]; theirs != first {
			r.fail(mismatch("in %s, rank 0 has send %s and recv %s, but rank %d has send %s and recv %s", k.name(),
				describePlace(first[0], first[1]), describePlace(first[2], first[3]), rank,
				describePlace(theirs[0], theirs[1]), describePlace(theirs[2], theirs[3])))
		}
	}
	if !r.ok() || r.c.plan.forced != nil || !canReadDirectly(k, send, recv) {
		return false
	}
	r.algorithm = "window"
	r.readDirectly(k, send, recv)
	return true
}
