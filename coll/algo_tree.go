package coll

import (
	"math/bits"

	"github.com/weft/weft/ucm"
)

// Tree: segments go up or down a binomial tree, whose edges for any root are among the
// connections of a relayed exchange. It serves the reductions, Broadcast, Gather and
// Scatter.
//
// Steps: ⌈log N⌉ each way.
// Bytes at the root: n·⌈log N⌉ each way, or n(N-1) in Gather and Scatter.
var tree = algorithm{
	name: "tree",
	run: func(r *runner, k *call) {
		switch k.kind {
		case broadcast:
			r.sendDown(r.everyone, k.root, k.recv.whole)
		case gather, scatter:
			r.relayBlocks(k)
		default:
			r.inRounds(k, (*round).byTree)
		}
	},
	price: func(p *plan, w work) cost {
		l, depth := p.messageLink(), w.depth()
		switch {
		case w.kind == broadcast:
			return l.price(depth, depth*w.block)
		case w.kind == gather || w.kind == scatter:
			return l.price(depth+w.ranks/4, (w.ranks-1)*w.block)
		case w.kind == reduceToRoot:
			return l.price(p.rounds(w)*depth, depth*w.partial)
		case w.reduces:
			return l.price(p.rounds(w)*2*depth, depth*(w.partial+w.whole))
		}
		return never
	},
}

// node is a member's place in a binomial tree. Those below it are the span-1 members
// that follow it, and its children are the ones at distances that are powers of two.
type node struct {
	parent int // -1 for the root
	span   int
}

func (t team) node(root int) node {
	place := t.wrap(t.me - root)
	if place == 0 {
		return node{-1, t.size()}
	}
	distance := place & -place
	return node{t.wrap(t.me - distance), min(distance, t.size()-place)}
}

// towards returns the distance to the child above the member at a distance.
func towards(distance int) int { return 1 << bits.Len(uint(distance)) >> 1 }

func (r *runner) sendDown(t team, root int, b ucm.Buffer) {
	n := t.node(root)
	for off := 0; off < b.Len() && r.ok(); off += r.c.plan.Segment {
		segment := piece(b, off, r.c.plan.Segment)
		if n.parent >= 0 {
			r.recv(t.at(n.parent), segment)
		}
		for child := towards(n.span - 1); child > 0; child /= 2 {
			r.send(t.at(t.me+child), segment)
		}
		r.awaitBut(&r.sends, inFlight)
	}
}

func (d *round) byTree() {
	root := max(d.root, 0)
	n := d.node(root)
	for from := 0; from < d.count && d.ok(); from += d.segment() {
		to := min(from+d.segment(), d.count)
		for child := 1; child < n.span; child *= 2 {
			d.fold(d.me+child, from, to)
		}
		if n.parent >= 0 {
			d.send(d.at(n.parent), d.sumsOf(from, to))
		} else {
			d.finish(from, to)
		}
	}
	d.flush()
	if d.root < 0 {
		d.sendDown(d.team, root, d.resultOf(0, d.count))
	}
}

// relayBlocks moves each rank's block between it and the root, a segment at a time.
func (r *runner) relayBlocks(k *call) {
	t, size := r.everyone, r.c.plan.Segment
	n, own, atRoot := t.node(k.root), k.send.whole, &k.recv
	if k.kind == scatter {
		own, atRoot = k.recv.whole, &k.send
	}
	if n.parent < 0 {
		r.copyBlock(k.recv.at(t.me), k.send.at(t.me))
	}
	for distance := range n.span {
		owner := t.at(t.me + distance)
		for off := 0; off < k.length(owner) && r.ok(); off += size {
			var segment ucm.Buffer
			from, to := t.at(t.me+towards(distance)), n.parent
			switch {
			case n.parent < 0:
				segment, to = piece(atRoot.at(owner), off, size), t.me
			case distance == 0:
				segment = piece(own, off, size)
			default:
				r.flush() // the last segment has left
				segment = ucm.Bytes(r.incoming.take(min(size, k.length(owner)-off)))
			}
			if k.kind == scatter {
				from, to = to, from
			}
			if from != t.me {
				r.recv(from, segment)
			}
			if to != t.me {
				r.send(to, segment)
				r.awaitBut(&r.sends, inFlight)
			}
		}
	}
}
