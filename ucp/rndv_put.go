package ucp

import "github.com/weft/weft/uct"

// rndvPut has the sender write the receiver's buffer. It takes one copy.
//
//	sender            receiver
//	RTS       ---->
//	          <----   RTR, with the key of the receive buffer
//	puts each chunk
//	ATP       ---->
//	          <----   ATS
type rndvPut struct{ zcopyProtocol }

func (rndvPut) name() string { return "rndv_put" }

func (rndvPut) estimate(p *path, t transfer) (plans []plan, err error) {
	options, err := p.zcopyOptions(uct.Put, t.send, t.recv, p.noPut)
	for _, option := range options {
		plans = append(plans, p.putPlan(option.lane, option.cost.plus(registrationCost(option.lane, t.recv))))
	}
	return plans, err
}

// putPlan returns the plan in which the sender copies through l, at the given cost.
func (p *path) putPlan(l *lane, copying cost) plan {
	return plan{cost: copying.plus(p.frames(4)), limit: noLimit, putLane: l}
}
