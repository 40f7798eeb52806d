package ucp

import (
	"cmp"
	"slices"

	"github.com/weft/weft/uct"
)

// rndvMapped maps one side's buffer into the other's process, where it is copied
// like local memory, by the CPU or by a device. One copy. If both buffers are host
// memory that can be mapped, both sides may copy at once, as in rndvSplit.
type rndvMapped struct{ zcopyProtocol }

func (rndvMapped) name() string { return "rndv_mapped" }

func (rndvMapped) estimate(p *path, t transfer) ([]plan, error) {
	copier, err := p.mappingCopier(t)
	if err := cmp.Or(p.noZcopy, err, t.peerGPU.noPeerAccess()); err != nil {
		return nil, err
	}
	var gets, puts []plan
	for l := range p.reaching(uct.Map, t.send) {
		gets = append(gets, p.getPlan(l, mappedCopy(l, copier, t).plus(p.oneCopiesCost(t, true))))
	}
	if p.noPut == nil && p.distance != uct.SameWorker {
		for l := range p.reaching(uct.Map, t.recv) {
			puts = append(puts, p.putPlan(l, mappedCopy(l, copier, t).plus(p.oneCopiesCost(t, false))))
		}
	}
	plans := slices.Concat(gets, puts)
	switch {
	case len(plans) == 0:
		return nil, p.whyNotReaching(uct.Map, t.send)
	case t.onHost(): // two processes that use one device would take turns
		plans = append(plans, splitPlans(gets, puts)...)
	}
	return plans, nil
}

// mappedCopy is the price of copying through l's mapping.
func mappedCopy(l *lane, copier *transport, t transfer) cost {
	c := costOf(l.attrs.Access)
	switch {
	case copier == nil:
		return c
	case t.betweenGPUs() && t.peerGPU != nil:
		c.perByte = max(c.perByte, t.peerGPU.perByte)
	case t.send.Shared || t.recv.Shared:
		return copier.pinnedCost()
	case !t.betweenGPUs():
		return costOf(copier.Attrs.Access)
	}
	return cost{max(c.fixed, costOf(copier.Attrs.Access).fixed), c.perByte}
}
