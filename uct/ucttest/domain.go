package ucttest

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"runtime"
	"weak"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// register registers b at one end until the test ends, and returns its key.
func (p *pair) register(owner *end, b ucm.Buffer) []byte {
	p.t.Helper()
	registration, err := connAs[uct.Domain](p.t, owner.conn).Register(b)
	must(p.t, "Register", err)
	closeAtEnd(p.t, "a Registration", registration.Close)
	const prefix = "prefix"
	key, appended := bytes.CutPrefix(registration.AppendKey([]byte(prefix)), []byte(prefix))
	if !appended || len(key) > uct.MaxKey {
		p.t.Fatalf("AppendKey must append at most MaxKey bytes, and gave %q", key)
	}
	return key
}

// share registers b at one end and attaches it at the other.
func (p *pair) share(owner, user *end, b ucm.Buffer) uct.Remote {
	p.t.Helper()
	key := p.register(owner, b)
	remote, err := connAs[uct.Domain](p.t, user.conn).Attach(key)
	must(p.t, "Attach", err)
	clear(key)
	closeAtEnd(p.t, "a Remote", remote.Close)
	if remote.Len() != b.Len() {
		p.t.Fatalf("a Remote of %d bytes has Len %d", b.Len(), remote.Len())
	}
	return remote
}

// inBothDirections runs check twice, once on memory that each end has shared.
func (p *pair) inBothDirections(class ucm.Class, check func(target *region, remote uct.Remote)) {
	for seed, ends := range [][2]*end{{p.a, p.b}, {p.b, p.a}} {
		target := newRegion(p.t, class, oddMargin, regionSize, seed)
		check(target, p.share(ends[0], ends[1], target.Buffer))
	}
}

func (p *pair) get(remote uct.Remote, off int, dst ucm.Buffer) error {
	pending, err := remote.Get(off, dst)
	return finish(p.t, pending, err)
}

func (p *pair) put(remote uct.Remote, off int, src ucm.Buffer) error {
	pending, err := remote.Put(off, src)
	return finish(p.t, pending, err)
}

func (p *pair) expectError(what string, err, want error) {
	p.t.Helper()
	if !errors.Is(err, want) {
		p.t.Errorf("%s gave %v, not %q", what, err, want)
	}
}

func checkGet(p *pair, class ucm.Class) {
	p.inBothDirections(class, func(target *region, remote uct.Remote) {
		for i, span := range spans {
			local := newRegion(p.t, heap, oddMargin+i, span.n, 10+i)
			must(p.t, "Get", p.get(remote, span.off, local.Buffer))
			copy(local.want, target.want[span.off:])
			local.verify(fmt.Sprintf("a Get from offset %d", span.off))
		}
		target.verify("being read")
	})
}

func checkPut(p *pair, class ucm.Class) {
	p.inBothDirections(class, func(target *region, remote uct.Remote) {
		for i, span := range spans {
			local := newRegion(p.t, heap, oddMargin+i, span.n, 10+i)
			must(p.t, "Put", p.put(remote, span.off, local.Buffer))
			copy(target.want[span.off:], local.want)
			target.verify(fmt.Sprintf("a Put of %d bytes at offset %d", span.n, span.off))
		}
	})
}

func checkMap(p *pair, class ucm.Class) {
	p.inBothDirections(class, func(target *region, remote uct.Remote) {
		mapped, err := remote.Map()
		must(p.t, "Map", err)
		if mapped.Len() != target.Len() || mapped.Type() != class.Type {
			p.t.Fatalf("Map gave %d bytes of %s memory for %d of %s", mapped.Len(), mapped.Type(), target.Len(), class.Type)
		}
		// Closing another Remote of the same allocation must leave this one mapped.
		for _, ends := range [][2]*end{{p.a, p.b}, {p.b, p.a}} {
			part, err := connAs[uct.Domain](p.t, ends[1].conn).Attach(p.register(ends[0], target.Sub(1, 100)))
			must(p.t, "Attach", err)
			_, err = part.Map()
			must(p.t, "map and close a part", errors.Join(err, part.Close()))
		}

		copy(target.want, noise(20, regionSize))
		must(p.t, "write as the owner", ucm.Copy(target.Buffer, ucm.Bytes(target.want)))
		local := newRegion(p.t, heap, oddMargin, regionSize, 21)
		must(p.t, "read the mapping", ucm.Copy(local.Buffer, mapped))
		copy(local.want, target.want)
		local.verify("a read through the mapping")

		copy(target.want, noise(22, regionSize))
		must(p.t, "write the mapping", ucm.Copy(mapped, ucm.Bytes(target.want)))
		target.verify("a write through the mapping")
	})
}

func checkRanges(p *pair, class ucm.Class) {
	const size = 64
	target := newRegion(p.t, class, oddMargin, size, 0)
	remote := p.share(p.a, p.b, target.Buffer)
	local := newRegion(p.t, heap, oddMargin, size+1, 1)
	for _, span := range []struct{ off, n int }{{-1, 1}, {size, 1}, {size - 1, 2}, {0, size + 1}, {math.MaxInt, 2}, {math.MinInt, 1}} {
		what := fmt.Sprintf("of %d bytes at offset %d of %d", span.n, span.off, size)
		if p.attrs.Abilities.Has(uct.Get) {
			p.expectError("a Get "+what, p.get(remote, span.off, local.Sub(0, span.n)), uct.ErrRange)
		}
		if p.attrs.Abilities.Has(uct.Put) {
			p.expectError("a Put "+what, p.put(remote, span.off, local.Sub(0, span.n)), uct.ErrRange)
		}
	}
	target.verify("refused accesses")
	local.verify("refused accesses")
}

func checkUnclaimedAbilities(p *pair, class ucm.Class) {
	target := newRegion(p.t, class, alignedMargin, 8, 0)
	remote := p.share(p.a, p.b, target.Buffer)
	word := ucm.Bytes(make([]byte, 8))
	for ability, try := range map[uct.Ability]func() error{
		uct.Get:     func() error { return p.get(remote, 0, word) },
		uct.Put:     func() error { return p.put(remote, 0, word) },
		uct.Map:     func() error { _, err := remote.Map(); return err },
		uct.Atomics: func() error { _, err := p.atomic(remote, 0, uct.Atomic{Op: uct.Swap, Size: 8}); return err },
	} {
		if !p.attrs.Abilities.Has(ability) || ability == uct.Atomics && class.Type != memtype.Host {
			p.expectError(ability.String(), try(), uct.ErrUnsupported)
		}
	}
	target.verify("unsupported accesses")
}

// checkGarbageKeys attaches damaged keys. It never uses the resulting Remotes, because a Domain need
// not stop an access through a damaged key.
func checkGarbageKeys(p *pair, class ucm.Class) {
	target := newRegion(p.t, class, oddMargin, 64, 0)
	key := p.register(p.a, target.Buffer)
	garbage := [][]byte{append(bytes.Clone(key), 0)}
	for n := range uct.MaxKey + 2 {
		garbage = append(garbage, make([]byte, n), bytes.Repeat([]byte{0xff}, n), bytes.Clone(noise(n, n)))
	}
	for i := range key {
		damaged := bytes.Clone(key)
		damaged[i] ^= 0x81
		garbage = append(garbage, bytes.Clone(key[:i]), damaged)
	}
	user := connAs[uct.Domain](p.t, p.b.conn)
	for _, bad := range garbage {
		remote, err := user.Attach(bad)
		if err != nil {
			continue
		}
		if remote == nil || remote.Len() < 0 {
			p.t.Fatalf("Attach(%x) gave neither a valid Remote nor an error", bad)
		}
		must(p.t, "close a Remote", remote.Close())
	}
	p.share(p.a, p.b, target.Buffer) // the Domain still works
}

// checkHeapMemory expects Register either to refuse Go heap memory, or to keep it alive.
func checkHeapMemory(p *pair) {
	memory := new([1 << 16]byte)
	if !p.attrs.Accepts(heap) {
		_, err := connAs[uct.Domain](p.t, p.a.conn).Register(ucm.Bytes(memory[:]))
		p.expectError("registering memory that Attrs.Memory does not list", err, uct.ErrUnsupported)
		return
	}
	alive := weak.Make(memory)
	p.register(p.a, ucm.Bytes(memory[:]))
	runtime.GC()
	if alive.Value() == nil {
		p.t.Error("registered memory was collected")
	}
}
