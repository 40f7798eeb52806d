package coll

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
)

// On GPUs of one host, a call is one kernel on each driver's own stream. A GPU is slow to
// turn from one process to another, so of the ranks that share one, only the first drives.
//
//  1. Each rank has its stream raise a flag, and then offers its buffers in the agreement.
//  2. Each driver maps them, has its stream wait for those flags, and launches its share.
//  3. The drivers tell their launches' numbers, and each rank's stream waits for those.
//
// So every wait is queued after the work that ends it, and no host waits for a GPU. If a
// rank declines, all make the call again on the host.
//
// Steps: 2, or 3 with several drivers. Bytes: the GPUs read each input once, and write each output once.
const gpuAlgorithm = "gpu"

// onGPU makes the call with kernels and waits for them. It reports whether that has ended the call.
func (r *runner) onGPU(k *call) bool {
	// A rank with only empty blocks cannot tell where the others have theirs.
	likely := k.streamed || k.touchesGPU() || r.drivers != nil && k.has(varying) && k.firstBuffer().Len() == 0
	if !likely || k.declined {
		return false
	}
	if !r.c.plan.collectivesHaveKernels() {
		r.c.explainStaging(k)
		return false
	}
	x := r.launch(k, false)
	if x == nil {
		return !r.ok()
	}
	g := r.c.gpu.Load()
	poll(r.c.origin.spin, func() (ended bool) {
		ended, r.err = g.outcome(x)
		return ended
	})
	if r.ok() {
		g.retire(x)
	} else {
		r.detail = x.lateStreams()
		r.busy.note(g.abandon(x))
	}
	return true
}

// launch queues the call, unless it fails or a rank declines. With goesOn, the caller does
// not wait for it.
func (r *runner) launch(original *call, goesOn bool) *errand {
	r.call = *original
	k := &r.call
	k.manner |= offered
	r.header.encode(&k.signature)
	r.algorithm = gpuAlgorithm
	g, why := r.c.gpu.Load(), errBehindStaged
	if k.turn == nil {
		g, why = r.c.gpuFor(r.ctx, k)
	}
	if errors.Is(why, errSetUpInterrupted) {
		r.checkLife()
	}
	x := g.newErrand(r.ctx, r.c.members)
	x.operation, x.number = k.name(), r.c.number
	why = r.seat(g, why)
	if r.drivers != nil {
		why = r.drive(g, k, x, goesOn, why)
	}
	r.call = (call{})
	if r.ok() && why == nil {
		return x
	}
	switch _, disagreed := errors.AsType[*sharedError](r.err); {
	case r.ok(), errors.Is(r.err, errMixed):
		if r.err != nil {
			why, r.err = r.err, nil
		}
		original.declined = true
		if original.touchesGPU() {
			r.c.warnOnce(stagedWarning, why)
		}
		r.header.encode(&original.signature)
	case !disagreed && len(x.drivers) > 0: // one may have launched
		r.busy.note(g.abandon(x))
		return nil
	}
	closeLeases(x.leases)
	return nil
}

func declinedBy(rank int) error {
	return fmt.Errorf("rank %d cannot use its GPU's kernels, and may log why", rank)
}

// vote is a step in which each rank gives two numbers, or declines for a reason. It returns
// the numbers, or a reason.
func (r *runner) vote(why error, first, second int) ([][4]int, error) {
	declines := 0
	if why != nil {
		declines = 1
	}
	all := r.tellAll(declines, first, second)
	for rank, words := range all {
		if why == nil && words[0] != 0 {
			why = declinedBy(rank)
		}
	}
	if !r.ok() {
		return nil, r.err
	}
	return all, why
}

// seat chooses the drivers, in the first call for which all ranks have their GPU.
func (r *runner) seat(g *gpu, why error) error {
	if r.drivers != nil {
		return cmp.Or(why, r.barred)
	}
	var id [16]byte
	if g != nil {
		id = g.uuid()
	}
	all, why := r.vote(why, int(le.Uint64(id[:])), int(le.Uint64(id[8:])))
	if why != nil {
		return why
	}
	for rank, words := range all {
		first := slices.Index(all, words)
		if first == rank || r.c.plan.gpuDriver == everyRankDrives {
			first, r.drivers = rank, append(r.drivers, rank)
		}
		r.driverOf = append(r.driverOf, first)
		le.PutUint64(id[:], uint64(words[1]))
		le.PutUint64(id[8:], uint64(words[2]))
		r.barred = cmp.Or(r.barred, g.barred[id])
	}
	return r.barred
}

// drive takes the steps above, and returns why a rank declines, if one does.
func (r *runner) drive(g *gpu, k *call, x *errand, goesOn bool, why error) error {
	s, stream, drives := &g.collectives, g.streamOf(k), r.driverOf[r.c.rank] == r.c.rank
	defer g.placed(x)
	x.drivers = r.appendDrivers(x.drivers, g)
	if why == nil {
		why = g.enter(s, x, stream, !drives || len(r.drivers) > 1)
	}
	why = r.offer(g, k, x, why)
	if why != nil {
		return why
	}
	if drives {
		why = r.mapOffers(g, k, x)
	}
	r.negotiate(k)
	if len(r.drivers) > 1 { // what one has reduced in place could not be undone
		_, why = r.vote(why, 0, 0)
		if why != nil {
			return why
		}
	}
	if drives && why == nil && r.ok() {
		r.fail(g.await(x, stream, x.ready[:r.c.rank]...))
		r.fail(g.await(x, stream, x.ready[r.c.rank+1:]...))
		for tasks := r.tasks(k); len(tasks) > 0 && r.ok(); tasks = tasks[1:] {
			r.fail(g.Launch(stream, &s.gate, &tasks[0]))
		}
	}
	launches, why := r.vote(why, int(s.gate.Launched), 0)
	if why != nil {
		return why
	}
	for i, d := range x.drivers {
		x.drivers[i].last = uint32(launches[d.rank][1])
	}
	r.fail(g.leave(s, x, goesOn))
	return nil
}

// offer is a step in which each rank shows
//
//	whether it takes part, its ticket, and then for send and for recv: whether it is
//	a list, and each buffer's address, length, and key for each driver; and then a factor's
func (r *runner) offer(g *gpu, k *call, x *errand, why error) error {
	box := r.all.outbox()[:0:r.all.capacity]
	out := wire.Writer(box).Bool(true).Uint64(uint64(g.collectives.ready.value))
	add := func(b ucm.Buffer) {
		out = out.Uint64(uint64(b.Pointer())).Int(b.Len())
		for i := 0; i < len(x.drivers) && why == nil; i++ {
			out, why = x.lend(out, b, x.drivers[i].member)
		}
	}
	for _, side := range [...]*blocks{&k.send, &k.recv} {
		out = out.Bool(side.list != nil)
		for b := range side.all {
			add(b)
		}
	}
	if r.c.plan.offersFactors(k) {
		add(k.factorBuffer)
	}
	if why == nil && len(out) > cap(box) {
		why = errors.New("the buffers' keys do not fit in a note")
	}
	if why != nil {
		out = wire.Writer(box).Bool(false)
	}
	r.show(r.all, len(out))
	g.tidy() // most of the work, while the others may be late
	if !r.look(r.all) {
		return r.err
	}
	g.tidy()
	for rank := range x.peers {
		in := wire.NewReader(r.all.payload(rank))
		if !in.Bool() && why == nil {
			why = declinedBy(rank)
		}
		x.ready = append(x.ready, g.desks[rank].line(0).readyFlag(uint32(in.Uint64())))
	}
	return why
}

// mapOffers reads the notes of the latest step, and sets the parties.
func (r *runner) mapOffers(g *gpu, k *call, x *errand) (err error) {
	size, t := r.c.Size(), k.traits()
	parties := slices.Grow(r.gpuWork.parties[:0], size)[:size]
	r.gpuWork.parties = parties
	for rank, m := range x.peers {
		if rank == r.c.rank {
			parties[rank] = party{k.send, k.recv, k.factorBuffer}
			continue
		}
		in := wire.NewReader(r.all.payload(rank))
		in.Bool()
		in.Uint64()
		next := func() (b ucm.Buffer) {
			addr, n := uintptr(in.Uint64()), in.Int()
			for _, d := range x.drivers {
				if key := in.Bytes(); d.rank == r.c.rank && err == nil {
					b, err = g.borrow(x, m, addr, n, key)
				}
			}
			return b
		}
		side := func(split bool) (b blocks) {
			if in.Bool() {
				for range size {
					b.list = append(b.list, next())
				}
			} else if b.whole = next(); split {
				b.size = b.whole.Len() / size
			}
			return b
		}
		parties[rank] = (party{send: side(t.deals), recv: side(t.collects)})
		if r.c.plan.offersFactors(k) {
			parties[rank].factor = next()
		}
		err = errors.Join(err, in.Err())
	}
	return err
}

// mapWindow has the drivers map a window of GPU memory, and keep the mappings until it ends.
func (r *runner) mapWindow(w *Window) {
	k, x := newCall(allReduce, w.buffer, none), &errand{peers: r.c.members}
	g, why := r.c.gpuFor(r.ctx, k)
	why = r.seat(g, why)
	if r.drivers != nil {
		x.drivers = r.appendDrivers(nil, g)
		why = r.offer(g, k, x, why)
		if why == nil && r.driverOf[r.c.rank] == r.c.rank {
			why = r.mapOffers(g, k, x)
		}
	}
	w.leases = x.leases
	if why != nil && r.ok() {
		r.c.warnOnce("calls on a window of GPU memory are staged through the host", why)
	}
	r.agree() // no rank may free the memory while a driver maps it
}

func (r *runner) appendDrivers(drivers []driver, g *gpu) []driver {
	for _, rank := range r.drivers {
		drivers = append(drivers, driver{member: r.c.members[rank], line: g.desks[rank].line(0)})
	}
	return drivers
}
