// Package liveness detects that the host at the other end of a TCP connection is lost.
package liveness

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// Monitor uses TCP keepalive to watch the peer's host rather than its process, so a peer that is only
// busy or stopped counts as alive. TCP_USER_TIMEOUT bounds the silence.
//
// The kernel also applies that timeout to a peer whose receive window stays closed, even if its host
// answers every window probe. Monitor therefore turns the timeout off while the window is closed, and
// checks the probes itself.
type Monitor struct {
	fd         int
	keepalive  time.Duration
	checked    time.Time
	timeoutOff bool // TCP_USER_TIMEOUT is off, because the peer's window is closed
}

// checkInterval is much shorter than the shortest user timeout.
const checkInterval = 200 * time.Millisecond

func (m *Monitor) probeInterval() time.Duration {
	return max(m.keepalive/5, time.Second).Truncate(time.Second)
}

// timeout is the keepalive time minus one probe interval, because the kernel gives up only at the
// first probe after the timeout.
func (m *Monitor) timeout() time.Duration { return max(m.keepalive-m.probeInterval(), time.Second) }

func (m *Monitor) set(option, value int) error {
	return unix.SetsockoptInt(m.fd, unix.IPPROTO_TCP, option, value)
}

// Start begins to monitor a socket. If keepalive is 0, it sets no socket option.
func (m *Monitor) Start(fd int, keepalive time.Duration) error {
	m.fd, m.keepalive = fd, keepalive
	if m.keepalive <= 0 {
		return nil
	}
	// Since Linux 6.15, TCP_RTO_MAX_MS keeps window probes from backing off to two minutes.
	const tcpRTOMaxMS = 44
	_ = m.set(tcpRTOMaxMS, int(min(m.probeInterval(), 2*time.Minute).Milliseconds()))
	return errors.Join(
		unix.SetsockoptInt(m.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		m.set(unix.TCP_KEEPIDLE, int(m.probeInterval().Seconds())),
		m.set(unix.TCP_KEEPINTVL, int(m.probeInterval().Seconds())),
		m.set(unix.TCP_USER_TIMEOUT, int(m.timeout().Milliseconds())),
	)
}

// Due reports whether it is time to call Check again.
func (m *Monitor) Due() bool { return time.Since(m.checked) >= checkInterval }

// Check reports whether the peer's host has acknowledged everything that was sent. It returns an error
// if that host has stopped answering window probes.
func (m *Monitor) Check() (allAcked bool, _ error) {
	m.checked = time.Now()
	info, err := unix.GetsockoptTCPInfo(m.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || m.keepalive <= 0 {
		return true, nil //nolint:nilerr // the user timeout stays in force
	}
	if closed := info.Notsent_bytes > 0 && info.Unacked == 0; closed != m.timeoutOff {
		timeout := m.timeout()
		m.timeoutOff = closed
		if closed {
			timeout = 0
		}
		_ = m.set(unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds())) // the same call succeeded in Start
	}
	if silence := time.Duration(info.Last_ack_recv) * time.Millisecond; m.timeoutOff && info.Probes >= 2 && silence >= m.timeout() {
		return false, fmt.Errorf("its host has not answered for %s: %w", silence, unix.ETIMEDOUT)
	}
	return info.Notsent_bytes == 0 && info.Unacked == 0, nil
}
