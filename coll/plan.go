package coll

import "slices"

// plan holds the facts that decide which messages a call sends. All ranks make it
// from the same cards and settings, so they cannot choose differently.
type plan struct {
	sizes
	ranks     int
	hosts     [][]int  // the ranks of each, in the order of their first
	machines  [][]int  // likewise; each has one host or more
	boards    bool     // the ranks of each host share memory
	revision  revision // of the board, if all share one
	crowded   bool     // a machine has more ranks than CPUs for them
	forced    *algorithm
	gpuDriver string
	// kernelVeto is why autoDriver means none on this host.
	kernelVeto error
}

// sizes bound a rank's extra memory. All are multiples of widestElement.
type sizes struct {
	Inline  int // the payload of a relayed note
	Note    int // the payload of a note on a board
	Segment int // one message of a pipeline
	Round   int // the partial results that a rank holds
}

const widestElement = 8

func defaultSizes(ranks int) sizes {
	return sizes{
		Inline:  max(64<<10/ranks, minPayload) &^ (widestElement - 1),
		Note:    min(max(ranks*(32<<10), 256<<10), 1<<20),
		Segment: 512 << 10,
		Round:   max(4<<20, ranks*widestElement),
	}
}

// newPlan guesses the hosts from the cards. findHosts corrects that before any algorithm runs.
func newPlan(o origin, cards []card) plan {
	p := plan{sizes: o.config.sizesFor(len(cards)), ranks: len(cards), forced: algorithmNamed(o.Algorithm), gpuDriver: o.gpuDriver}
	keys := make([]string, len(cards))
	for rank, c := range cards {
		keys[rank] = c.Host
	}
	p.place(cards, groupRanks(keys))
	return p
}

// place sets the hosts, and what follows from them.
func (p *plan) place(cards []card, hosts [][]int) {
	p.hosts = hosts
	p.machines = machinesOf(cards, hosts)
	p.crowded = slices.ContainsFunc(p.machines, func(ranks []int) bool { return oversubscribed(cards, ranks) })
}

// oneBoard reports whether all ranks share memory.
func (p *plan) oneBoard() bool { return p.boards && len(p.hosts) == 1 }
