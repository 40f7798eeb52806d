package shm

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/internal/ring"
)

// The first byte of a packet on the socket.
const (
	packetDoorbell = iota
	packetSegment  // id, size; carries the segment's memfd
	packetFreed    // id
)

type conn struct {
	ring.Writer
	ring.Reader
	outMem, inMem []byte
	socket        int
	segments      segments
}

func (c *conn) Flush() bool {
	if c.ReaderWantsDoorbell() {
		c.ringDoorbell()
	}
	return true
}

// ringDoorbell ignores errors. A full socket is already readable for the peer, and Notify detects a
// broken socket.
func (c *conn) ringDoorbell() {
	packet := [1]byte{packetDoorbell}
	_, _ = sys.Send(c.socket, packet[:])
}

func (c *conn) Arm() uct.Wait {
	if c.Reader.Arm() && c.Writer.Arm() {
		return uct.WaitRead
	}
	return uct.NoWait
}

func (c *conn) FD() int { return c.socket }

func (c *conn) Notify() {
	const limit = 64 // a peer that floods the socket must not hold up the worker
	for range limit {
		if !c.readPacket() {
			return
		}
	}
}

// readPacket handles one packet, and reports whether there was one.
func (c *conn) readPacket() bool {
	var packet [32]byte
	n, file, errno := sys.RecvWithFile(c.socket, packet[:])
	if file != nil {
		defer sys.CloseFiles(file)
	}
	switch {
	case sys.Transient(errno):
		return false
	case errno != 0 || n == 0:
		c.WriterGone()
		return false
	case packet[0] == packetSegment:
		c.segments.onSegment(packet[1:n], file)
	case packet[0] == packetFreed:
		c.segments.onFreed(packet[1:n])
	}
	return true
}

func (c *conn) Trim() bool {
	c.announceFreed()
	bulk := c.Bulk()
	if bulk != nil {
		_ = shmem.Discard(bulk) // on failure the pages stay allocated, which is harmless
	}
	return bulk != nil
}

func (c *conn) Close() error {
	err := errors.Join(shmem.Unmap(c.outMem), shmem.Unmap(c.inMem), c.segments.close())
	if c.socket >= 0 {
		err = errors.Join(err, unix.Close(c.socket))
	}
	return err
}
