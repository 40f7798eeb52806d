package ucp

import "github.com/weft/weft/uct"

// rndvGet has the receiver read the sender's buffer. It takes one copy, in which the sender has no
// part.
//
//	sender            receiver
//	RTS       ---->   gets each chunk with the key from the RTS
//	          <----   ATS
type rndvGet struct{ zcopyProtocol }

func (rndvGet) name() string { return "rndv_get" }

func (rndvGet) estimate(p *path, t transfer) (plans []plan, err error) {
	options, err := p.zcopyOptions(uct.Get, t.recv, t.send, nil)
	for _, option := range options {
		plans = append(plans, p.getPlan(option.lane, option.cost.plus(registrationCost(option.lane, t.send))))
	}
	return plans, err
}

// getPlan returns the plan in which the receiver copies through l, at the given cost.
func (p *path) getPlan(l *lane, copying cost) plan {
	return plan{cost: copying.plus(p.frames(2)), limit: noLimit, getLane: l}
}
