package coll

import "github.com/weft/weft/ucm"

// One-shot: each rank shows its input in an exchange, a note at a time, and takes from
// the others' what it needs. A reduction reads all inputs in one pass. The first step
// is the agreement, so a small call costs nothing more. It serves every collective.
//
// Steps: ⌈n / note⌉, with N·n in the place of n if the input has a block for each rank.
// Bytes: a rank writes its input once, and reads N-1 blocks.
var oneShot = algorithm{
	name: "one-shot", agrees: true, ordered: true,
	run: func(r *runner, k *call) { r.oneShot(r.all, k) },
	price: func(p *plan, w work) cost {
		stride := strideOf(p.noteCapacity(), w.ranks, w.deals)
		if stride == 0 {
			return never
		}
		steps, shown := max(ceilDiv(w.block, stride), 1), w.whole
		if !w.fromRoot {
			shown *= w.ranks
		}
		if !p.oneBoard() { // every rank gets every note
			return onNetwork.price((steps-1)*w.depth(), shown)
		}
		written, read := w.whole, (w.ranks-1)*w.block
		switch {
		case w.fromRoot: // the others read meanwhile
			read = 0
		case w.toRoot && p.crowded: // what counts is the work of all, and the least is this
			written, read = w.block, 0
		case w.toRoot:
			written = 0
		case w.reduces && !w.deals && p.revision >= alignedRevision: // its own input a second time, from a nearer cache
			read += w.block / 8
		}
		return p.boardLink().price(steps-1, written+read)
	},
}

// strideOf returns the bytes of each block that one note has room for.
func strideOf(capacity, members int, deals bool) int {
	if deals {
		capacity /= members
	}
	if capacity >= cacheLine {
		return capacity &^ (cacheLine - 1)
	}
	return capacity &^ (widestElement - 1)
}

// oneShot makes a call among the members of x, by whose numbers k goes.
func (r *runner) oneShot(x *exchange, k *call) {
	t, stride := k.traits(), k.longest
	if stride*x.size() > x.capacity {
		stride = min(stride, strideOf(x.capacity, x.size(), t.deals))
	}
	cell := x.margin(k) // where this rank's part of a note is
	if t.deals {
		cell += x.me * stride
	}
	for off := 0; ; off += stride {
		r.show(x, r.fillNote(x, k, off, stride))
		if k.hasInput(x.me) && k.hasOutput(x.me) && !t.reduces {
			r.copy(piece(k.recv.at(x.me), off, stride), piece(k.send.at(x.me), off, stride))
		}
		switch {
		case !r.look(x):
			return
		case !k.hasOutput(x.me):
		case t.reduces:
			out := piece(k.recv.whole, off, stride)
			r.reduceNotes(x, k, cell, piece(k.send.at(x.me), off, stride), out, nil)
		case t.fromRoot && x.me != k.root:
			r.store(piece(k.recv.whole, off, stride), x.payload(k.root)[cell:])
		case !t.fromRoot:
			for i := 1; i < x.size(); i++ {
				from := x.wrap(x.me + i)
				r.store(piece(k.recv.at(from), off, stride), x.payload(from)[cell:])
			}
		}
		if off+stride >= k.longest {
			return
		}
		r.checkLife()
	}
}

// fillNote puts in the outbox what the others need of this rank's input, and returns
// how much of it is in use.
func (r *runner) fillNote(x *exchange, k *call, off, stride int) (used int) {
	t, box := k.traits(), x.outbox()[x.margin(k):]
	switch {
	case !k.hasInput(x.me) || t.toRoot && x.me == k.root || x.size() == 1:
		return 0
	case !t.deals:
		return r.load(box, piece(k.send.whole, off, stride))
	}
	for to := range x.size() {
		if to != x.me {
			used = to*stride + r.load(box[to*stride:], piece(k.send.at(to), off, stride))
		}
	}
	return used
}

// reduceNotes reduces this rank's own input with the cell at one offset of each other
// note. The result goes to out, and to the mirrors.
func (r *runner) reduceNotes(x *exchange, k *call, cell int, own, out ucm.Buffer, mirrors [][]byte) {
	inputs, job := r.inputs[:x.size()], k.job()
	for member := range inputs {
		inputs[member] = x.payload(member)[cell:][:own.Len()]
	}
	inputs[x.me] = r.source(own)
	if out.Len() == 0 && len(mirrors) == 1 { // this rank is no root
		r.reduce(mirrors[0], inputs, job)
		return
	}
	result := r.sink(out)
	job.Mirrors = mirrors
	r.reduce(result, inputs, job)
	r.store(out, result)
}

// isSmall reports whether a call needs no negotiation and no choice, and has buffers
// that oneStep can take. Other ranks may find otherwise, and take the same step by oneShot.
func (r *runner) isSmall(k *call) bool {
	return k.manner&negotiated == 0 && !k.streamed && r.c.plan.isTiny(k) && k.send.plain() && k.recv.plain()
}

// oneStep is oneShot for a small call, which would spend most of its time in cutting
// buffers into pieces. It leaves this rank's note alone once the peers have taken its
// cache line.
func (r *runner) oneStep(k *call) {
	x, t, n := r.all, k.traits(), k.longest
	send, recv, cell := k.send.whole.Bytes(), k.recv.whole.Bytes(), 0
	if t.deals {
		cell = x.me * n
	}
	r.show(x, copy(x.outbox(), send))
	if !r.look(x) || len(recv) == 0 {
		return
	}
	block := func(member int) []byte {
		if member == x.me {
			return send[cell:][:n]
		}
		return x.payload(member)[cell:][:n]
	}
	switch {
	case t.reduces:
		for member := range r.inputs {
			r.inputs[member] = block(member)
		}
		r.reduce(recv, r.inputs, k.job())
	case t.fromRoot && (t.deals || x.me != k.root):
		copy(recv, block(k.root))
	case !t.fromRoot:
		for member := range x.size() {
			copy(recv[member*n:], block(member))
		}
	}
}
