package ucttest

import (
	"bytes"
	"slices"
	"testing"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

var heap = ucm.Class{Type: memtype.Host}

// classes returns every class that the transport accepts.
func (p *pair) classes() []ucm.Class {
	classes := slices.Clone(p.attrs.Memory)
	if shared := (ucm.Class{Type: memtype.Host, Shared: true}); p.attrs.Accepts(shared) && !slices.Contains(classes, shared) {
		classes = append(classes, shared)
	}
	return classes
}

func onEachMemory(check func(*pair, ucm.Class)) func(*pair) {
	return func(p *pair) {
		for _, class := range p.classes() {
			p.t.Run(class.String(), func(t *testing.T) {
				check(&pair{t: t, attrs: p.attrs, a: p.a, b: p.b}, class)
			})
		}
	}
}

// region is a buffer in the middle of an allocation, with a model of what the
// whole allocation should hold.
type region struct {
	ucm.Buffer
	t     *testing.T
	whole ucm.Buffer
	model []byte
	want  []byte // the part of the model that is the buffer
}

// The margins keep a region off the start of a page. One is aligned to 8 bytes, and the other is not.
const (
	alignedMargin = 4096 + 8
	oddMargin     = 4096 + 3
)

func newRegion(t *testing.T, class ucm.Class, margin, n, seed int) *region {
	t.Helper()
	r := &region{t: t, model: bytes.Clone(noise(seed, n+2*margin))}
	if class == heap {
		r.whole = ucm.Slice(make([]uint64, len(r.model)/8+1)).Sub(0, len(r.model))
	} else {
		allocation, err := ucm.Alloc(class.Type, len(r.model))
		if isAbsent(err) {
			t.Skipf("there is no %s memory here: %v", class, err)
		}
		must(t, "allocate", err)
		closeAtEnd(t, "an allocation", allocation.Free)
		r.whole = allocation.Buffer()
	}
	must(t, "fill memory", ucm.Copy(r.whole, ucm.Bytes(r.model)))
	r.Buffer, r.want = r.whole.Sub(margin, n), r.model[margin:][:n]
	return r
}

// verify compares the allocation with the model, margins included.
func (r *region) verify(after string) {
	r.t.Helper()
	got := make([]byte, len(r.model))
	must(r.t, "read memory", ucm.Copy(ucm.Bytes(got), r.whole))
	if bytes.Equal(got, r.model) {
		return
	}
	i := 0
	for got[i] == r.model[i] {
		i++
	}
	r.t.Fatalf("after %s, byte %d of a buffer of %d is %#x and not %#x", after, i-(len(got)-r.Len())/2, r.Len(), got[i], r.model[i])
}

const regionSize = 1<<20 + 13

// spans are the parts of a region that copies are tried on.
var spans = []struct{ off, n int }{
	{0, 1}, {regionSize - 1, 1}, {8, 8}, {5, 4096}, {4090, 300_001}, {0, regionSize},
}

// finish returns the outcome of an operation that was started.
func finish(t *testing.T, pending uct.Pending, err error) error {
	t.Helper()
	if err == nil && pending != nil {
		eventually(t, "a Pending to end", func() (done bool) {
			done, err = pending.Done()
			return done || err != nil
		})
	}
	return err
}
