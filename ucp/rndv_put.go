package ucp

import "github.com/weft/weft/uct"

// rndvPut has the sender write the receiver's buffer. One copy. Four trips: the
// offer, the order to push, its answer and the receipt.
type rndvPut struct{ zcopyProtocol }

func (rndvPut) name() string { return "rndv_put" }

func (rndvPut) estimate(p *path, t transfer) (plans []plan, err error) {
	options, err := p.zcopyOptions(uct.Put, t.send, t.recv, p.noPut)
	for _, a := range options {
		plans = append(plans, p.putPlan(a.lane, a.cost.plus(registrationCost(a.lane, t.recv))))
	}
	return plans, err
}

// putPlan is the plan in which the sender copies at the given price.
func (p *path) putPlan(l *lane, copying cost) plan {
	return plan{cost: copying.plus(p.frames(4)), limit: noLimit, putLane: l}
}
