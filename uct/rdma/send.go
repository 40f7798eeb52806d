//go:build cgo

package rdma

import (
	"github.com/weft/weft/internal/driver/verbs"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/uct"
)

const (
	sendRingSize = 256 << 10
	maxUnacked   = 4 * slabSlots
	ackSpots     = 32 // each a cache line behind the ring; the line after them is the sink

	// Few sends ask for a completion.
	signalAfterSends = 16
	signalAfterBytes = 4 << 10
	// maxUnconfirmed is what Close can count on the socket to take at once.
	maxUnconfirmed = 2 * signalAfterBytes
)

// outgoing is a message in the ring.
type outgoing struct {
	bytes []byte
	end   uint64 // its position
}

// mark is a point in the carrier's send queue.
type mark struct {
	sends    int
	position uint64 // in the ring
}

// sender keeps each message until the peer has acknowledged it, or the socket has it.
type sender struct {
	carrier *rail // nil once the socket carries the messages

	ring      ring
	reserved  int
	unacked   fifo[outgoing]
	acked     uint64 // the number of the first of those
	posted    int    // how many of them the carrier has
	window    int    // and how many it may have
	confirmed uint64 // the position up to which the peer's NIC has them

	latest, signalled mark
	signals           fifo[mark] // sends whose completion is to come
	completed         int
	work              []verbs.Work

	// The peer may acknowledge a message that a failed rail delivered while the carrier
	// has yet to read it. So the ring takes nothing until such sends have completed.
	repeatsEnd uint64 // the position up to which a failed rail may have had them
	lastRepeat int    // in the carrier's send queue

	blocked   bool // a message was refused, or Flush reported false
	unblocked bool // and since then, something has moved
}

// Room is not 0 only if the next message would be posted at once, or go to an empty socket.
func (c *conn) Room() int {
	if !c.takesAtOnce() {
		c.look()
		c.push()
	}
	if !c.takesAtOnce() {
		c.blocked = true
		return 0
	}
	return maxCopy
}

func (c *conn) takesAtOnce() bool {
	if c.ended != nil {
		return true
	}
	if c.carrier == nil {
		return c.unacked.len() == 0 && c.socket.queued() == 0
	}
	const others = 3 // an acknowledgement and a heartbeat may come first
	return c.posted == c.unacked.len() && c.posted < c.window && c.latest.sends-c.completed <= c.carrier.depth-others
}

func (c *conn) Outstanding() int { return int(c.ring.head-c.confirmed) + c.socket.queued() }

func (c *conn) Reserve(n int) []byte {
	packet, _ := c.ring.next(packetHeader + n + c.sealer.tagSize)
	if packet == nil || c.unacked.len() == maxUnacked || c.completed < c.lastRepeat {
		c.blocked = true
		return nil
	}
	c.reserved = n
	return packet[packetHeader:][:n]
}

func (c *conn) Commit(h uct.Header) {
	length := c.reserved + c.sealer.tagSize
	number := c.acked + uint64(c.unacked.len())
	packet, end := c.ring.take(packetHeader + length)
	header{Header: h, typ: packetMessage, length: length, number: number}.put(packet)
	c.sealer.sealMessage(number, packet)
	c.unacked.push(outgoing{packet, end})
	c.used = true
}

func (c *conn) Send(h uct.Header, payload []byte) bool {
	room := c.Reserve(len(payload))
	if room == nil {
		return false
	}
	copy(room, payload)
	c.Commit(h)
	return true
}

func (c *conn) Flush() bool {
	c.push()
	if c.blocked || !c.gone() {
		c.look()
	}
	gone := c.gone()
	c.blocked = c.blocked || !gone
	return gone
}

func (c *conn) gone() bool {
	return c.posted == c.unacked.len() && c.ring.head-c.confirmed <= maxUnconfirmed && c.socket.queued() == 0 || c.ended != nil
}

// push hands on as much as there is room for.
func (c *conn) push() {
	switch {
	case c.ended != nil:
		c.release(c.unacked.len())
		return
	case c.carrier == nil:
		for c.unacked.len() > 0 && c.socket.queued() < socketBuffer {
			c.socket.queue(c.unacked.at(0).bytes)
			c.release(1)
		}
	case c.ackDue || c.posted < c.unacked.len():
		c.post()
	}
	if c.socket.write() {
		c.moved()
	}
}

// post gives the carrier what its queue and the window allow, in one call.
func (c *conn) post() {
	r := c.carrier
	c.work = c.work[:0]
	hasRoom := func() bool { return c.latest.sends-c.completed < r.depth-1 } // one is for a heartbeat
	if c.ackDue && hasRoom() {
		spot := c.pages[sendRingSize+c.acks%ackSpots*cacheLine:][:packetHeader]
		c.acknowledge().put(spot)
		c.addSend(spot)
	}
	for ; c.posted < min(c.unacked.len(), c.window) && hasRoom(); c.posted++ {
		p := c.unacked.at(c.posted)
		c.latest.position = p.end
		if p.end <= c.repeatsEnd {
			c.lastRepeat = c.latest.sends + 1
		}
		c.addSend(p.bytes)
	}
	if err := r.messages.Post(c.work); err != nil {
		c.failRail(r, err)
	}
}

func (c *conn) addSend(packet []byte) {
	r := c.carrier
	w := verbs.Work{Op: verbs.Send, Addr: shmem.Addr(packet), Len: uint32(len(packet)), LKey: r.sendRegion.LKey}
	if len(packet) <= r.messages.Inline {
		w.Flags = verbs.Inline
	}
	c.latest.sends++
	if c.latest.sends-c.signalled.sends >= signalAfterSends || c.latest.position-c.signalled.position >= signalAfterBytes ||
		c.latest.sends == c.lastRepeat {
		w.Flags |= verbs.Signalled
		c.signalled = c.latest
		c.signals.push(c.latest)
	}
	c.work = append(c.work, w)
}

// sinkAddr is where the byte that a flush reads goes.
func (c *conn) sinkAddr() uintptr { return shmem.Addr(c.pages[sendRingSize+ackSpots*cacheLine:]) }

func (s *sender) moved() { s.blocked, s.unblocked = false, s.unblocked || s.blocked }

// sent takes the completion of a signalled send, which covers those before it.
func (s *sender) sent() {
	m := s.signals.pop()
	s.completed, s.confirmed = m.sends, max(s.confirmed, m.position)
	s.moved()
}

func (c *conn) onAck(h header) {
	switch {
	case h.number < c.acked: // it came late, on a rail that has failed
	case h.number-c.acked > uint64(c.unacked.len()):
		c.violate("it acknowledged a message that was never sent")
	default:
		c.window = int(min(max(h.Arg, 1), maxWindow))
		c.release(int(h.number - c.acked))
		c.moved()
	}
}

// release forgets the n oldest messages.
func (s *sender) release(n int) {
	for range n {
		s.ring.tail = s.unacked.pop().end
		s.moved()
	}
	s.acked, s.posted, s.confirmed = s.acked+uint64(n), max(s.posted-n, 0), max(s.confirmed, s.ring.tail)
}

// moveTo starts over on another rail, or with nil on the socket. What the old rail
// had confirmed is sent again too: its peer may have lost it with the device.
func (s *sender) moveTo(r *rail) {
	start := mark{position: s.ring.tail}
	s.carrier, s.posted, s.confirmed = r, 0, s.ring.tail
	s.latest, s.signalled, s.signals, s.completed = start, start, fifo[mark]{}, 0
	s.repeatsEnd, s.lastRepeat = s.ring.head, 0
	s.moved()
}
