package nccl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
)

// Mode is the field `blocking` of a configuration: 1, 0, or -1 if it does not say.
type Mode int

const unsaid Mode = -1

// blocks lets the environment win, as NCCL does.
func (m Mode) blocks(o options, otherwise bool) bool {
	if o.mode != unsaid {
		m = o.mode
	}
	return m == 1 || m == unsaid && otherwise
}

// Init makes a communicator. It gives deliver the handle before it waits for the other
// ranks, so that the program can abort it. They meet by the first of the ids.
func Init(g *Group, ids []ID, place Place, mode Mode, deliver func(Handle)) error {
	o, err := readEnvironment()
	if err != nil {
		return err
	}
	j, err := o.initJob(ids[0], place, mode)
	if err != nil {
		return err
	}
	for _, unused := range ids[1:] {
		if unused != ids[0] {
			unused.discard()
		}
	}
	deliver(j.comm.handle)
	return g.submit(j)
}

func (o options) initJob(id ID, place Place, mode Mode) (job, error) {
	if place.Rank < 0 || place.Rank >= place.Size || place.Size > settings.MaxRanks {
		return job{}, badArgument("there is no rank %d of %d", place.Rank, place.Size)
	}
	desk, err := id.address()
	if err != nil {
		return job{}, err
	}
	c := o.newComm(place, mode.blocks(o, true), nil)
	return job{comm: c, makes: true, manage: func(ctx context.Context) error {
		prepared := prepare(place.Device)
		inner, err := o.join(ctx, desk, place.Rank, place.Size)
		select {
		case <-prepared:
		case <-ctx.Done():
		}
		if ctx.Err() != nil { // the ranks that still wait at its desk would do so for good
			id.discard()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.inner, c.err = inner, err
		return err
	}}, nil
}

// prepare loads the kernels, for which CUDA waits for the GPU, so that no transfer has to.
func prepare(device int) <-chan struct{} {
	prepared := make(chan struct{})
	go func() {
		defer close(prepared)
		_ = gpu().Prepare(device) // the first transfer tries again, and says why it is staged
	}()
	return prepared
}

// InitAll makes a rank for each handle in this process, on the devices listed or else on
// the first ones. Ranks may share a device.
func InitAll(g *Group, devices []int, handles []Handle) error {
	clear(handles)
	o, err := readEnvironment()
	if err == nil {
		err = OpenDriver()
	}
	if err != nil || len(handles) == 0 {
		return err
	}
	for rank := range handles {
		if rank == len(devices) {
			devices = append(devices, rank)
		}
		if err := accel.CheckDevice(gpu(), devices[rank]); err != nil {
			return badArgument("%w", err)
		}
	}
	id, err := o.newID()
	if err != nil {
		return err
	}
	jobs := make([]job, len(handles))
	for rank := range jobs {
		if jobs[rank], err = o.initJob(id, Place{rank, len(handles), devices[rank]}, unsaid); err != nil {
			id.discard()
			return err
		}
		handles[rank] = jobs[rank].comm.handle
	}
	return g.submit(jobs...)
}

// derive submits the making of a communicator from c, which gets no handle before it is made.
func (c *Comm) derive(g *Group, mode Mode, deliver func(Handle),
	makeInner func(_ context.Context, _ options, parent *coll.Comm, revoked bool) (*coll.Comm, error),
) error {
	parent, revoked, err := c.ready(true)
	if err != nil {
		return err
	}
	o, err := readEnvironment()
	if err != nil {
		return err
	}
	return g.submit(job{comm: c, makes: true, manage: func(ctx context.Context) error {
		inner, err := makeInner(ctx, o, parent, revoked)
		if inner != nil {
			deliver(o.newComm(Place{inner.Rank(), inner.Size(), c.Device}, mode.blocks(o, c.blocking), inner).handle)
		}
		return err
	}})
}

// noColor is NCCL_SPLIT_NOCOLOR. To NCCL, every other negative number is a color.
const noColor = -1

// Split makes a communicator of the ranks that give one color.
func (c *Comm) Split(g *Group, color int32, key int, mode Mode, deliver func(Handle)) error {
	part := int(uint32(color))
	if color == noColor {
		part = -1
	}
	return c.derive(g, mode, deliver, func(ctx context.Context, _ options, parent *coll.Comm, revoked bool) (_ *coll.Comm, err error) {
		if revoked { // it may have failed, and then only Shrink works
			if parent, err = regroup(ctx, parent, nil); err != nil {
				return nil, err
			}
			defer parent.Close() // it has nothing left to deliver
		}
		return parent.Split(ctx, part, key)
	})
}

// Shrink makes a communicator of the ranks that are not excluded. With abort, it revokes c first.
func (c *Comm) Shrink(g *Group, excluded []int, abort bool, mode Mode, deliver func(Handle)) error {
	for _, rank := range excluded {
		if rank < 0 || rank >= c.Size || rank == c.Rank {
			return badArgument("rank %d of %d cannot exclude rank %d", c.Rank, c.Size, rank)
		}
	}
	slices.Sort(excluded)
	excluded = slices.Compact(excluded)
	if abort {
		_ = c.Revoke() // it cannot fail
	}
	return c.derive(g, mode, deliver, func(ctx context.Context, o options, parent *coll.Comm, revoked bool) (*coll.Comm, error) {
		if revoked {
			return regroup(ctx, parent, excluded)
		}
		return o.secede(ctx, parent, excluded)
	})
}

// regroup works on a communicator that has failed, and fails one that has not.
func regroup(ctx context.Context, parent *coll.Comm, excluded []int) (*coll.Comm, error) {
	inner, err := parent.Shrink(ctx, coll.Exclude(excluded...), coll.AllowMinority()) // the size is checked instead
	if want := parent.Size() - len(excluded); err == nil && inner.Size() != want {
		err = fmt.Errorf("%d ranks should remain, but %d do: others than the excluded are dead or silent", want, inner.Size())
		return nil, &codedError{errors.Join(err, inner.Close()), remoteError}
	}
	return inner, err
}

// secede leaves the parent working. The first rank that remains sends the rest a new id.
func (o options) secede(ctx context.Context, parent *coll.Comm, excluded []int) (_ *coll.Comm, err error) {
	var (
		id    ID
		ranks []int
		label = coll.Label(uint64(len(excluded))) // the program's own sends have none
	)
	for rank := range parent.Size() {
		if _, found := slices.BinarySearch(excluded, rank); !found {
			ranks = append(ranks, rank)
		}
	}
	if parent.Rank() != ranks[0] {
		err = parent.Recv(ctx, ucm.Bytes(id[:]), ranks[0], label)
	} else if id, err = o.newID(); err == nil {
		defer id.discard()
		var sends []coll.Request
		for _, rank := range ranks[1:] {
			sends = append(sends, parent.PostSend(ucm.Bytes(id[:]), rank, label))
		}
		err = coll.WaitAll(ctx, sends...)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; after a failure, all ranks shrink with NCCL_SHRINK_ABORT", err)
	}
	desk, err := id.address()
	if err != nil {
		return nil, err
	}
	return o.join(ctx, desk, slices.Index(ranks, parent.Rank()), len(ranks))
}
