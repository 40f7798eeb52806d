package ucp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/topo"
	"github.com/weft/weft/uct"
)

// Explain is Endpoint.Explain for a peer like this worker at the given distance,
// with which every transport in reach connects.
func (w *Worker) Explain(d uct.Distance, send, recv ucm.Class, opts ...CallOption) ([]Choice, error) {
	return w.explainAt(d, send, recv, nil, opts)
}

// Placement puts a sender and a receiver on a machine. Across a network, each has
// such a machine.
type Placement struct {
	Topology         *topo.Topology
	SendGPU, RecvGPU *topo.GPU // of that topology; nil for a side that uses none
}

// ExplainOn is Explain for workers with this one's settings on another machine.
func (w *Worker) ExplainOn(p Placement, d uct.Distance, send, recv ucm.Class, opts ...CallOption) ([]Choice, error) {
	if p.Topology == nil {
		return nil, &OpError{Op: "explain", Err: errors.New("the placement has no topology")}
	}
	there := &Worker{settings: w.settings, profile: w.profile}
	for _, t := range w.all {
		there.all = append(there.all, t.predictBoth(p))
	}
	there.rankTransports()
	var apart *gpuLink
	if p.SendGPU != nil && p.RecvGPU != nil && p.SendGPU != p.RecvGPU && d <= uct.SameHost {
		apart = linkOf(p.Topology.PeerCopy(p.SendGPU, p.RecvGPU))
	}
	return there.explainAt(d, send, recv, apart, opts)
}

// predictBoth returns t as far as both sides have it.
func (t *transport) predictBoth(p Placement) *transport {
	there := &transport{TransportInfo: t.TransportInfo}
	entry, _ := uct.Lookup(t.Name)
	if entry.Predict == nil || errors.Is(t.Err, errLeftOut) {
		return there
	}
	sender, sendErr := entry.Predict(uct.Site{Topology: p.Topology, GPU: cmp.Or(p.SendGPU, p.RecvGPU)})
	receiver, recvErr := entry.Predict(uct.Site{Topology: p.Topology, GPU: cmp.Or(p.RecvGPU, p.SendGPU)})
	there.Attrs, there.Err = (uct.Attrs{}), cmp.Or(sendErr, recvErr)
	if there.Err == nil {
		there.Attrs = sender
		there.Attrs.Memory = slices.DeleteFunc(slices.Clone(sender.Memory), func(c ucm.Class) bool { return !receiver.Accepts(c) })
	}
	return there
}

func (w *Worker) explainAt(d uct.Distance, send, recv ucm.Class, apart *gpuLink, opts []CallOption) ([]Choice, error) {
	p := path{local: w, distance: d, peerBytes: w.settings.UnmatchedBytes}
	if d > uct.SameHost {
		p.noDirect = errUntrusted
	}
	for _, t := range w.all {
		if err := p.ruleOut(t, p.noDirect == nil); err != nil {
			p.missing = append(p.missing, missingLane{t, err})
		} else {
			p.addLane(t, nil)
		}
	}
	if p.messageLane == nil {
		return nil, &OpError{Op: "explain", Err: fmt.Errorf("%w: no transport carries messages at distance %q", ErrUnsupported, d)}
	}
	return p.explain(send, recv, apart, opts)
}
