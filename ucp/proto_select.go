package ucp

import (
	"errors"
	"math"
	"slices"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// The sender picks an eager protocol or a rendezvous, as if the receiver's memory
// were like its own. The receiver of an offer then picks among the rendezvous
// protocols, and the initiator of a put or get among those of remote access. Each
// takes the plan that is cheapest at the message's size.

// tables caches selection for a path, filled on first use.
type tables struct {
	// thresholds is indexed by sync, by layout, and by memory type with 0 for shared memory.
	thresholds           [2][2][memtype.ROCmManaged + 1][]threshold
	candidatesByTransfer map[transfer]*candidates
	latest               *candidates // of those, since hashing a transfer is slow
	routes               map[packedRoute]Route
	links                map[[2]gpuName]*gpuLink
}

// threshold is the sender's plan for sizes up to upTo. A rendezvous has no plan yet.
type threshold struct {
	upTo int
	plan *plan
}

// candidates is every plan for a transfer, and why the other protocols have none.
type candidates struct {
	of       transfer
	plans    []plan
	rejected [protocolEnd]error
	tuning   tuning
}

var errProtocolLeftOut = errors.New("left out by " + settings.Protocols)

func (p *path) candidatesFor(t transfer) *candidates {
	if p.latest == nil || p.latest.of != t {
		p.latest = p.candidatesByTransfer[t]
		if p.latest == nil {
			p.latest = p.addCandidates(t)
		}
	}
	return p.latest
}

func (p *path) addCandidates(t transfer) *candidates {
	m := &candidates{of: t, tuning: p.tuningFor(t)}
	first, last := t.family()
	for id := first; id <= last; id++ {
		allowed := p.local.allowsProtocol(id, first, last)
		plans, err := protocols[id].estimate(p, t)
		switch {
		case !allowed && id == last:
			// It applies to everything, so it stays as the last resort.
			plans[0].cost, m.rejected[id] = cost{fixed: math.MaxFloat64}, errProtocolLeftOut
		case !allowed:
			plans, m.rejected[id] = nil, errProtocolLeftOut
		case err != nil:
			plans, m.rejected[id] = nil, err
		}
		for _, plan := range plans {
			plan.protocol = id
			plan.eager, _ = protocols[id].(eagerProtocol)
			m.plans = append(m.plans, plan)
		}
	}
	if p.candidatesByTransfer == nil {
		p.candidatesByTransfer = map[transfer]*candidates{}
	}
	p.candidatesByTransfer[t] = m
	return m
}

// allowsProtocol applies WEFT_PROTOCOLS. A list that names none of a family, from
// first to last, does not speak of it.
func (w *Worker) allowsProtocol(id, first, last protocolID) bool {
	filter := w.settings.Protocols
	for other := first; other <= last; other++ {
		if filter.Allows(other.String()) {
			return filter.Allows(id.String())
		}
	}
	return !filter.Excludes(id.String())
}

// cheapest returns the best plan for size among those that usable accepts.
func (m *candidates) cheapest(size int, usable func(*plan) bool) *plan {
	if best := m.measuredBest(size, usable); best != nil {
		return best
	}
	return m.cheapestBatch(size, 1, usable)
}

// cheapestBatch goes by price alone. An access may have several extents.
func (m *candidates) cheapestBatch(size, extents int, usable func(*plan) bool) (best *plan) {
	var lowest float64
	for i := range m.plans {
		p := &m.plans[i]
		if c := p.cost.at(size) + p.perExtent*float64(extents-1); size <= p.limit && (best == nil || c < lowest) && usable(p) {
			best, lowest = p, c
		}
	}
	return best
}

func anyPlan(*plan) bool { return true }

func isRendezvous(p *plan) bool { return p.eager == nil }

// boundaries returns sizes, ending with noLimit, between which the order of the
// plans does not change.
func (m *candidates) boundaries() []int {
	sizes := []int{noLimit}
	for _, r := range m.tuning {
		sizes = append(sizes, r.From-1)
	}
	for i, a := range m.plans {
		sizes = append(sizes, a.limit)
		for _, b := range m.plans[:i] {
			crossing := (b.cost.fixed - a.cost.fixed) / (a.cost.perByte - b.cost.perByte)
			if crossing > 0 && crossing < 1<<50 {
				at := int(math.Round(crossing)) // rounding may put either plan first at this size
				sizes = append(sizes, max(at-1, 0), at)
			}
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// senderThresholds returns the sender's choices by size.
func (p *path) senderThresholds(class ucm.Class, sync bool) []threshold {
	column := class.Type
	if class.Shared {
		column = 0
	}
	cached := &p.thresholds[boolToInt(sync)][boolToInt(class.Scattered)][column]
	if *cached == nil {
		*cached = p.candidatesFor(p.asSent(class, sync)).thresholds()
	}
	return *cached
}

// asSent is a message as its sender prices it.
func (p *path) asSent(class ucm.Class, sync bool) transfer {
	return transfer{send: class, recv: class, sync: sync, receiverCopies: !p.issuesCopies}
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (m *candidates) thresholds() (table []threshold) {
	for _, size := range m.boundaries() {
		best := m.cheapest(size, anyPlan)
		if isRendezvous(best) {
			best = nil
		}
		if n := len(table); n > 0 && table[n-1].plan == best {
			table = table[:n-1]
		}
		table = append(table, threshold{size, best})
	}
	return table
}

// lookUpSharedAbove is the size up to which it cannot pay to ask whether a buffer
// is shared memory, since a rendezvous costs more than copying it.
const lookUpSharedAbove = 2 << 10

// eagerPlan returns the plan for sending b, which with its header has size bytes,
// or nil for a rendezvous.
func (p *path) eagerPlan(b ucm.Buffer, size int, sync bool) *plan {
	class := ucm.Class{Type: b.Type(), Scattered: !b.Contiguous()}
	if size > lookUpSharedAbove {
		class = b.Class()
	}
	return planAt(p.senderThresholds(class, sync), size)
}

func planAt(table []threshold, size int) *plan {
	i := 0
	for size > table[i].upTo {
		i++
	}
	return table[i].plan
}
