//go:build cgo

package rdma

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/driver/verbs"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/uct"
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

type conn struct {
	iface   *iface
	rails   []*rail
	working railSet
	socket  socket
	sealer  sealer
	// pages has the send ring, a page for acknowledgements, and a page of scratch.
	// The peer may read and write the first byte of that, to flush its copies.
	pages []byte

	epoll       int // over the socket and each rail's completion channel
	heartbeat   heartbeat
	watchesRoom bool
	notified    bool
	quietPolls  int
	used        bool  // until then, the socket may be wire-up's or TCP's
	ended       error // why nothing more will come, or be sent

	sender
	receiver
	copier
	flushKeys map[uintptr]*registration // by the address of a GPU's flush word

	completions [verbs.Batch]verbs.Completion
}

func (i *iface) newConn() (*conn, error) {
	c := &conn{iface: i, socket: socket{fd: -1}, heartbeat: heartbeat{fd: -1}}
	var err error
	if c.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if c.pages, err = mapPages(sendPages() + os.Getpagesize()); err != nil {
		return nil, errors.Join(err, unix.Close(c.epoll))
	}
	// Each side starts with the least that the other grants, until its first acknowledgement.
	c.ring.mem, c.window, c.granted = c.pages[:sendRingSize], minShare-ackShare, minShare-ackShare
	return c, nil
}

func (c *conn) scratchAddr() uintptr { return shmem.Addr(c.pages[sendPages():]) }

func (c *conn) start() error {
	err := c.watch(unix.EPOLL_CTL_ADD, c.socket.fd, unix.EPOLLIN)
	for i, r := range c.rails {
		r.index = i
		c.working |= r.bit()
		err = errors.Join(err, r.restock(), c.watch(unix.EPOLL_CTL_ADD, r.messageCQ.FD(), unix.EPOLLIN))
	}
	c.carrier = c.rails[0]
	return err
}

func (c *conn) watch(op, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(c.epoll, op, fd, &unix.EpollEvent{Events: events}))
}

// watchRoom says whether room on the socket makes FD ready.
func (c *conn) watchRoom(on bool) {
	if on == c.watchesRoom {
		return
	}
	c.watchesRoom = on
	if c.socket.lost {
		c.heartbeat.schedule(on)
		return
	}
	events := uint32(unix.EPOLLIN)
	if on {
		events |= unix.EPOLLOUT
	}
	_ = c.watch(unix.EPOLL_CTL_MOD, c.socket.fd, events) // changing a watched fd does not fail
}

func (c *conn) FD() int { return c.epoll }

func (c *conn) Notify() {
	c.notified = true
	c.watchRoom(false)
	if c.socket.lost {
		c.beat()
	}
	for _, r := range c.rails {
		r.messageCQ.TakeEvents()
		r.armed = false
	}
}

func (c *conn) Arm() uct.Wait {
	if c.socket.liveness.Due() {
		c.checkPeer()
	}
	for _, r := range c.rails {
		if !r.armed {
			if err := r.messageCQ.Arm(); err != nil {
				c.failRail(r, err)
			}
			r.armed = true
		}
	}
	c.lookEverywhere() // arming does not cover what came before it
	if c.hasWork() {
		c.unblocked = false
		return uct.NoWait
	}
	c.watchRoom(c.socket.queued() > 0)
	return uct.WaitRead
}

// hasWork reports whether there is work that no descriptor tells of.
func (c *conn) hasWork() bool {
	return c.arrived.len() > 0 || c.socket.front() != nil || c.unblocked || c.ended != nil
}

// wakeIfDue follows a call that may have made work while the worker sleeps. A
// socket nearly always has room, so that serves as a doorbell.
func (c *conn) wakeIfDue() {
	if c.hasWork() || c.socket.queued() > 0 {
		c.watchRoom(true)
	}
}

// checkPeer reports whether the peer's host has taken all that went on the socket.
func (c *conn) checkPeer() bool {
	if c.socket.lost {
		return true
	}
	taken, err := c.socket.liveness.Check()
	if err != nil {
		c.socketFailed(err)
	}
	return taken
}

func (c *conn) Trim() bool {
	trimmed := c.checkPeer() && !c.copying()
	for _, r := range c.rails {
		if r.segments.len() == 0 {
			c.logRelease(r.dropStaging())
		}
	}
	return trimmed
}

func (c *conn) logRelease(err error) {
	if err != nil {
		c.iface.log.Warn("weft: cannot release an RDMA resource", "error", err)
	}
}

// Close sends on the socket the messages that are not known to have arrived. It
// does that last, so that the peer can see all that came by rail when it gets them.
func (c *conn) Close() (err error) {
	c.abortCopies(errors.New("the connection was closed"))
	for _, key := range c.flushKeys {
		err = errors.Join(err, key.Close())
	}
	for _, a := range c.arrived.all() {
		a.spend()
	}
	for _, r := range c.rails {
		err = errors.Join(err, r.close())
	}
	for _, p := range c.unacked.all() {
		if p.end > c.confirmed && c.ended == nil {
			c.socket.queue(p.bytes)
		}
	}
	return errors.Join(err, c.socket.close(c.used), c.heartbeat.close(), unix.Close(c.epoll), unix.Munmap(c.pages))
}
