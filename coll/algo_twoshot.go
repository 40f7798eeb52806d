package coll

import "github.com/weft/weft/ucm"

// Two-shot: a reduce-scatter and an all-gather on one board, in rounds. A note has a
// cell for each rank. Its writer puts in the others' cells its input for their shares
// of a round, and in its own the result for its share of the round before. No partial
// result travels. It serves AllReduce and Reduce.
//
// Where it returns results, a rank writes them over the others' inputs instead. A cell's
// cache lines then cross between two cores twice a round, and not up to four times. Its
// owner has taken the results a step later, before it writes that note again.
//
// Steps: ⌈n / note⌉ + 1, of which the first is the agreement.
// Bytes: a rank writes n, and reads 2n(N-1)/N.
var twoShot = algorithm{
	name: "two-shot", agrees: true, ordered: true, run: (*runner).twoShot,
	price: func(p *plan, w work) cost {
		if !p.oneBoard() || !w.reduces || w.deals || strideOf(p.Note, w.ranks, true) == 0 {
			return never
		}
		written := w.block
		if p.returnsResults(w.kind, w.block) { // into its own cache
			written /= 2
		}
		return p.boardLink().price(max(ceilDiv(w.block, p.Note), 1), written+2*w.block*(w.ranks-1)/w.ranks)
	},
}

// returnsResults is false for short shares and on a crowded host, where the writes cost more
// than the crossings.
func (p *plan) returnsResults(kind collective, block int) bool {
	const shortestShare = 4 << 10
	return kind == allReduce && block >= p.ranks*shortestShare && p.revision >= returningRevision && !p.crowded
}

func (r *runner) twoShot(k *call) {
	x := r.all
	size, me := x.size(), x.me
	even := (ceilDiv(k.longest, size) + cacheLine) &^ (cacheLine - 1)
	cell := min(strideOf(x.capacity, size, true), even)
	share := func(b ucm.Buffer, round, rank int) ucm.Buffer { return piece(b, (round*size+rank)*cell, cell) }

	cellOf := func(rank int) int { return x.margin(k) + rank*cell }
	rounds, returns := ceilDiv(k.longest, size*cell), r.c.plan.returnsResults(k.kind, k.longest)
	for round := 0; round <= rounds; round++ {
		for i := 1; i < size; i++ {
			to := x.wrap(me + i)
			r.load(x.outbox()[cellOf(to):], share(k.send.whole, round, to))
		}
		r.show(x, size*cell)
		if !r.look(x) {
			return
		}
		own := share(k.send.whole, round, me)
		r.mirrors = r.mirrors[:0]
		if returns {
			for i := 1; i < size; i++ {
				r.mirrors = append(r.mirrors, x.payload(x.wrap(me + i))[cellOf(me):][:own.Len()])
			}
		} else {
			r.mirrors = append(r.mirrors, x.outbox()[cellOf(me):][:own.Len()])
		}
		r.reduceNotes(x, k, cellOf(me), own, share(k.recv.whole, round, me), r.mirrors)
		for i := 1; i < size && round > 0; i++ {
			from := x.wrap(me + i)
			if result := share(k.recv.whole, round-1, from); returns {
				r.take(result, x.outbox()[cellOf(from):])
			} else {
				r.store(result, x.payload(from)[cellOf(from):])
			}
		}
		if round < rounds {
			r.checkLife()
		}
	}
}
