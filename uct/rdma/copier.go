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
	postAbove   = 32 << 10 // a segment of this length keeps the NIC busy while the next is staged
)

// copier schedules the segments of a connection's transfers on its rails.
type copier struct {
	waiting  fifo[segment] // segments that are not yet on a rail
	inFlight int           // the number of segments on rails
	// unfenced is the set of failed rails on which a write may still reach the peer's memory. No
	// segment starts until the peer has stopped those rails, because a stale write could overwrite its
	// bytes.
	unfenced       railSet
	progressAt     time.Duration // when a segment last ended, or copying began
	callsSinceRead int           // calls of advanceCopies since it last read the socket
	reaped         [verbs.Batch]verbs.Completion
}

// inflight holds the segments that are on one rail, oldest first.
type inflight struct {
	segments            fifo[segment]
	workRequests, bytes int // the work requests and bytes of those segments
	unposted            []verbs.WorkRequest
	staging             *buffer // made on first use
	fragments           ring    // allocates from staging
}

func (k *copier) copying() bool { return k.waiting.len() > 0 || k.inFlight > 0 }

// advanceCopies handles completions and starts waiting segments. It reports whether any segment ended.
func (c *conn) advanceCopies() (progressed bool) {
	t := now()
	for _, r := range c.rails {
		if r.segments.len() > 0 && c.reapCopies(r) {
			progressed = true
			c.progressAt = t
			r.resetQueryTimer(t)
		}
		c.queryIfSilent(r, t)
	}
	// Both sides may be waiting for each other's control packets while nobody calls Poll, so the
	// socket is read here too.
	overdue := t-c.progressAt > c.iface.keepalive*9/10
	c.callsSinceRead++
	if c.inFlight == 0 && c.waiting.len() > 0 || overdue || c.callsSinceRead >= pollsPerSocketRead {
		c.callsSinceRead = 0
		c.readSocket()
		if c.unfenced != 0 {
			c.reapAll()
		}
		c.push()
	}
	c.dispatch()
	if overdue && c.inFlight == 0 {
		c.unfenced = 0 // no packet stays in the network that long
		c.abortCopies(fmt.Errorf("the peer has not helped to recover an RDMA rail for %s", (t - c.progressAt).Round(time.Millisecond)))
	}
	return progressed
}

func (c *conn) reapCopies(r *rail) bool {
	found, err := r.copyCQ.Poll(c.reaped[:])
	if err != nil {
		c.failRail(r, err)
	}
	for _, done := range found {
		switch done.Status {
		case verbs.Success:
			s := c.popSegment(r)
			c.endSegment(s, s.unstage())
			continue
		case verbs.AccessDenied, verbs.Invalid:
			// A peer that is exiting may lose its keys before its socket closes. Read the socket
			// first, since that may requeue or abort the segments.
			c.readSocket()
			if r.segments.len() > 0 {
				c.endSegment(c.popSegment(r), uct.ErrRevoked)
				c.replaceInitiator(r)
			}
		default:
			c.failRail(r, r.port.device.StatusError(done.Status))
		}
		break // the remaining completions are flush errors
	}
	return len(found) > 0
}

// popSegment removes the oldest segment from a rail.
func (c *conn) popSegment(r *rail) segment {
	s := r.segments.pop()
	r.workRequests -= s.workRequests
	r.bytes -= s.n
	c.inFlight--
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

// requeueSegments moves the segments of a rail whose initiator was destroyed back to the waiting
// queue. It reports whether any of them writes.
func (c *conn) requeueSegments(r *rail) (writes bool) {
	var again []segment
	r.unposted = r.unposted[:0]
	for r.segments.len() > 0 {
		s := c.popSegment(r)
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
			c.requeueSegments(r)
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
		r := c.railFor(s, c.orderedRails(s))
		if r == nil {
			break
		}
		err = c.addSegment(r, s)
		if errors.Is(err, errNoRoom) {
			break
		}
		c.waiting.pop()
		if err != nil {
			c.endSegment(s, err)
		} else if !s.direct && s.n >= postAbove {
			c.postCopies(r)
		}
	}
	for _, r := range c.rails {
		c.postCopies(r)
	}
}

// orderedRails returns the rails on which s cannot overtake the previous put. One rail keeps its
// writes to host memory in order, so s may follow that put on the same rail. But s waits if its
// transfer is long enough to be striped over more rails afterwards.
func (c *conn) orderedRails(s segment) railSet {
	if s.after == nil || s.after.segments == 0 {
		return s.rails
	}
	behind := s.after.used & c.working
	severalRails := behind&(behind-1) != 0
	toGPU := s.remote.flush.addr != 0
	betterStriped := s.n < s.local.Len() && s.rails&c.working != behind
	if severalRails || toGPU || betterStriped {
		return 0
	}
	return s.rails & behind
}

// railFor returns the rail of the set that would finish s first, or nil if no rail is ready.
func (c *conn) railFor(s segment, rails railSet) (best *rail) {
	var soonest float64
	for rails &= c.working; rails != 0; rails &= rails - 1 {
		r := c.rails[rails.first()]
		finish := float64(r.bytes+s.n) / min(r.port.Bandwidth, float64(r.peerPort.bandwidth))
		if !r.replacing && (best == nil || finish < soonest) {
			best, soonest = r, finish
		}
	}
	return best
}

var errNoRoom = errors.New("the rail has no room")

// addSegment builds the work requests of s on r. postCopies posts them.
func (c *conn) addSegment(r *rail, s segment) error {
	// An atomic needs an empty queue. Behind a refused access it would be flushed, and an atomic
	// cannot be retried.
	if r.workRequests+len(s.pieces)+1 > r.depth || r.bytes+s.n > maxInFlight || s.atomic() && r.workRequests > 0 {
		return errNoRoom
	}
	w := verbs.WorkRequest{Op: s.op, RKey: s.remote.keys[r.index], CompareAdd: s.compareAdd, Swap: s.swap}
	if s.direct {
		w.Addr = s.local.Pointer() + uintptr(s.offset)
		w.LKey = s.regions[r.index].LKey
		s.staged = nil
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
		r.resetQueryTimer(now())
	}
	s.workRequests = len(r.unposted) - before
	s.used |= r.bit()
	r.workRequests += s.workRequests
	r.bytes += s.n
	c.inFlight++
	r.segments.push(s)
	return nil
}

// flushFor returns the work request that makes the bytes of s visible at their destination. On PCIe a
// read cannot pass a write, so the request makes the NIC that wrote the bytes read one byte from the
// same device. last.Addr is the local address just past the bytes of s.
func (c *conn) flushFor(r *rail, s segment, last verbs.WorkRequest) (w verbs.WorkRequest, needed bool) {
	w = verbs.WorkRequest{
		Op: verbs.Read, Len: 1, Addr: c.sinkAddr(), LKey: r.sendRegion.LKey,
		RemoteAddr: r.peer.scratchAddr, RKey: r.peer.scratchKey,
	}
	switch {
	case s.op == verbs.Write && s.remote.flush.addr != 0:
		w.RemoteAddr, w.RKey = s.remote.flush.addr, s.remote.flush.keys[r.index]
		return w, true
	case s.op == verbs.Write:
		return w, !r.peerPort.software
	case s.op == verbs.Read && s.local.Type() != memtype.Host:
		w.Op, w.Flags, w.Addr, w.LKey = verbs.Write, verbs.Fenced, last.Addr-1, last.LKey
		return w, true
	}
	return w, false // the completion is also a write to host memory, so it cannot pass the data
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

// stage gives s a fragment of the staging buffer. For a put, it copies the data into the fragment.
func (r *rail) stage(s *segment) (err error) {
	if r.staging == nil {
		if r.staging, err = newBuffer(stagingSize, r.port.device); err != nil {
			return err
		}
		r.fragments = ring{mem: r.staging.mem}
	}
	if r.segments.len() == 0 {
		r.fragments.head, r.fragments.tail = 0, 0 // the start of the buffer is the most likely to be cached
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

func (f *inflight) dropStaging() error {
	staging := f.staging
	f.staging = nil
	if staging == nil {
		return nil
	}
	return staging.close()
}
