package coll

import (
	"context"
	"errors"
	"slices"

	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/ucm"
)

// runner carries out one collective at a time. Its first error sticks: after it, no
// method moves or computes anything, so algorithms only need to leave their loops.
type runner struct {
	c   *Comm
	ctx context.Context
	err error

	call      call
	header    header // of the call, and so of each of its steps
	algorithm string
	detail    error // adds to the diagnosis of err

	everyone, host, leaders team
	machine                 team
	all                     *exchange // among everyone
	local                   *exchange // on this host's board; nil without one
	shared                  *sharing  // the board's memory
	witnessMemory           []byte    // mapped only if there is no board
	windows                 windows
	drivers, driverOf       []int // the ranks that launch kernels, and each rank's; nil until GPUs have taken a call
	barred                  error // why this rank's GPU must leave another rank's alone
	impatience              int   // of awaitArrivals

	transfers
	scratch
	inputs  [][]byte // of a kernel
	mirrors [][]byte // likewise, and always on a board
	told    [][4]int // by tellAll
	gpuWork gpuWork
}

// team is some ranks of the Comm, numbered among themselves.
type team struct {
	ranks []int
	me    int // -1 if this rank is not one of them
}

func newTeam(ranks []int, rank int) team { return team{ranks, slices.Index(ranks, rank)} }

func (t team) size() int { return len(t.ranks) }

// at returns the rank of the i'th member, counting round and round.
func (t team) at(i int) int { return t.ranks[t.wrap(i)] }

// wrap does not divide, which would take longer than the turn or two that i is off.
func (t team) wrap(i int) int {
	for i < 0 {
		i += len(t.ranks)
	}
	for i >= len(t.ranks) {
		i -= len(t.ranks)
	}
	return i
}

func (r *runner) init(c *Comm) {
	var everyone []int
	for rank := range c.Size() {
		everyone = append(everyone, rank)
	}
	r.c, r.everyone = c, newTeam(everyone, c.rank)
	r.setHostTeams()
	r.all = newRelayExchange(r.everyone, c.plan.Inline)
	r.inputs, r.told = make([][]byte, c.Size()), make([][4]int, c.Size())
}

// release gives back the memory that this rank shares with others.
func (r *runner) release() error {
	return errors.Join(r.windows.release(), r.shared.close(), shmem.Unmap(r.witnessMemory))
}

func (r *runner) ok() bool { return r.err == nil }

func (r *runner) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// prepare completes the call's signature, or says what is wrong with its arguments.
func (r *runner) prepare(ctx context.Context, k *call) error {
	r.ctx, r.algorithm = ctx, ""
	if r.c.origin.Reproducible {
		k.manner |= reproducible
	}
	if !k.traits().reduces {
		k.manner &^= reproducible
	}
	if err := k.check(r.c.rank, r.c.Size()); err != nil {
		return err
	}
	if r.windows.hold(k) {
		k.manner |= windowed
	}
	return nil
}

func (r *runner) run(k *call) error {
	r.header.encode(&k.signature)
	r.algorithm = oneShot.name
	r.checkLife()
	switch {
	case !r.ok():
	case k.body != nil:
		r.awaitTurn(k)
		if k.kind != joining { // Join has yet to connect, and agrees at its end
			r.agree()
		}
		if r.ok() {
			k.body(r)
		}
	case r.isSmall(k):
		r.oneStep(k)
	case r.onGPU(k):
	default:
		r.awaitTurn(k)
		r.call = *k // algorithms are called through a table, which would move k to the heap
		switch {
		case r.negotiate(&r.call):
		case k.has(piecewise):
			r.algorithm = r.inPieces(&r.call)
		default:
			r.algorithm = r.perform(&r.call)
		}
		r.call = call{} // do not keep the caller's memory alive
	}
	if r.err != nil && errors.Is(r.err, errMixed) {
		some, _ := r.all.manners()
		r.err, k.manner = nil, k.manner|some&piecewise
		return r.run(k)
	}
	return r.err
}

// negotiate makes the steps that settle what a signature has no room for. It reports
// whether that has ended the call.
func (r *runner) negotiate(k *call) bool {
	if k.has(varying) {
		r.agreeOnLengths(k)
	}
	if k.has(premultiplied) {
		r.agreeOnScales(k)
	}
	return k.has(windowed) && r.inWindows(k) || !r.ok()
}

// perform moves a call's data, and returns the name of the algorithm.
func (r *runner) perform(k *call) string {
	a := r.c.plan.choose(k)
	if a.agrees {
		a.run(r, k)
	} else if r.agree(); r.ok() {
		a.run(r, k)
		r.flush()
	}
	return a.name
}

// awaitTurn waits for the call's stream, unless each round will.
func (r *runner) awaitTurn(k *call) {
	switch {
	case !k.streamed:
	case k.ride() != nil:
		k.manner |= piecewise
		r.header.encode(&k.signature)
	default:
		k.takeTurn()
		r.fail(k.turn.await(r.c.origin.spin, func() bool { r.checkLife(); return r.ok() }))
	}
}

// checkLife is for a call that does not have to wait, and so would not notice that
// it should stop.
func (r *runner) checkLife() {
	if r.c.doomed.Load() || r.ctx.Err() != nil {
		r.fail(&transferError{err: errInterrupted})
	}
}

// reduce is reduce.Reduce.
func (r *runner) reduce(dst []byte, inputs [][]byte, job reduce.Job) {
	if r.ok() && len(dst) > 0 {
		reduce.Reduce(dst, inputs, job)
	}
	clear(inputs)
}

// gatherBytes returns every rank's bytes, of which there may be any number. They may be secrets.
func (r *runner) gatherBytes(own []byte) [][]byte {
	k := newCall(allGather, ucm.Bytes(own), none)
	var all [][]byte
	for _, words := range r.tellAll(len(own)) {
		n := min(max(words[0], 0), maxClaim)
		all = append(all, make([]byte, n))
		k.recv.list = append(k.recv.list, ucm.Bytes(all[len(all)-1]))
		k.lengths, k.longest = append(k.lengths, n), max(k.longest, n)
	}
	if r.ok() {
		r.all.secret = true
		r.oneShot(r.all, k)
		r.all.secret = false
	}
	if !r.ok() {
		return nil
	}
	return all
}
