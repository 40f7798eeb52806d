// Package liveness finds out that the host at the other end of a TCP connection is lost.
package liveness

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// Watch has the kernel watch the peer's host, so that a peer which is only busy
// or stopped stays alive. The user timeout bounds the silence. But the kernel also
// applies it to a peer whose window stays closed, though its host answers every
// probe; so it is lifted for as long as that lasts, and the probes are watched here.
type Watch struct {
	fd        int
	keepalive time.Duration
	checked   time.Time
	lifted    bool
}

// checkInterval is well within the shortest user timeout.
const checkInterval = 200 * time.Millisecond

func (l *Watch) probeInterval() time.Duration {
	return max(l.keepalive/5, time.Second).Truncate(time.Second)
}

// timeout is one probe short, since the kernel gives up at the first probe after it.
func (l *Watch) timeout() time.Duration { return max(l.keepalive-l.probeInterval(), time.Second) }

func (l *Watch) set(option, value int) error {
	return unix.SetsockoptInt(l.fd, unix.IPPROTO_TCP, option, value)
}

// Start watches a socket. With no keepalive time it sets nothing.
func (l *Watch) Start(fd int, keepalive time.Duration) error {
	l.fd, l.keepalive = fd, keepalive
	if l.keepalive <= 0 {
		return nil
	}
	// Linux 6.15 can keep window probes from backing off to two minutes.
	const tcpRTOMaxMS = 44
	_ = l.set(tcpRTOMaxMS, int(min(l.probeInterval(), 2*time.Minute).Milliseconds()))
	return errors.Join(
		unix.SetsockoptInt(l.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		l.set(unix.TCP_KEEPIDLE, int(l.probeInterval().Seconds())),
		l.set(unix.TCP_KEEPINTVL, int(l.probeInterval().Seconds())),
		l.set(unix.TCP_USER_TIMEOUT, int(l.timeout().Milliseconds())),
	)
}

func (l *Watch) Due() bool { return time.Since(l.checked) >= checkInterval }

// Check reports whether the kernel has nothing left to send.
func (l *Watch) Check() (taken bool, _ error) {
	l.checked = time.Now()
	info, err := unix.GetsockoptTCPInfo(l.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || l.keepalive <= 0 {
		return true, nil //nolint:nilerr // then the user timeout just stays
	}
	if closed := info.Notsent_bytes > 0 && info.Unacked == 0; closed != l.lifted {
		timeout := l.timeout()
		l.lifted = closed
		if closed {
			timeout = 0
		}
		_ = l.set(unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds())) // it worked in Start
	}
	if silence := time.Duration(info.Last_ack_recv) * time.Millisecond; l.lifted && info.Probes >= 2 && silence >= l.timeout() {
		return false, fmt.Errorf("its host has not answered for %s: %w", silence, unix.ETIMEDOUT)
	}
	return info.Notsent_bytes == 0 && info.Unacked == 0, nil
}
