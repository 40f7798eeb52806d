//go:build cgo

package rdma

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/driver/verbs"
)

// heartbeatID is the work request ID of an empty packet that tests whether the peer's queue pair still
// exists.
const heartbeatID = 1

// heartbeat is the timer that detects the peer's exit after the socket is lost.
type heartbeat struct {
	fd    int
	every time.Duration
	next  time.Duration
}

// schedule makes fd ready at the time of the next heartbeat, or immediately if atOnce is set.
func (h *heartbeat) schedule(atOnce bool) {
	wait := max(h.next-now(), 1)
	if atOnce {
		wait = 1
	}
	_ = unix.TimerfdSettime(h.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil) // the arguments are always valid
}

func (h *heartbeat) close() error {
	if h.fd < 0 {
		return nil
	}
	return unix.Close(h.fd)
}

// socketFailed ends the connection, unless only the socket's network path has failed.
func (c *conn) socketFailed(err error) {
	if isPathError(err) {
		c.loseSocket(err)
	} else {
		c.end(err)
	}
}

// loseSocket continues with the rails alone, for as long as one of them answers.
func (c *conn) loseSocket(cause error) {
	if c.socket.lost || c.endErr != nil {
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
	c.socket.lost = true
	c.socket.out = nil
	c.watchingWritable = false
	c.ackDue = true
	c.heartbeat.every = c.iface.keepalive / 4
	c.sendHeartbeats()
	c.push()
}

// sendHeartbeats tests all rails at once, so that a lost host is detected after one rail's timeout.
func (c *conn) sendHeartbeats() {
	if t := now(); t >= c.heartbeat.next {
		c.heartbeat.next = t + c.heartbeat.every
		for _, r := range c.rails {
			if c.working&r.bit() == 0 || r.heartbeatPending {
				continue
			}
			r.heartbeatPending = true
			if err := r.messages.Post([]verbs.WorkRequest{{ID: heartbeatID, Op: verbs.Send, Flags: verbs.Signalled}}); err != nil {
				c.failRail(r, err)
			}
		}
	}
	c.heartbeat.schedule(false)
}
