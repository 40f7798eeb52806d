package coll

import "github.com/weft/weft/ucm"

// Ring: data goes from each rank to the next, in segments, and a rank passes one on
// while the next arrives. It serves the reductions, AllGather and Broadcast.
//
// Steps: N-1 each for reducing and for gathering.
// Bytes sent: (N-1)/N of the whole input as partial results, and as much of the output;
// n in Broadcast.
var ring = algorithm{
	name: "ring",
	run: func(r *runner, k *call) {
		switch k.kind {
		case allGather:
			r.copyBlock(k.recv.at(r.c.rank), k.send.whole)
			r.gatherRound(r.everyone, k.longest, k.recv.at)
		case broadcast:
			r.passAlong(r.everyone, k.root, k.recv.whole)
		default:
			r.inRounds(k, (*round).byRing)
		}
	},
	price: func(p *plan, w work) cost {
		l, hops := p.messageLink(), w.ranks-1
		switch {
		case w.kind == allGather:
			return l.price(hops, hops*w.block)
		case w.kind == broadcast:
			return l.price(hops, w.block+(hops-1)*min(w.block, p.Segment))
		case w.kind == reduceScatter:
			return l.price(p.rounds(w)*hops, w.partial/w.ranks*hops)
		case w.reduces: // its pipeline hides some of the folding
			return l.price(p.rounds(w)*2*hops, (w.partial+w.whole)/w.ranks*hops*7/8)
		}
		return never
	},
}

// inFlight bounds the sends of a pipeline that have not ended.
const inFlight = 8

func (d *round) byRing() {
	next, hops := d.at(d.me+1), d.size()-1
	segments := func(member int, each func(from, to int)) {
		member = d.wrap(member)
		for from, end := d.bounds[member], d.bounds[member+1]; from < end; from += d.segment() {
			each(from, min(from+d.segment(), end))
		}
	}
	segments(d.me-1, func(from, to int) { d.send(next, d.sumsOf(from, to)) })
	for hop := 1; hop <= hops; hop++ {
		segments(d.me-1-hop, func(from, to int) {
			d.fold(d.me-1, from, to)
			if hop < hops {
				d.send(next, d.sumsOf(from, to))
			} else {
				d.finish(from, to)
			}
		})
	}
	d.flush()
	if !d.scatters {
		d.gatherRound(d.team, d.count*d.narrow, func(member int) ucm.Buffer { return d.resultOf(d.bounds[member], d.bounds[member+1]) })
	}
}

// gatherRound sends each member's block round the ring. None is above longest.
func (r *runner) gatherRound(t team, longest int, block func(member int) ucm.Buffer) {
	const lanes = 2 // segments that travel together, so that one arrives while the other leaves
	segment := r.c.plan.Segment
	for start := 0; start < longest && r.ok(); start += lanes * segment {
		for hop := range t.size() {
			for off := start; off < start+lanes*segment; off += segment {
				b := piece(block(t.wrap(t.me-hop)), off, segment)
				if hop > 0 {
					r.recv(t.at(t.me-1), b)
				}
				if hop < t.size()-1 {
					r.send(t.at(t.me+1), b)
				}
			}
		}
		r.flush()
	}
}

// passAlong broadcasts b down the ring.
func (r *runner) passAlong(t team, root int, b ucm.Buffer) {
	for off := 0; off < b.Len() && r.ok(); off += r.c.plan.Segment {
		segment := piece(b, off, r.c.plan.Segment)
		if t.me != root {
			r.recv(t.at(t.me-1), segment)
		}
		if t.wrap(t.me+1) != root {
			r.send(t.at(t.me+1), segment)
			r.awaitBut(&r.sends, inFlight)
		}
	}
}
