//go:build cgo

package rdma

import (
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/uct"
)

// maxNotices bounds what a peer that asks and does not read can make us keep.
const maxNotices = 2 * socketBuffer

func (c *conn) notify(typ packetType, r *rail, key, arg uint32) {
	packet := make([]byte, packetHeader+c.sealer.tagSize)
	header{typ: typ, rail: uint8(r.index), length: c.sealer.tagSize, Header: uct.Header{Key: uint64(key), Arg: uint64(arg)}}.put(packet)
	c.sealer.sealNotice(packet)
	c.socket.queue(packet)
	c.socket.write()
}

func (c *conn) onNotice(packet []byte) {
	packet, err := c.sealer.openNotice(packet)
	if err != nil {
		c.violate(err.Error())
		return
	}
	h := headerOf(packet)
	if h.typ < packetRailDown || h.typ > packetStopped || h.length != c.sealer.tagSize || int(h.rail) >= len(c.rails) || c.socket.queued() > maxNotices {
		c.violate("it sent a malformed notice, or too many")
		return
	}
	r, number := c.rails[h.rail], uint32(h.Key)
	switch {
	case h.typ == packetRailDown:
		c.peerStopped(r)
	case c.working&r.bit() == 0:
	case h.typ == packetRenew:
		err = c.replaceTarget(r, number, uint32(h.Arg))
	case h.typ == packetRenewed && r.renewing:
		r.renewing, r.peer.target = false, number
		err = r.initiator.Connect(r.path, number, r.firstPacket)
	case h.typ == packetAsk && number == r.target.Number && r.target.Stopped():
		c.notify(packetStopped, r, number, 0)
	case h.typ == packetStopped && number == r.peer.target && !r.renewing:
		c.renew(r)
	}
	if err != nil {
		c.failRail(r, err)
	}
}

func (c *conn) peerStopped(r *rail) {
	c.failRail(r, errors.New("the peer has lost it"))
	c.unfenced &^= r.bit()
}

// learnFailures reads what each acknowledgement repeats, as the socket may have run
// over the rail that failed.
func (c *conn) learnFailures(ack header) {
	for _, r := range c.rails {
		if railSet(ack.Key)&r.bit() != 0 {
			c.peerStopped(r)
		}
	}
	if ack.Flags&socketLost != 0 {
		c.loseSocket(errors.New("the peer has lost it"))
	}
}

// renew replaces an initiator whose target has stopped, and so writes no more.
func (c *conn) renew(r *rail) {
	err := destroy(&r.initiator, r.copyCQ)
	c.recall(r)
	if err == nil {
		err = r.newInitiator()
	}
	if err != nil {
		c.failRail(r, err)
		return
	}
	r.renewing, r.firstPacket = true, randomPacketNumber()
	c.notify(packetRenew, r, r.initiator.Number, r.firstPacket)
}

func (c *conn) replaceTarget(r *rail, initiator, firstPacket uint32) error {
	if err := destroy(&r.target, r.windowState.cq); err != nil {
		return err
	}
	if err := r.newTarget(); err != nil {
		return err
	}
	if err := r.target.Connect(r.path, initiator, firstPacket); err != nil {
		return err
	}
	c.notify(packetRenewed, r, r.target.Number, 0)
	return nil
}

// heard restarts the silence after which an initiator asks about its target. That is
// about one of the NIC's tries, so several answers can come before it gives up.
func (r *rail) heard(t time.Duration) {
	r.askAfter = r.path.Patience / 16
	r.askAt = t + r.askAfter
}

// askIfSilent tells a refusal from a failure of the rail. A target that stops in the
// middle of a read, or whose refusal is lost, says nothing more.
func (c *conn) askIfSilent(r *rail, t time.Duration) {
	if r.segments.len() > 0 && t >= r.askAt {
		r.askAfter *= 2
		r.askAt = t + r.askAfter
		c.notify(packetAsk, r, r.peer.target, 0)
	}
}

// failRail gives r up for good, and moves its messages and copies elsewhere.
func (c *conn) failRail(r *rail, cause error) {
	if c.working&r.bit() == 0 {
		return
	}
	c.stopRail(r)
	// A write of ours may yet reach the peer's NIC, until the peer has stopped that.
	if c.recall(r) {
		c.unfenced |= r.bit()
	}
	c.notify(packetRailDown, r, 0, 0)

	var next *rail
	way := "the wire-up socket"
	switch {
	case c.working != 0:
		next = c.rails[c.working.first()]
		way = next.port.String()
	case c.socket.lost:
		c.end(fmt.Errorf("neither TCP nor RDMA reaches it: %w", cause))
		return
	}
	c.iface.log.Warn("weft: an RDMA rail failed", "port", r.port.String(), "messages_use", way, "cause", cause)
	if r == c.carrier {
		c.moveTo(next)
	}
	c.ackDue = true // the last may have been lost, and this one has news
	c.push()
}

func (c *conn) stopRail(r *rail) {
	c.working &^= r.bit()
	_ = r.messages.Stop() // if that fails, so has the device
	c.logRelease(errors.Join(destroy(&r.initiator, r.copyCQ), destroy(&r.target, r.windowState.cq)))
}

// end follows the loss of the peer. Messages that have arrived are still handed over.
func (c *conn) end(cause error) {
	if c.ended != nil {
		return
	}
	c.ended = cause
	for _, r := range c.rails {
		c.stopRail(r)
	}
	c.abortCopies(c.unreachable())
	c.moveTo(nil)
}

func (c *conn) unreachable() error {
	if c.ended != nil {
		return fmt.Errorf("%w: %w", uct.ErrUnreachable, c.ended)
	}
	return fmt.Errorf("%w: every RDMA rail has failed", uct.ErrUnreachable)
}
