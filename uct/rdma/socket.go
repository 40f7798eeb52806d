//go:build cgo

package rdma

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/pool/bufpool"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/internal/liveness"
)

const socketBuffer = 128 << 10

// socket carries packets over wire-up's TCP connection, or a socket pair.
type socket struct {
	fd       int
	liveness liveness.Watch
	lost     bool // the way to the peer's host is cut; that is no word on the peer

	out        []byte
	unwritable bool       // reading will tell why
	writeErr   unix.Errno // since the kernel reports an error only once

	in         *bufpool.Buffer // nil while empty
	start, end int
}

// open takes the link's connection. Where there is none, the dialer makes a pair,
// and returns the other end to be offered.
func (s *socket) open(link uct.Link, keepalive time.Duration) (offered []*os.File, err error) {
	take := link.Socket
	if session := sessionOf(link); session != nil {
		take = session.Take // Packets are encrypted before they reach the socket.
	}
	fd, err := take()
	switch {
	case err == nil:
		s.fd = fd
		err = errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), s.liveness.Start(fd, keepalive))
		return nil, os.NewSyscallError("setsockopt", err)
	case link.Peer().Distance > uct.SameHost, errors.As(err, new(*os.SyscallError)): // there is one, out of reach
		return nil, err
	case !link.Peer().Dialer:
		return nil, nil
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	s.fd = pair[0]
	return []*os.File{os.NewFile(uintptr(pair[1]), "weft-rdma")}, s.liveness.Start(s.fd, 0)
}

// accept takes what the peer's open has offered.
func (s *socket) accept(offered []*os.File) error {
	if (s.fd < 0) != (len(offered) == 1) {
		return errors.New("the two sides have no socket in common")
	}
	if s.fd >= 0 {
		return nil
	}
	fd, err := sys.Dup(offered[0].Fd())
	if err != nil {
		return err
	}
	s.fd = fd
	return s.liveness.Start(fd, 0)
}

func (s *socket) queued() int { return len(s.out) }

func (s *socket) queue(packet []byte) {
	if !s.unwritable && !s.lost {
		s.out = append(s.out, packet...)
	}
}

// write reports whether it got rid of anything.
func (s *socket) write() bool {
	if len(s.out) == 0 {
		return false
	}
	switch n, errno := sys.Send(s.fd, s.out); {
	case errno == 0:
		s.out = s.out[:copy(s.out, s.out[n:])]
	case sys.Transient(errno):
		return false
	default:
		s.out, s.unwritable, s.writeErr = nil, true, errno
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // so that reading fails too, whatever the cause
	}
	return true
}

// read adds to the buffer, which ends the validity of what front has returned.
func (s *socket) read() (found bool, err error) {
	if s.in == nil {
		s.in = bufpool.Get(socketBuffer)
	}
	s.start, s.end = 0, copy(s.in.B, s.in.B[s.start:s.end])
	switch n, errno := sys.Recv(s.fd, s.in.B[s.end:]); {
	case errno == 0 && n > 0:
		s.end += n
		return true, nil
	case errno == 0 && isCut(s.writeErr):
		err = os.NewSyscallError("send", s.writeErr)
	case errno == 0, errno == unix.ECONNRESET:
		err = io.EOF
	case !sys.Transient(errno):
		err = os.NewSyscallError("recv", errno)
	}
	if s.end == 0 {
		bufpool.Put(s.in)
		s.in = nil
	}
	return false, err
}

// isCut tells the errors of a network from those of a peer that has gone.
func isCut(err error) bool {
	return errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.ENETUNREACH)
}

// front returns the first packet once it is whole. Of one that is too long, it
// returns the header alone.
func (s *socket) front() []byte {
	if s.end-s.start < packetHeader {
		return nil
	}
	buffered := s.in.B[s.start:s.end]
	switch length := headerOf(buffered).length; {
	case length > maxPacket-packetHeader:
		return buffered[:packetHeader]
	case packetHeader+length <= len(buffered):
		return buffered[: packetHeader+length : packetHeader+length]
	}
	return nil
}

func (s *socket) skip(packet []byte) { s.start += len(packet) }

func (s *socket) discard() { s.start = s.end }

func (s *socket) close(used bool) error {
	if s.fd < 0 {
		return nil
	}
	if used && !s.lost {
		// An unread notice would have the kernel reset the connection, and drop our last packets.
		s.discard()
		_, _ = s.read()
		s.write()
	}
	bufpool.Put(s.in)
	return unix.Close(s.fd)
}
