package ucp

import (
	"bytes"
	"errors"

	"github.com/weft/weft/ucs/topo"
	"github.com/weft/weft/uct"
)

// gpuLink describes the connection between two different GPUs of one host.
type gpuLink struct {
	perByte  float64 // nanoseconds; 0 if unknown
	noAccess error   // why the GPUs have no peer access, or nil
}

// noPeerAccess returns why the GPUs cannot copy to each other's memory. l may be nil.
func (l *gpuLink) noPeerAccess() error {
	if l == nil {
		return nil
	}
	return l.noAccess
}

// gpuName is a GPU's PCI address, in the form that an RTS carries.
type gpuName [16]byte

func nameOf(gpu uct.GPU) (name gpuName) {
	copy(name[:], gpu.PCI)
	return name
}

func (n gpuName) String() string { return string(bytes.TrimRight(n[:], "\x00")) }

// linkBetween returns nil unless a and b are known to be different GPUs of this host.
func (p *path) linkBetween(a, b gpuName) *gpuLink {
	if a == b || a == (gpuName{}) || b == (gpuName{}) || p.noZcopy != nil {
		return nil
	}
	link := p.links[[2]gpuName{a, b}]
	if link == nil {
		if p.links == nil {
			p.links = map[[2]gpuName]*gpuLink{}
		}
		link = p.local.newLink(a.String(), b.String())
		p.links[[2]gpuName{a, b}] = link
	}
	return link
}

func (w *Worker) newLink(a, b string) *gpuLink {
	machine, err := topo.Open(w.settings.TopologyFile)
	if err != nil {
		w.log.Warn("weft: the topology is unknown, so the driver decides how two GPUs copy", "cause", err)
		return new(gpuLink)
	}
	return linkOf(machine.PeerCopy(machine.GPU(a), machine.GPU(b)))
}

func linkOf(d topo.Decision) *gpuLink {
	switch {
	case !d.Direct:
		return &gpuLink{noAccess: errors.New(d.Reason)}
	case d.Bandwidth > 0:
		return &gpuLink{perByte: costOf(uct.Cost{Bandwidth: d.Bandwidth}).perByte}
	}
	return new(gpuLink)
}
