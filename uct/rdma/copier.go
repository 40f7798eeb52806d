//go:build cgo

package rdma

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/internal/driver/verbs"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

const (
	stagingSize = 1 << 20
	maxInFlight = 4 << 20  // bytes on one rail
	postAbove   = 32 << 10 // a segment this long keeps the NIC busy while the next is staged
)

// copier moves the segments of a connection's transfers.
type copier struct {
	waiting  fifo[segment]
	inFlight int
	// unfenced has the failed rails on which a write may still land. Nothing starts
	// until the peer has stopped them, or it could be overwritten by stale bytes.
	unfenced   railSet
	movedAt    time.Duration
	quietCalls int
	reaped     [verbs.Batch]verbs.Completion
}

// flight is the segments that one rail has, oldest first.
type flight struct {
	segments     fifo[segment]
	works, bytes int
	unposted     []verbs.Work
	staging      *buffer // made on first use
	fragments    ring    // of staging
}

func (k *copier) copying() bool { return k.waiting.len() > 0 || k.inFlight > 0 }

// advanceCopies reports whether any segment ended.
func (c *conn) advanceCopies() (moved bool) {
	t := now()
	for _, r := range c.rails {
		if r.segments.len() > 0 && c.reapCopies(r) {
			moved, c.movedAt = true, t
			r.heard(t)
		}
		c.askIfSilent(r, t)
	}
	// The peer may be waiting for us as we do for it, with nobody polling for messages.
	overdue := t-c.movedAt > c.iface.keepalive*9/10
	c.quietCalls++
	if c.inFlight == 0 && c.waiting.len() > 0 || overdue || c.quietCalls >= pollsPerSocketRead {
		c.quietCalls = 0
		c.readSocket()
		if c.unfenced != 0 {
			c.reapAll()
		}
		c.push()
	}
	c.dispatch()
	if overdue && c.inFlight == 0 {
		c.unfenced = 0 // no packet lives that long
		c.abortCopies(fmt.Errorf("the peer has not helped to recover an RDMA rail for %s", (t - c.movedAt).Round(time.Millisecond)))
	}
	return moved
}

func (c *conn) reapCopies(r *rail) bool {
	found, err := r.copyCQ.Poll(c.reaped[:])
	if err != nil {
		c.failRail(r, err)
	}
	for _, done := range found {
		switch done.Status {
		case verbs.Success:
			s := c.land(r)
			c.endSegment(s, s.unstage())
			continue
		case verbs.AccessDenied, verbs.Invalid:
			// A dying peer may lose its keys first. What the socket says may recall the segments.
			c.readSocket()
			if r.segments.len() > 0 {
				c.endSegment(c.land(r), uct.ErrRevoked)
				c.renew(r)
			}
		default:
			c.failRail(r, r.port.device.Explain(done.Status))
		}
		break // the rest were flushed
	}
	return len(found) > 0
}

// land takes the oldest segment off a rail.
func (c *conn) land(r *rail) segment {
	s := r.segments.pop()
	r.works, r.bytes, c.inFlight = r.works-s.works, r.bytes-s.n, c.inFlight-1
	if s.staged != nil {
		r.fragments.tail = s.stagedEnd
	}
	return s
}

func (s segment) unstage() error {
	switch {
	case s.atomic() && s.old != nil:
		*s.old = binary.NativeEndian.Uint64(s.staged)
	case s.op == verbs.Read && !s.direct:
		return ucm.Copy(s.local.Sub(s.offset, s.n), ucm.Bytes(s.staged))
	}
	return nil
}

// recall takes back the segments of a rail whose initiator is gone, to be tried
// again. It reports whether any of them writes.
func (c *conn) recall(r *rail) (writes bool) {
	var again []segment
	for r.unposted = r.unposted[:0]; r.segments.len() > 0; {
		s := c.land(r)
		writes = writes || s.op != verbs.Read
		if s.atomic() {
			c.endSegment(s, fmt.Errorf("%w: its RDMA rail stopped", uct.ErrOutcomeUnknown))
		} else {
			again = append(again, s)
		}
	}
	for _, s := range slices.Backward(again) {
		c.waiting.pushFront(s)
	}
	return writes
}

// abortCopies ends every transfer. The rails that have segments are stopped.
func (c *conn) abortCopies(err error) {
	for _, r := range c.rails {
		if r.segments.len() > 0 {
			c.stopRail(r)
			c.recall(r)
		}
	}
	for c.waiting.len() > 0 {
		c.endSegment(c.waiting.pop(), err)
	}
}

// dispatch starts waiting segments, until the best rail for one has no room.
func (c *conn) dispatch() {
	for c.waiting.len() > 0 && c.unfenced == 0 {
		s := *c.waiting.at(0)
		err := s.err
		switch {
		case err != nil:
		case s.after != nil && s.after.err != nil:
			err = s.after.err
		case s.rails&c.working == 0:
			err = c.noRail()
		case c.socket.lost && c.railFor(s, s.rails) == nil:
			err = fmt.Errorf("%w: without its socket, an RDMA rail does not recover from a refused access", uct.ErrUnreachable)
		}
		if err != nil {
			c.endSegment(c.waiting.pop(), err)
			continue
		}
		r := c.railFor(s, c.keepingOrder(s))
		if r == nil {
			break
		}
		if err := c.launch(r, s); errors.Is(err, errNoRoom) {
			break
		} else if c.waiting.pop(); err != nil {
			c.endSegment(s, err)
		} else if !s.direct && s.n >= postAbove {
			c.postCopies(r)
		}
	}
	for _, r := range c.rails {
		c.postCopies(r)
	}
}

// keepingOrder returns the rails on which s cannot overtake the put before it. A rail
// keeps the order of its writes to host memory, so s may follow that put there, unless
// it would gain by waiting to be striped.
func (c *conn) keepingOrder(s segment) railSet {
	if s.after == nil || s.after.segments == 0 {
		return s.rails
	}
	behind := s.after.used & c.working
	if behind&(behind-1) != 0 || s.remote.flush.addr != 0 || s.n < s.local.Len() && s.rails&c.working != behind {
		return 0
	}
	return s.rails & behind
}

// railFor returns the one of these rails that would finish s first, or nil if none is ready.
func (c *conn) railFor(s segment, rails railSet) (best *rail) {
	var soonest float64
	for rails &= c.working; rails != 0; rails &= rails - 1 {
		r := c.rails[rails.first()]
		finish := float64(r.bytes+s.n) / min(r.port.Bandwidth, float64(r.far.bandwidth))
		if !r.renewing && (best == nil || finish < soonest) {
			best, soonest = r, finish
		}
	}
	return best
}

var errNoRoom = errors.New("the rail has no room")

// launch puts s on r, to be posted.
func (c *conn) launch(r *rail, s segment) error {
	// An atomic behind a refused access would be flushed, and could not be repeated.
	if r.works+len(s.pieces)+1 > r.depth || r.bytes+s.n > maxInFlight || s.atomic() && r.works > 0 {
		return errNoRoom
	}
	w := verbs.Work{Op: s.op, RKey: s.remote.keys[r.index], CompareAdd: s.compareAdd, Swap: s.swap}
	if s.direct {
		w.Addr, w.LKey, s.staged = s.local.Pointer()+uintptr(s.offset), s.holds[r.index].LKey, nil
	} else {
		if err := r.stage(&s); err != nil {
			return err
		}
		w.Addr, w.LKey = shmem.Addr(s.staged), r.staging.region.LKey
	}
	before := len(r.unposted)
	for _, x := range s.pieces {
		w.RemoteAddr, w.Len, w.Flags = s.remote.addr+uint64(x.Offset), uint32(x.Len), 0
		if s.op == verbs.Write && !s.direct && x.Len <= r.initiator.Inline {
			w.Flags = verbs.Inline
		}
		r.unposted = append(r.unposted, w)
		w.Addr += uintptr(x.Len)
	}
	if flush, needed := c.flushFor(r, s, w); needed {
		r.unposted = append(r.unposted, flush)
	}
	r.unposted[len(r.unposted)-1].Flags |= verbs.Signalled

	if r.segments.len() == 0 {
		r.heard(now())
	}
	s.works, s.used = len(r.unposted)-before, s.used|r.bit()
	r.works, r.bytes, c.inFlight = r.works+s.works, r.bytes+s.n, c.inFlight+1
	r.segments.push(s)
	return nil
}

// flushFor returns the request that makes the bytes of s visible where they land.
// PCIe lets no read pass a write, so it has the NIC that wrote them read a byte of
// the same device. The local address of last is just past them.
func (c *conn) flushFor(r *rail, s segment, last verbs.Work) (w verbs.Work, needed bool) {
	w = verbs.Work{
		Op: verbs.Read, Len: 1, Addr: c.sinkAddr(), LKey: r.sendRegion.LKey,
		RemoteAddr: r.peer.scratchAddr, RKey: r.peer.scratchKey,
	}
	switch {
	case s.op == verbs.Write && s.remote.flush.addr != 0:
		w.RemoteAddr, w.RKey = s.remote.flush.addr, s.remote.flush.keys[r.index]
		return w, true
	case s.op == verbs.Write:
		return w, !r.far.software
	case s.op == verbs.Read && s.local.Type() != memtype.Host:
		w.Op, w.Flags, w.Addr, w.LKey = verbs.Write, verbs.Fenced, last.Addr-1, last.LKey
		return w, true
	}
	return w, false // a completion is in host memory too, and does not pass the bytes
}

func (c *conn) postCopies(r *rail) {
	if len(r.unposted) == 0 {
		return
	}
	err := r.initiator.Post(r.unposted)
	r.unposted = r.unposted[:0]
	if err != nil {
		c.failRail(r, err)
	}
}

// stage gives s a fragment, which for a put has its bytes.
func (r *rail) stage(s *segment) (err error) {
	if r.staging == nil {
		if r.staging, err = newBuffer(stagingSize, r.port.device); err != nil {
			return err
		}
		r.fragments = ring{mem: r.staging.mem}
	}
	if r.segments.len() == 0 {
		r.fragments.head, r.fragments.tail = 0, 0 // its start is the likeliest to be in the cache
	}
	s.staged, s.stagedEnd = r.fragments.take(s.n)
	if s.staged == nil {
		return errNoRoom
	}
	if s.op == verbs.Write {
		return ucm.Copy(ucm.Bytes(s.staged), s.local.Sub(s.offset, s.n))
	}
	return nil
}

func (f *flight) dropStaging() error {
	staging := f.staging
	f.staging = nil
	if staging == nil {
		return nil
	}
	return staging.close()
}
