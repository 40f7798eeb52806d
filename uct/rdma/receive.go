//go:build cgo

package rdma

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/driver/verbs"
	"github.com/weft/weft/uct"
)

// arrival is a packet in a slot.
type arrival struct {
	rail   *rail
	slot   slot
	length int
}

func (a arrival) bytes() []byte { return a.rail.pool.bytes(a.slot)[:a.length:a.length] }
func (a arrival) spend()        { a.rail.spent = append(a.rail.spent, a.rail.pool.receive(a.slot)) }

// receiver hands over each message once. Every way carries them in order, starting
// no later than the first that was not acknowledged, so none comes early.
type receiver struct {
	arrived    fifo[arrival]
	delivered  uint64
	delivering bool // a payload is lent

	granted         int // the window that the peer was last told
	owed, owedBytes int // delivered since then
	ackDue          bool
	acks            int
}

// pollsPerSocketRead bounds how long a caller that never waits for FD misses a notice.
const pollsPerSocketRead = 128

func (c *conn) Poll(to uct.Receiver) (bool, error) {
	c.used = true
	moved := false
	if c.arrived.len() == 0 {
		moved = c.look()
	}
	if c.copying() {
		moved = c.advanceCopies() || moved
	}
	if c.arrived.len() == 0 && (c.ended != nil || c.socket.front() != nil) {
		moved = c.reapAll() || moved // what came by rail goes first
	}
	switch {
	case c.arrived.len() > 0:
		a := c.arrived.pop()
		c.deliver(a.bytes(), to)
		a.spend()
		c.repay(a.length)
	case c.socket.front() != nil:
		packet := c.socket.front()
		c.socket.skip(packet)
		if headerOf(packet).typ == packetMessage {
			c.deliver(packet, to)
		} else {
			c.onNotice(packet)
		}
	case !moved:
		return false, c.ended
	}
	return true, nil
}

func (c *conn) deliver(packet []byte, to uct.Receiver) {
	switch h := headerOf(packet); {
	case h.length != len(packet)-packetHeader:
		c.violate("it sent a packet of the wrong length")
	case h.number > c.delivered:
		c.violate(fmt.Sprintf("it sent message %d before message %d", h.number, c.delivered))
	case h.number == c.delivered:
		opened, err := c.sealer.openMessage(h.number, packet)
		if err != nil {
			c.violate(err.Error())
			return
		}
		c.delivered++
		c.delivering = true
		to.Receive(headerOf(opened).Header, opened[packetHeader:])
		c.delivering = false
	}
}

// repay gives credit back once a quarter of the window, or of the peer's ring, is used.
func (c *conn) repay(n int) {
	c.owed, c.owedBytes = c.owed+1, c.owedBytes+n
	if c.owed >= c.granted/4 || c.owedBytes >= sendRingSize/4 {
		c.ackDue = true
		c.restock()
		c.push()
	}
}

// acknowledge returns an acknowledgement that is about to be sent.
func (c *conn) acknowledge() header {
	c.granted, c.owed, c.owedBytes, c.ackDue = c.carrier.pool.window(), 0, 0, false
	c.acks++
	h := header{typ: packetAck, number: c.delivered, Header: uct.Header{Key: uint64(^c.working), Arg: uint64(c.granted)}}
	if c.socket.lost {
		h.Flags = socketLost
	}
	return h
}

func (c *conn) restock() {
	for _, r := range c.rails {
		if err := r.restock(); err != nil {
			c.failRail(r, err)
		}
	}
}

// look takes in what has happened on the carrier, and now and then elsewhere.
func (c *conn) look() bool {
	c.quietPolls++
	if c.notified || c.carrier == nil || c.quietPolls >= pollsPerSocketRead {
		return c.lookEverywhere()
	}
	if !c.reap(c.carrier) {
		return false
	}
	c.quietPolls = 0
	c.push()
	return true
}

func (c *conn) lookEverywhere() bool {
	c.notified, c.quietPolls, c.used = false, 0, true
	moved := c.readSocket()
	moved = c.reapAll() || moved
	c.push()
	return moved
}

func (c *conn) reapAll() (moved bool) {
	for _, r := range c.rails {
		for c.reap(r) {
			moved = true
		}
	}
	return moved
}

// reap handles one batch of a rail's message completions.
func (c *conn) reap(r *rail) bool {
	found, err := r.messageCQ.Poll(c.completions[:])
	if err != nil {
		c.failRail(r, err)
	}
	spent := len(r.spent)
	for _, done := range found {
		received := done.ID&slotMark != 0
		a := arrival{r, slot(done.ID), int(done.Len)}
		switch {
		case done.Status != verbs.Success:
			c.failRail(r, r.port.device.Explain(done.Status))
			if received {
				a.spend()
			}
		case received:
			c.admit(a)
		case done.ID == heartbeatID:
			r.beating = false
		case r == c.carrier:
			c.sent()
		}
	}
	if len(r.spent) > spent {
		c.restock()
	}
	return len(found) > 0
}

func (c *conn) admit(a arrival) {
	switch packet := a.bytes(); {
	case len(packet) == 0 || errors.Is(c.ended, errViolation): // a probe, or too late
	case len(packet) < packetHeader || packetType(packet[0]) > packetAck:
		c.violate("it sent a malformed packet")
	case packetType(packet[0]) == packetAck:
		c.onAck(headerOf(packet))
		c.learnFailures(headerOf(packet))
	default:
		c.arrived.push(a)
		return
	}
	a.spend()
}

// readSocket handles notices, as far as the first message.
func (c *conn) readSocket() (moved bool) {
	if c.delivering || c.ended != nil || c.socket.lost {
		return false
	}
	if c.socket.front() == nil {
		var err error
		if moved, err = c.socket.read(); err != nil {
			c.socketFailed(err)
			return true
		}
	}
	for packet := c.socket.front(); packet != nil && headerOf(packet).typ != packetMessage; packet = c.socket.front() {
		c.socket.skip(packet)
		c.onNotice(packet)
		moved = true
	}
	return moved
}

var errViolation = errors.New("the peer broke the RDMA transport's protocol")

// violate ends the connection, and drops all that has arrived.
func (c *conn) violate(how string) {
	err := fmt.Errorf("%w: %s", errViolation, how)
	c.end(err)
	c.ended = err
	c.socket.discard()
	for c.arrived.len() > 0 {
		c.arrived.pop().spend()
	}
}
