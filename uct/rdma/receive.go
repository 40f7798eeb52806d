//go:build cgo

package rdma

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/driver/verbs"
	"github.com/weft/weft/uct"
)

// arrival is a received packet that is still in its slot.
type arrival struct {
	rail   *rail
	slot   slot
	length int
}

func (a arrival) bytes() []byte { return a.rail.pool.bytes(a.slot)[:a.length:a.length] }
func (a arrival) releaseSlot() {
	a.rail.consumed = append(a.rail.consumed, a.rail.pool.receive(a.slot))
}

// receiver delivers each message exactly once. Every rail and the socket carry messages in order,
// starting no later than the first unacknowledged message. A message can therefore arrive twice, but
// never early.
type receiver struct {
	arrived    fifo[arrival]
	delivered  uint64 // the number of messages delivered
	delivering bool   // Receive is running, and uses the packet's memory

	granted                   int // the send window in the last acknowledgement
	creditDue, creditDueBytes int // messages and bytes delivered since that acknowledgement
	ackDue                    bool
	acks                      int // the number of acknowledgements sent
}

// pollsPerSocketRead bounds how long a control packet stays unread if the caller only polls, and never
// waits for FD.
const pollsPerSocketRead = 128

func (c *conn) Poll(to uct.Receiver) (bool, error) {
	c.used = true
	progressed := false
	if c.arrived.len() == 0 {
		progressed = c.pollOnce()
	}
	if c.copying() {
		progressed = c.advanceCopies() || progressed
	}
	if c.arrived.len() == 0 && (c.endErr != nil || c.socket.front() != nil) {
		progressed = c.reapAll() || progressed // messages from the rails are delivered first
	}
	switch {
	case c.arrived.len() > 0:
		c.deliverArrival(to)
	case c.socket.front() != nil:
		packet := c.socket.front()
		c.socket.skip(packet)
		c.onSocketPacket(packet, to)
	case !progressed:
		return false, c.endErr
	}
	return true, nil
}

func (c *conn) deliverArrival(to uct.Receiver) {
	a := c.arrived.pop()
	c.deliver(a.bytes(), to)
	a.releaseSlot()
	c.returnCredit(a.length)
}

// creditControls returns the credit for the control packets that no message precedes, so that the peer
// can send more of them while nobody calls Poll.
func (c *conn) creditControls() {
	for !c.delivering && c.arrived.len() > 0 && headerOf(c.arrived.at(0).bytes()).typ != packetMessage {
		c.deliverArrival(nil)
	}
}

// onSocketPacket handles a packet from the socket. to is used only for a new message.
func (c *conn) onSocketPacket(packet []byte, to uct.Receiver) {
	typ := headerOf(packet).typ
	if typ != packetMessage {
		c.takeControl(packet)
	}
	if typ.numbered() && !errors.Is(c.endErr, errProtocol) {
		c.deliver(packet, to)
	}
	// The peer needs this acknowledgement before it moves from the socket to a rail. Its last packet may be one without a number.
	if c.messageRail != nil && c.socket.front() == nil {
		c.ackDue = true
		c.sendQueued()
	}
	c.handleControls()
}

func (c *conn) deliver(packet []byte, to uct.Receiver) {
	switch h := headerOf(packet); {
	case h.length != len(packet)-packetHeader:
		c.protocolError("it sent a packet of the wrong length")
	case h.number > c.delivered:
		c.protocolError(fmt.Sprintf("it sent message %d before message %d", h.number, c.delivered))
	case h.number == c.delivered && h.typ != packetMessage: // takeControl has already queued this control packet
		c.delivered++
	case h.number == c.delivered:
		opened, err := c.crypto.openMessage(h.number, packet)
		if err != nil {
			c.protocolError(err.Error())
			return
		}
		c.delivered++
		c.delivering = true
		to.Receive(headerOf(opened).Header, opened[packetHeader:])
		c.delivering = false
	}
}

// returnCredit sends an acknowledgement once a quarter of the window, or of the peer's send ring, has
// been used.
func (c *conn) returnCredit(n int) {
	c.creditDue++
	c.creditDueBytes += n
	if c.creditDue >= c.granted/4 || c.creditDueBytes >= sendRingSize/4 {
		c.ackDue = true
		c.repostReceives()
		c.sendQueued()
	}
}

// nextAck returns the acknowledgement to send now, and resets the counts that make one due.
func (c *conn) nextAck() header {
	c.granted = c.messageRail.pool.window()
	c.creditDue = 0
	c.creditDueBytes = 0
	c.ackDue = false
	c.acks++
	h := header{typ: packetAck, number: c.delivered, Header: uct.Header{Key: c.packGenerations(), Arg: uint64(c.granted)}}
	if c.socket.lost {
		h.Flags = socketLost
	}
	return h
}

func (c *conn) repostReceives() {
	for _, r := range c.rails {
		if err := r.repostReceives(); err != nil {
			c.failRail(r, err)
		}
	}
}

// pollOnce handles the completions of messageRail, or of all rails while the peer may fetch. It calls
// pollAll instead after a wake-up, without a message rail, and after pollsPerSocketRead empty polls.
func (c *conn) pollOnce() bool {
	c.idlePolls++
	if c.notified || c.messageRail == nil || c.idlePolls >= pollsPerSocketRead || c.alarm.triggered.Load() {
		return c.pollAll()
	}
	var progressed bool
	if len(c.loans) > 0 {
		progressed = c.reapAll()
	} else {
		progressed = c.reap(c.messageRail)
	}
	if !progressed {
		return false
	}
	c.idlePolls = 0
	c.sendQueued()
	return true
}

// pollAll reads the socket, and handles the message completions of every rail.
func (c *conn) pollAll() bool {
	c.notified = false
	c.idlePolls = 0
	c.used = true
	progressed := c.readSocket()
	progressed = c.reapAll() || progressed
	if c.alarm.triggered.Load() {
		c.onAlarm()
	}
	c.sendQueued()
	return progressed
}

func (c *conn) reapAll() (progressed bool) {
	for _, r := range c.rails {
		for c.reap(r) {
			progressed = true
		}
	}
	return progressed
}

// reap handles one batch of a rail's message completions.
func (c *conn) reap(r *rail) bool {
	found, err := r.messageCQ.Poll(c.completions[:])
	if err != nil {
		c.failRail(r, err)
	}
	consumed := len(r.consumed)
	for _, done := range found {
		received := done.ID&receiveIDBit != 0
		a := arrival{r, slot(done.ID), int(done.Len)}
		switch {
		case done.ID == heartbeatID:
			c.onHeartbeatCompletion(r, done.Status)
		case done.ID&serverIDBit != 0:
			c.onServerCompletion(r, done)
		case done.Status != verbs.Success:
			c.failRail(r, r.port.device.StatusError(done.Status))
			if received {
				a.releaseSlot()
			}
		case received:
			c.onPacket(a)
		case r == c.messageRail:
			c.onSendCompletion()
		}
	}
	if len(r.consumed) > consumed {
		c.repostReceives()
	}
	c.handleControls()
	return len(found) > 0
}

func (c *conn) onPacket(a arrival) {
	switch packet := a.bytes(); {
	case errors.Is(c.endErr, errProtocol):
	case len(packet) < packetHeader || packetType(packet[0]) == packetRailDown:
		c.protocolError("it sent a malformed packet")
	case packetType(packet[0]) == packetAck:
		c.applyPeerState(headerOf(packet)) // this may restore a rail, and close the window that onAck has to open
		c.onAck(headerOf(packet))
	default:
		c.arrived.push(a)
		if packetType(packet[0]) != packetMessage {
			c.takeControl(packet)
		}
		return
	}
	a.releaseSlot()
}

// readSocket handles the control packets on the socket, up to the first new message.
func (c *conn) readSocket() (progressed bool) {
	if c.delivering || c.endErr != nil || c.socket.lost {
		return false
	}
	if c.socket.front() == nil {
		var err error
		if progressed, err = c.socket.read(); err != nil {
			c.socketFailed(err)
			return true
		}
	}
	for packet := c.socket.front(); packet != nil && c.needsNoPoll(headerOf(packet)); packet = c.socket.front() {
		c.socket.skip(packet)
		c.onSocketPacket(packet, nil)
		progressed = true
	}
	return progressed
}

// needsNoPoll reports whether a packet on the socket can be handled without delivering a message.
func (c *conn) needsNoPoll(h header) bool {
	if h.typ == packetMessage {
		return h.number < c.delivered // a duplicate
	}
	return !h.typ.numbered() || h.number <= c.delivered
}

var errProtocol = errors.New("the peer broke the RDMA transport's protocol")

// protocolError ends the connection, and drops everything that has arrived.
func (c *conn) protocolError(how string) {
	err := fmt.Errorf("%w: %s", errProtocol, how)
	c.end(err)
	c.endErr = err
	c.socket.discard()
	for c.arrived.len() > 0 {
		c.arrived.pop().releaseSlot()
	}
}
