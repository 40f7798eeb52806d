package host

import (
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
)

// TwoLevel uses shared memory within each host, and sends only between hosts. Each chunk is cut into
// one shard for each rail (see rails.go). The ranks of a host reduce each shard to the rank of its rail.
// Each rail runs the algorithm that is cheapest for its shard, and the ranks of a host then copy each
// other's results. It serves the reductions, AllGather and Broadcast.
//
// Steps: those of the rails' algorithm, and two in shared memory for each slot of data.
// Bytes between H hosts, in all: (H-1)·n, or twice that in AllReduce, or N times that with N blocks.
// No algorithm can send fewer. Doubling sends more in a reduction, so it serves only short ones.
var TwoLevel = Algorithm{
	Name: "two-level",
	run: func(h *Backend, k *op.Call) {
		plan, _ := chooseForRails(&h.Layout, workloadOf(&h.Layout, k))
		h.runPipeline(k, h.Layout.Hosts, plan)
	},
	cost: func(p *step.Layout, w workload) cost {
		if !p.SharedMemory || len(p.Hosts) == 1 || !w.Reduces && w.kind != op.Broadcast && w.kind != op.AllGather {
			return unsupported
		}
		_, betweenHosts := chooseForRails(p, w)
		bytes := w.input
		if w.OutputPerRank {
			bytes *= w.ranks
		}
		// Most of the copying overlaps with the network.
		return betweenHosts + shmLink(p).cost(2, min(bytes, p.Slot))
	},
}

// chooseForRails returns the cheapest algorithm for the part between hosts, and its cost.
func chooseForRails(p *step.Layout, w workload) (plan func(*schedule), lowest cost) {
	hosts := len(p.Hosts)
	rails, _ := ranksPerHost(p.Hosts)
	if w.InputPerRank || w.OutputPerRank { // a rail takes the blocks of a host as one
		w.block = w.block * w.ranks / hosts
	}
	w.block, w.partial = w.block/rails, w.partial/rails
	w.input = w.block
	if w.InputPerRank {
		w.input *= hosts
	}
	w.ranks, w.cpus, w.link = hosts, hosts, networkLink(p)
	w.carryCapacity = 0

	lowest = unsupported
	for _, candidate := range []struct {
		*Algorithm
		plan func(*schedule)
	}{{&Doubling, (*schedule).doubling}, {&Halving, (*schedule).halving}, {&Ring, (*schedule).ring}, {&Tree, (*schedule).tree}} {
		if estimate := candidate.cost(p, w); estimate < lowest {
			plan, lowest = candidate.plan, estimate
		}
	}
	return plan, lowest
}
