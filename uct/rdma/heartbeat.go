//go:build cgo

package rdma

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/driver/verbs"
)

// heartbeatID marks an empty packet that asks whether the peer's queue pair exists.
const heartbeatID = 1

// heartbeat is the timer that stands in for a lost socket.
type heartbeat struct {
	fd    int
	every time.Duration
	next  time.Duration
}

// schedule has the descriptor become ready at the next beat, or at once, and not before.
func (h *heartbeat) schedule(atOnce bool) {
	wait := max(h.next-now(), 1)
	if atOnce {
		wait = 1
	}
	_ = unix.TimerfdSettime(h.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil) // its arguments are sound
}

func (h *heartbeat) close() error {
	if h.fd < 0 {
		return nil
	}
	return unix.Close(h.fd)
}

// socketFailed ends the connection, unless only the socket's way to the peer is cut.
func (c *conn) socketFailed(err error) {
	if isCut(err) {
		c.loseSocket(err)
	} else {
		c.end(err)
	}
}

// loseSocket goes on with the rails alone, for as long as one of them answers.
func (c *conn) loseSocket(cause error) {
	if c.socket.lost || c.ended != nil {
		return
	}
	if c.working == 0 {
		c.end(cause)
		return
	}
	var err error
	if c.heartbeat.fd, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err != nil {
		c.end(errors.Join(cause, os.NewSyscallError("timerfd_create", err)))
		return
	}
	if err := errors.Join(c.watch(unix.EPOLL_CTL_ADD, c.heartbeat.fd, unix.EPOLLIN), c.watch(unix.EPOLL_CTL_DEL, c.socket.fd, 0)); err != nil {
		c.end(errors.Join(cause, err))
		return
	}
	c.iface.log.Warn("weft: the TCP connection to an RDMA peer failed, so only its rails are left", "cause", cause)
	c.socket.lost, c.socket.out, c.watchesRoom, c.ackDue = true, nil, false, true
	c.heartbeat.every = c.iface.keepalive / 4
	c.beat()
	c.push()
}

// beat tries every rail at once, so that a lost host costs one rail's patience.
func (c *conn) beat() {
	if t := now(); t >= c.heartbeat.next {
		c.heartbeat.next = t + c.heartbeat.every
		for _, r := range c.rails {
			if c.working&r.bit() == 0 || r.beating {
				continue
			}
			r.beating = true
			if err := r.messages.Post([]verbs.Work{{ID: heartbeatID, Op: verbs.Send, Flags: verbs.Signalled}}); err != nil {
				c.failRail(r, err)
			}
		}
	}
	c.heartbeat.schedule(false)
}
