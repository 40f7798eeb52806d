package coll

import (
	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/ucm"
)

// round is a part of a reduction that goes by messages. It starts with this rank's
// input as partial results, which are float32 for the narrow floats. An algorithm folds
// the others' into them, and finishes each element once, which divides and rounds it.
// Offsets count elements.
type round struct {
	*runner
	team
	k *call

	count        int
	sums, result []byte // may be the same memory
	narrow, wide int    // the bytes in an element of result, and of sums
	// bounds says where the share of each member starts, and where the last ends.
	bounds []int
	// scatters says that a member needs only its share of the result, and root, if it
	// is not negative, that only that member needs any.
	scatters bool
	root     int
}

// inRounds makes a reduction with an algorithm for one round.
func (r *runner) inRounds(k *call, reduceRound func(*round)) {
	t, ranks := k.job().Type, r.c.Size()
	d := &round{runner: r, k: k, narrow: t.Size(), wide: t.PartialSize(), bounds: make([]int, ranks+1)}
	blocks := 1
	if k.traits().deals {
		blocks = ranks
	}
	step := max(r.c.plan.Round/blocks/d.wide, 1) * d.narrow
	for off := 0; off < k.longest && r.ok(); off += step {
		out := piece(k.recv.whole, off, step)
		d.begin(blocks, off, step, out)
		reduceRound(d)
		r.flush()
		if k.traits().deals {
			r.store(out, d.result[d.start(r.c.rank, blocks, off, step):])
		} else {
			r.store(out, d.result)
		}
	}
}

// start returns the byte of the result at which a block's piece starts.
func (d *round) start(block, blocks, off, step int) (at int) {
	for i := range min(block, blocks) {
		at += piece(d.k.send.at(i), off, step).Len()
	}
	return at
}

// begin lays the pieces of the input's blocks end to end.
func (d *round) begin(blocks, off, step int, out ucm.Buffer) {
	k := d.k
	d.team, d.scatters, d.root = d.everyone, k.traits().deals, -1
	if k.traits().toRoot {
		d.root = k.root
	}
	d.count = d.start(blocks, blocks, off, step) / d.narrow
	if d.scatters || out.Len() == 0 {
		d.result = d.output.take(d.count * d.narrow)
	} else {
		d.result = d.sink(out)
	}
	d.sums = d.result
	if d.wide != d.narrow {
		d.sums = d.partial.take(d.count * d.wide)
	}

	widen := reduce.Job{Type: k.job().Type, PartialDst: true}
	if k.scales != nil {
		widen.Scales = k.scales[d.c.rank:][:1]
	}
	for i := range blocks {
		in := piece(k.send.at(i), off, step)
		d.bounds[i+1] = d.bounds[i] + in.Len()/d.narrow
		if sums := d.sumsOf(d.bounds[i], d.bounds[i+1]); d.wide == d.narrow && k.scales == nil {
			d.copy(sums, in)
		} else {
			d.reduce(sums.Bytes(), append(d.inputs[:0], d.source(in)), widen)
		}
	}
	if !d.scatters {
		d.shareAmong(d.team)
	}
}

// shareAmong makes the round that of a team, whose members have equal shares.
func (d *round) shareAmong(t team) {
	d.team = t
	for i := range t.size() + 1 {
		d.bounds[i] = d.count * i / t.size()
	}
}

func (d *round) sumsOf(from, to int) ucm.Buffer { return ucm.Bytes(d.sums[from*d.wide : to*d.wide]) }

func (d *round) resultOf(from, to int) ucm.Buffer {
	return ucm.Bytes(d.result[from*d.narrow : to*d.narrow])
}

// segment returns the elements in a message of a pipeline.
func (d *round) segment() int { return max(d.c.plan.Segment/d.wide, 1) }

// sumsType returns the type of the partial results.
func (d *round) sumsType() DType {
	if d.wide != d.narrow {
		return Float32
	}
	return d.k.dtype
}

// fold receives a member's partial results, and combines them with this rank's, from
// which no send may be under way. All four reductions commute exactly.
func (d *round) fold(member, from, to int) {
	d.combine(from, to, d.fetch(member, from, to))
}

// fetch receives a member's partial results.
func (d *round) fetch(member, from, to int) []byte {
	theirs := d.incoming.take((to - from) * d.wide)
	d.recv(d.at(member), ucm.Bytes(theirs))
	return theirs
}

func (d *round) combine(from, to int, theirs []byte) {
	ours := d.sumsOf(from, to).Bytes()
	d.reduce(ours, append(d.inputs[:0], theirs, ours), reduce.Job{Type: reduce.Type(d.sumsType()), Op: d.k.job().Op, Canonical: true})
}

var onePartialInput = []bool{true}

// finish turns partial results, which hold every rank's input, into the result.
func (d *round) finish(from, to int) {
	if job := d.k.job(); d.wide != d.narrow || job.Divisor > 1 {
		job.Scales, job.PartialInputs = nil, onePartialInput
		d.reduce(d.resultOf(from, to).Bytes(), append(d.inputs[:0], d.sumsOf(from, to).Bytes()), job)
	}
}

// rounds returns how many a reduction takes.
func (p *plan) rounds(w work) int { return max(ceilDiv(w.partial, p.Round), 1) }
