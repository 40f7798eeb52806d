package coll

import (
	"slices"

	"github.com/weft/weft/ucm"
)

// Two-level: the ranks of each host reduce on their board to the first of them. Those
// leaders reduce among themselves, by the algorithm that is cheapest for them, and show
// the result on their boards. It serves the reductions and Broadcast, among H hosts.
//
// Steps and bytes: one-shot's in the host, twice, and that algorithm's for H ranks.
var twoLevel = algorithm{
	name: "two-level",
	run: func(r *runner, k *call) {
		if k.kind == broadcast {
			r.broadcastByHosts(k)
		} else {
			r.inRounds(k, (*round).byHosts)
		}
	},
	price: func(p *plan, w work) cost {
		if !p.boards || len(p.hosts) == 1 || !w.reduces && w.kind != broadcast {
			return never
		}
		neighbours := ceilDiv(w.ranks, len(p.hosts)) - 1
		_, across := p.amongLeaders(w)
		// Where all ranks send, those of a host share its link.
		return across/cost(neighbours+1) + p.boardLink().price(2*ceilDiv(w.partial, p.Note), neighbours*w.partial+w.whole)
	},
}

// amongLeaders returns the cheapest algorithm for the leaders' part, and its price.
func (p *plan) amongLeaders(w work) (best *algorithm, lowest cost) {
	candidates := []*algorithm{&tree, &ring}
	w.ranks = len(p.hosts)
	if w.reduces {
		w.kind, w.traits = allReduce, &traitsOf[allReduce]
		candidates = []*algorithm{&doubling, &halving, &ring}
	}
	lowest = never
	for _, a := range candidates {
		if price := a.price(p, w); price < lowest {
			best, lowest = a, price
		}
	}
	return best, lowest
}

func (d *round) byHosts() {
	sums, result := d.sumsOf(0, d.count), d.resultOf(0, d.count)
	d.onBoard(newCall(reduceToRoot, sums, sums).reducing(d.sumsType(), Op(d.k.job().Op)))
	if d.leaders.me >= 0 {
		d.shareAmong(d.leaders)
		d.scatters, d.root = false, -1
		switch best, _ := d.c.plan.amongLeaders(d.k.work(d.c.Size())); best {
		case &doubling:
			d.byDoubling()
		case &halving:
			d.byHalving()
		default:
			d.byRing()
		}
		d.flush()
	}
	d.onBoard(newCall(broadcast, result, result))
}

// onBoard makes a call among the ranks of this host, on one buffer.
func (r *runner) onBoard(k *call) {
	k.longest = k.send.whole.Len()
	if r.host.size() > 1 {
		r.oneShot(r.local, k)
	}
}

func (r *runner) broadcastByHosts(k *call) {
	p := &r.c.plan
	home := slices.IndexFunc(p.hosts, func(ranks []int) bool { return slices.Contains(ranks, k.root) })
	rootHere := slices.Index(r.host.ranks, k.root)
	best, _ := p.amongLeaders(k.work(p.ranks))
	across := func(b ucm.Buffer) {
		switch {
		case r.leaders.me < 0:
		case best == &tree:
			r.sendDown(r.leaders, home, b)
		default:
			r.passAlong(r.leaders, home, b)
		}
	}
	for off := 0; off < k.longest && r.ok(); off += p.Round {
		b := piece(k.recv.whole, off, p.Round)
		if rootHere >= 0 {
			r.onBoard(newCall(broadcast, b, b).rootedAt(rootHere))
			across(b)
		} else {
			across(b)
			r.onBoard(newCall(broadcast, b, b))
		}
	}
}
