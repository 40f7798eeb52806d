package ucp

import "github.com/weft/weft/uct"

// rndvGet has the receiver read the sender's buffer. One copy, and the sender need
// not take part. Two trips: the offer and the receipt.
type rndvGet struct{ zcopyProtocol }

func (rndvGet) name() string { return "rndv_get" }

func (rndvGet) estimate(p *path, t transfer) (plans []plan, err error) {
	options, err := p.zcopyOptions(uct.Get, t.recv, t.send, nil)
	for _, a := range options {
		plans = append(plans, p.getPlan(a.lane, a.cost.plus(registrationCost(a.lane, t.send))))
	}
	return plans, err
}

// getPlan is the plan in which the receiver copies at the given price.
func (p *path) getPlan(l *lane, copying cost) plan {
	return plan{cost: copying.plus(p.frames(2)), limit: noLimit, getLane: l}
}
