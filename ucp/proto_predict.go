package ucp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// Explain is Endpoint.Explain for a peer like this worker at the given distance,
// with which every transport in reach connects.
func (w *Worker) Explain(d uct.Distance, send, recv ucm.Class, opts ...CallOption) ([]Choice, error) {
	var peerGPU *gpuLink
	if d <= uct.SameHost {
		peerGPU = w.predictedLink
	}
	return w.explainAt(d, send, recv, peerGPU, opts)
}

// predict implements ucphook.Predict. It returns a model of w on another machine, which is good
// only for Explain.
func (w *Worker) predict(p ucphook.Placement) *Worker {
	model := &Worker{settings: w.settings, profile: w.profile}
	for _, t := range w.transports.all {
		model.transports.all = append(model.transports.all, t.predictBoth(p))
	}
	model.transports.rankTransports()
	if p.SendGPU != nil && p.RecvGPU != nil && p.SendGPU != p.RecvGPU {
		model.predictedLink = linkOf(p.Topology.PeerCopy(p.SendGPU, p.RecvGPU))
	}
	return model
}

// predictBoth returns the attributes that t would have in placement p, limited to what both the
// sender and the receiver support.
func (t *transport) predictBoth(p ucphook.Placement) *transport {
	predicted := &transport{TransportInfo: t.TransportInfo}
	entry, _ := uct.Lookup(t.Name)
	if entry.Predict == nil || errors.Is(t.Err, errLeftOut) {
		return predicted
	}
	sender, sendErr := entry.Predict(uct.Site{Topology: p.Topology, GPU: cmp.Or(p.SendGPU, p.RecvGPU)})
	receiver, recvErr := entry.Predict(uct.Site{Topology: p.Topology, GPU: cmp.Or(p.RecvGPU, p.SendGPU)})
	predicted.Attrs = uct.Attrs{}
	predicted.Err = cmp.Or(sendErr, recvErr)
	if predicted.Err == nil {
		predicted.Attrs = sender
		predicted.Attrs.Memory = slices.DeleteFunc(slices.Clone(sender.Memory), func(c ucm.Class) bool { return !receiver.Accepts(c) })
	}
	return predicted
}

func (w *Worker) explainAt(d uct.Distance, send, recv ucm.Class, peerGPU *gpuLink, opts []CallOption) ([]Choice, error) {
	p := path{local: w, distance: d, peerBytes: w.settings.UnmatchedBytes}
	if d > uct.SameHost {
		p.noZcopy = errUntrusted
	}
	for _, t := range w.transports.all {
		if err := p.ruleOut(t, p.noZcopy == nil); err != nil {
			p.missing = append(p.missing, missingLane{t, err})
		} else {
			p.addLane(t, nil)
		}
	}
	if p.messageLane == nil {
		return nil, &OpError{Op: "explain", Err: fmt.Errorf("%w: no transport carries messages at distance %q", ErrUnsupported, d)}
	}
	return p.explain(send, recv, peerGPU, opts)
}
