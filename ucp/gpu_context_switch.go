package ucp

import (
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// Processes that share a GPU take turns on it, and each turn costs as much as twenty
// small copies. So one side of an endpoint drives: prices charge a turn to any plan in
// which the other issues a copy, and the cheapest line does the rest.

// electCopyingSide is for a side that receives from a GPU to a GPU. The first to do so
// drives, since one-way traffic then takes two frames a message and not four.
func (p *path) electCopyingSide() {
	if !p.elected && p.claims != nil {
		p.elected, p.issuesCopies = true, p.claims.Elect(p.issuesCopies)
	}
}

// contextSwitch is the price of t's GPU turning to another process.
func (p *path) contextSwitch(t transfer) cost {
	copier := p.local.transports.copierFor(t.send.Type, t.recv.Type)
	if copier == nil || p.distance != uct.SameHost || t.peerGPU != nil || t.access != 0 {
		return cost{}
	}
	return fixed(copier.Attrs.Turn)
}

// bothCopyCost is the extra price of each side copying its own buffer.
func (p *path) bothCopyCost(t transfer) cost {
	if !t.betweenGPUs() {
		return cost{}
	}
	return p.contextSwitch(t)
}

// oneCopiesCost is the extra price of one side doing all of the copying.
func (p *path) oneCopiesCost(t transfer, byReceiver bool) cost {
	own := t.send
	if byReceiver {
		own = t.recv
	}
	if own.Type == memtype.Host || t.betweenGPUs() && byReceiver != t.receiverCopies {
		return p.contextSwitch(t)
	}
	return cost{}
}
