package ucp

import (
	"errors"

	"github.com/weft/weft/uct"
)

// rndvSplit has both sides copy at once: the receiver reads chunks from the front
// and the sender writes chunks from the back, until they meet. One copy, on two
// cores. If the sender is busy or frozen, the receiver does it all.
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

// together returns the plans in which one of pulls runs beside one of pushes.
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
