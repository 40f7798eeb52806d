//go:build cgo

package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"github.com/weft/weft/internal/driver/verbs"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

const (
	wordSize = 8

	// Host memory goes through registered fragments where copying it costs less than
	// finding its registration, or than making one for this transfer alone. A software
	// device has no firmware to tell of one, and does not send while the CPU copies.
	lookUpAbove             = 2 << 10
	registerAbove           = 4 << 20
	registerInSoftwareAbove = 256 << 10

	stagedSegment = 128 << 10
	directSegment = 512 << 10
	maxPieces     = 31 // of a segment; with its flush, half of the shortest queue
)

// transfer is a get, a put or an atomic.
type transfer struct {
	remote *remote
	op     verbs.Op
	rails  railSet // that reach both ends

	local  ucm.Buffer
	direct bool // the NICs reach local, through holds
	holds  [maxRails]hold
	pinner runtime.Pinner

	compareAdd, swap uint64
	old              *uint64

	after *transfer // the put that this one must not overtake
	used  railSet   // that have had one of its segments

	one      [1]uct.Extent // saves a small transfer an allocation
	segments int           // that have not ended
	err      error
}

// segment is a part of a transfer that goes over one rail, and has one completion.
type segment struct {
	*transfer
	pieces    []uct.Extent // of the remote memory
	offset, n int          // in the local buffer

	// While it is on a rail.
	works     int
	staged    []byte
	stagedEnd uint64
}

func (t *transfer) atomic() bool { return t.op != verbs.Read && t.op != verbs.Write }

func (c *conn) startTransfer(t *transfer, extents []uct.Extent) (uct.Pending, error) {
	c.used = true
	t.rails &= c.working
	if t.rails == 0 {
		return nil, c.noRail()
	}
	if err := c.holdLocal(t); err != nil {
		return nil, err
	}
	if !c.copying() {
		c.movedAt = now()
	}
	if t.op == verbs.Write {
		t.after, t.remote.lastPut = t.remote.lastPut, t
	}
	c.cut(t, extents)
	c.dispatch()
	c.wakeIfDue()
	return t, nil
}

// noRail is the error of a transfer that none of the working rails can serve.
func (c *conn) noRail() error {
	if c.working == 0 {
		return c.unreachable()
	}
	return fmt.Errorf("%w: no working RDMA rail reaches both ends", uct.ErrUnsupported)
}

// holdLocal registers the local buffer, if that is the better way or the only one.
func (c *conn) holdLocal(t *transfer) error {
	b := t.local
	host := b.Type() == memtype.Host
	switch {
	case t.atomic() || host && (b.Len() <= lookUpAbove || !b.Contiguous()):
		return nil
	case !c.iface.attrs.Accepts(ucm.Class{Type: b.Type(), Scattered: !b.Contiguous()}):
		return fmt.Errorf("%w: RDMA cannot reach %s memory", uct.ErrUnsupported, b.Class())
	}
	var (
		held    railSet
		failure error
	)
	for rails := t.rails; rails != 0; rails &= rails - 1 {
		r := c.rails[rails.first()]
		h, err := r.port.device.local.cached(b)
		if h.Region == nil && (!host || r.port.device.worthRegistering(b.Len())) {
			h, err = t.register(r.port.device)
		}
		failure = cmp.Or(failure, err)
		if h.Region != nil {
			t.holds[r.index], held = h, held|r.bit()
		}
	}
	t.direct = held == t.rails || held != 0 && !host
	if t.direct {
		t.rails = held
		return nil
	}
	c.logRelease(t.release())
	if !host {
		return failure
	}
	if failure != nil {
		c.iface.stagingWarning.Do(func() {
			c.iface.log.Warn("weft: memory cannot be registered for RDMA, so it is copied through fragments", "cause", failure)
		})
	}
	return nil
}

func (d *device) worthRegistering(n int) bool {
	return n > registerAbove || d.software && n > registerInSoftwareAbove
}

func (t *transfer) register(d *device) (hold, error) {
	pin(&t.pinner, t.local)
	var access verbs.Access // a put's source may be read-only
	if t.op == verbs.Read {
		access = verbs.LocalWrite
	}
	return d.local.fresh(t.local, access)
}

func (t *transfer) release() (err error) {
	for _, h := range t.holds {
		err = errors.Join(err, h.release())
	}
	t.holds = [maxRails]hold{}
	t.pinner.Unpin()
	return err
}

// cut queues t's segments, which any of its rails can carry.
func (c *conn) cut(t *transfer, extents []uct.Extent) {
	size := stagedSegment
	if t.direct {
		size = directSegment
	}
	for _, r := range c.rails {
		size = min(size, r.port.MaxMessage, r.far.maxMessage)
	}
	pieces, first := t.one[:0], 0
	s := segment{transfer: t}
	queue := func() {
		s.pieces, first = pieces[first:], len(pieces)
		c.waiting.push(s)
		t.segments++
		s = segment{transfer: t, offset: s.offset + s.n}
	}
	for _, x := range extents {
		for x.Len > 0 {
			n := min(x.Len, size-s.n)
			pieces = append(pieces, uct.Extent{Offset: x.Offset, Len: n})
			x.Offset, x.Len, s.n = x.Offset+n, x.Len-n, s.n+n
			if s.n == size || len(pieces)-first == maxPieces {
				queue()
			}
		}
	}
	if s.n > 0 {
		queue()
	}
}

// endSegment notes that s no longer touches memory. The first error is the transfer's.
func (c *conn) endSegment(s segment, err error) {
	t := s.transfer
	t.err = cmp.Or(t.err, err)
	t.segments--
	if t.segments == 0 {
		t.after = nil
		c.logRelease(t.release())
	}
}

func (t *transfer) Done() (bool, error) {
	if c := t.remote.conn; t.segments > 0 {
		c.advanceCopies()
		c.wakeIfDue()
	}
	if t.segments > 0 {
		return false, nil
	}
	if t.remote.lastPut == t {
		t.remote.lastPut = nil
	}
	return true, t.err
}
