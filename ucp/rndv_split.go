package ucp

import (
	"errors"

	"github.com/weft/weft/uct"
)

// rndvSplit has both sides copy at once. It takes one copy, on two cores.
//
//	sender                      receiver
//	RTS                 ---->
//	                    <----   RTR
//	puts from the back          gets from the front
//	ATP                 ---->
//	                    <----   ATS, as soon as every chunk is copied
//
// The claim on the receive buffer (see package claim) records which chunks each side has taken. The
// two sides take chunks until none is left. If the sender is busy or its process is stopped, the
// receiver copies every chunk, and does not wait for the ATP.
type rndvSplit struct{ zcopyProtocol }

func (rndvSplit) name() string { return "rndv_split" }

func (rndvSplit) estimate(p *path, t transfer) ([]plan, error) {
	if p.distance == uct.SameWorker {
		return nil, errors.New("one worker copies on one core")
	}
	gets, err := rndvGet{}.estimate(p, t)
	if err != nil {
		return nil, err
	}
	puts, err := rndvPut{}.estimate(p, t)
	if plans := splitPlans(gets, puts); plans != nil || err != nil {
		return plans, err
	}
	return nil, errors.New("a NIC copies no faster for being asked from both sides")
}

// splitPlans returns a plan for each pair of a get and a put that can run at the same time. It
// leaves out guarded lanes, such as RDMA, because there the NIC is the bottleneck and not the CPU.
func splitPlans(gets, puts []plan) (plans []plan) {
	for _, get := range gets {
		for _, put := range puts {
			if get.getLane.guarded() || put.putLane.guarded() {
				continue
			}
			both := cost{
				fixed:   max(get.cost.fixed, put.cost.fixed),
				perByte: 1 / (1/get.cost.perByte + 1/put.cost.perByte),
			}
			plans = append(plans, plan{cost: both, limit: noLimit, getLane: get.getLane, putLane: put.putLane})
		}
	}
	return plans
}
