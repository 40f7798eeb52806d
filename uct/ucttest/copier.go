package ucttest

import (
	"fmt"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

func checkCopier(p *pair, class ucm.Class) {
	copier, _ := p.a.iface.(uct.Copier) // checkAttrs has checked this
	for _, host := range []ucm.Class{heap, {Type: memtype.Host, Shared: true}} {
		checkCopies(p, copier, class, host)
		checkCopies(p, copier, host, class)
	}
	for _, other := range p.classes() {
		checkCopies(p, copier, class, other)
	}
}

func checkCopies(p *pair, copier uct.Copier, to, from ucm.Class) {
	dst := newRegion(p.t, to, oddMargin, regionSize, 0)
	src := newRegion(p.t, from, alignedMargin, regionSize, 1)
	for _, span := range spans {
		must(p.t, "Copy", copier.Copy(dst.Sub(span.off, span.n), src.Sub(0, span.n)))
		copy(dst.want[span.off:], src.want[:span.n])
		dst.verify(fmt.Sprintf("a Copy of %d bytes from %s to %s memory", span.n, from, to))
	}

	// Run several copies at once, and wait for the last one first.
	const parts = 8
	const n = regionSize / parts
	var pending [parts]uct.Pending
	for i := range parts {
		var err error
		pending[i], err = copier.StartCopy(dst.Sub(i*n, n), src.Sub((parts-1-i)*n, n))
		must(p.t, "StartCopy", err)
		copy(dst.want[i*n:], src.want[(parts-1-i)*n:][:n])
	}
	for i := range parts {
		must(p.t, "Done", finish(p.t, pending[parts-1-i], nil))
	}
	dst.verify(fmt.Sprintf("StartCopy from %s to %s memory", from, to))
	src.verify("being copied")
}
