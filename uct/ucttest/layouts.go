package ucttest

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// stridedLayout describes evenly spaced blocks of a region.
type stridedLayout struct{ block, stride, count int }

// stridedLayouts include more blocks, and more bytes, than one system call is likely to accept.
var stridedLayouts = []stridedLayout{{1, 2, 2}, {7, 19, 3000}, {4096, 4099, 255}, {regionSize / 2, regionSize/2 + 1, 2}}

func (c stridedLayout) len() int { return c.block * c.count }

func (c stridedLayout) of(r *region) ucm.Buffer {
	return ucm.Strided(r.Buffer, c.block, c.stride, c.count)
}

func (c stridedLayout) extents() (extents []uct.Extent) {
	for i := range c.count {
		extents = append(extents, uct.Extent{Offset: i * c.stride, Len: c.block})
	}
	return extents
}

// gather returns what r should hold in the extents.
func (r *region) gather(extents []uct.Extent) (content []byte) {
	for _, e := range extents {
		content = append(content, r.want[e.Offset:][:e.Len]...)
	}
	return content
}

// scatter records that the extents should hold content.
func (r *region) scatter(extents []uct.Extent, content []byte) {
	for _, e := range extents {
		content = content[copy(r.want[e.Offset:][:e.Len], content):]
	}
}

func checkScatteredAccess(p *pair, class ucm.Class) {
	target := newRegion(p.t, class, oddMargin, regionSize, 0)
	remote := p.share(p.a, p.b, target.Buffer)
	for i, c := range stridedLayouts {
		local := newRegion(p.t, heap, oddMargin, regionSize, 10+i)
		if p.attrs.Abilities.Has(uct.Put) {
			must(p.t, "Put", p.put(remote, 1, c.of(local)))
			copy(target.want[1:], local.gather(c.extents()))
			p.expectError("a scattered Put past the end", p.put(remote, regionSize-c.len()+1, c.of(local)), uct.ErrRange)
			target.verify(fmt.Sprintf("a Put from %+v", c))
		}
		if p.attrs.Abilities.Has(uct.Get) {
			must(p.t, "Get", p.get(remote, 0, c.of(local)))
			local.scatter(c.extents(), target.want)
			local.verify(fmt.Sprintf("a Get into %+v", c))
		}
	}
}

func checkScatteredRegistration(p *pair, class ucm.Class) {
	scattered := stridedLayouts[0].of(newRegion(p.t, class, oddMargin, 64, 0))
	if p.attrs.Accepts(scattered.Class()) {
		p.t.Errorf("Attrs accept %s memory", scattered.Class())
	}
	_, err := connAs[uct.Domain](p.t, p.a.conn).Register(scattered)
	p.expectError("registering a scattered buffer", err, uct.ErrUnsupported)
}

// mixedExtents returns extents of n bytes in total. They run backwards, and include adjacent and empty
// extents.
func mixedExtents(n int) (extents []uct.Extent) {
	for end := n; end > 0; end -= 300 {
		start := max(end-300, 0)
		half := (end - start) / 2
		extents = append(extents, uct.Extent{Offset: start, Len: half}, uct.Extent{Offset: regionSize},
			uct.Extent{Offset: start + half, Len: end - start - half})
	}
	return extents
}

func checkBatcher(p *pair, class ucm.Class) {
	target := newRegion(p.t, class, oddMargin, regionSize, 0)
	batcher, ok := p.share(p.a, p.b, target.Buffer).(uct.Batcher)
	if !ok {
		p.t.Skip("the Remote is no Batcher")
	}
	get := func(from []uct.Extent, dst ucm.Buffer) error {
		pending, err := batcher.GetExtents(from, dst)
		return finish(p.t, pending, err)
	}
	put := func(to []uct.Extent, src ucm.Buffer) error {
		pending, err := batcher.PutExtents(to, src)
		return finish(p.t, pending, err)
	}
	for i, c := range append([]stridedLayout{{regionSize, regionSize, 1}, {}}, stridedLayouts...) {
		local := newRegion(p.t, heap, oddMargin, regionSize, 10+i)
		must(p.t, "PutExtents", put(mixedExtents(c.len()), c.of(local)))
		target.scatter(mixedExtents(c.len()), local.gather(c.extents()))
		target.verify(fmt.Sprintf("PutExtents from %+v", c))
		must(p.t, "GetExtents", get(c.extents(), c.of(local)))
		local.scatter(c.extents(), target.gather(c.extents()))
		local.verify(fmt.Sprintf("GetExtents into %+v", c))
	}

	local := newRegion(p.t, heap, oddMargin, 8, 1)
	for _, second := range []uct.Extent{
		{Offset: -1, Len: 4}, {Offset: regionSize - 3, Len: 4}, {Offset: math.MaxInt, Len: 4}, {Len: -4}, {Len: 3}, {Len: 5},
	} {
		extents := []uct.Extent{{Len: 4}, second}
		p.expectError(fmt.Sprintf("GetExtents of 8 bytes from %v", extents), get(extents, local.Buffer), uct.ErrRange)
		p.expectError(fmt.Sprintf("PutExtents of 8 bytes to %v", extents), put(extents, local.Buffer), uct.ErrRange)
	}
	target.verify("refused batches")
	local.verify("refused batches")
}

// checkDeferrer defers gets and puts together, and waits for the last one first.
func checkDeferrer(p *pair, class ucm.Class) {
	var checks []func()
	for i, n := range []int{1, 70_001, 4096, 0, regionSize, 9, 33, regionSize / 2} {
		target, local := newRegion(p.t, class, oddMargin, n+5, i), newRegion(p.t, heap, oddMargin, n, 20+i)
		deferrer, ok := p.share(p.a, p.b, target.Buffer).(uct.Deferrer)
		if !ok {
			p.t.Skip("the Remote is no Deferrer")
		}
		start, remoteExtents, localExtents := deferrer.DeferGet, []uct.Extent{{Offset: 5, Len: n}}, []uct.Extent{{Len: n}}
		if i%3 == 1 {
			start = deferrer.DeferPut
			target.scatter(remoteExtents, local.gather(localExtents))
		} else {
			local.scatter(localExtents, target.gather(remoteExtents))
		}
		pending, err := start(6, local.Buffer)
		p.expectError("a deferred copy past the end", finish(p.t, pending, err), uct.ErrRange)
		pending, err = start(5, local.Buffer)
		checks = append(checks, func() {
			what := fmt.Sprintf("deferred copy %d, of %d bytes", i, n)
			must(p.t, what, finish(p.t, pending, err))
			target.verify(what)
			local.verify(what)
		})
	}
	for _, check := range slices.Backward(checks) {
		check()
	}
}

// checkScatteredCopies copies between vectors whose pieces have different boundaries, so that every
// combination of host and device memory occurs.
func checkScatteredCopies(p *pair, class ucm.Class) {
	copier, _ := p.a.iface.(uct.Copier) // checkAttrs has checked this
	const size = 4096
	into, from := stridedLayout{10, 13, 90}, stridedLayout{18, 31, 50}
	for _, order := range [][2]ucm.Class{{class, heap}, {heap, class}} {
		for name, start := range map[string]func(dst, src ucm.Buffer) (uct.Pending, error){
			"StartCopy": copier.StartCopy,
			"Copy":      func(dst, src ucm.Buffer) (uct.Pending, error) { return nil, copier.Copy(dst, src) },
		} {
			dst := [2]*region{newRegion(p.t, class, oddMargin, size, 0), newRegion(p.t, heap, oddMargin, size, 1)}
			src := [2]*region{newRegion(p.t, order[0], oddMargin, size, 2), newRegion(p.t, order[1], oddMargin, size, 3)}
			pending, err := start(ucm.Vector(into.of(dst[0]), into.of(dst[1])), ucm.Vector(from.of(src[0]), from.of(src[1])))
			must(p.t, name, finish(p.t, pending, err))
			for i := range dst {
				dst[i].scatter(into.extents(), src[i].gather(from.extents()))
				dst[i].verify("a scattered " + name)
			}
		}
	}
}
