// Package tlsrecord encrypts what follows wire-up on a TCP connection.
//
// A Session runs TLS in two phases. During wire-up it is an ordinary blocking
// net.Conn. Then the TCP transport takes it over, and no call waits. crypto/tls does
// all the cryptography, on top of two queues: a write to one always succeeds, and a
// read from the other fails with a temporary error when it is empty, after which
// crypto/tls carries on where it was.
//
// Carriers that cannot use TLS records derive a Cipher from the session instead.
// Stream is one of them.
package tlsrecord

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/pool/bufpool"
	"github.com/weft/weft/internal/sys"
)

// Link is a uct.Link that may have TLS on its TCP connection.
type Link interface {
	// Session returns nil if it has none.
	Session() *Session
}

// Carrier marks a uct.Iface that sends through a Link's Session.
type Carrier interface{ CarriesRecords() }

const (
	queueSize = 256 << 10
	// framing is more than records add to a queue's worth of data.
	framing = 2 << 10
)

// Session is one side of a TLS connection. The first Read or Seal ends the use of Conn.
type Session struct {
	Conn    *tls.Conn
	socket  socket
	fd      int
	starved bool // crypto/tls has nothing more without another recv

	isClient bool
}

// New returns a session whose handshake is yet to run.
func New(tcp *net.TCPConn, config *tls.Config, isClient bool) *Session {
	s := &Session{socket: socket{TCPConn: tcp}, isClient: isClient}
	if isClient {
		s.Conn = tls.Client(&s.socket, config)
	} else {
		s.Conn = tls.Server(&s.socket, config)
	}
	return s
}

// Take returns a new descriptor for the connection. The caller owns it, and the
// methods below use it.
func (s *Session) Take() (fd int, err error) {
	s.fd, err = sys.DupConn(s.socket.TCPConn)
	return s.fd, err
}

// Read decrypts at most one record into p. With nothing to read it returns 0 and nil.
func (s *Session) Read(p []byte) (int, error) {
	s.socket.taken = true
	for {
		if s.starved {
			if found, err := s.fill(); !found {
				return 0, err
			}
		}
		s.starved = false // If p faults, the record is still there for the next call.
		n, err := s.Conn.Read(p)
		s.starved = errors.Is(err, unix.EAGAIN)
		switch {
		case n > 0:
			return n, nil // a lasting error comes again
		case !s.starved:
			return 0, err
		}
	}
}

func (s *Session) fill() (bool, error) {
	in := &s.socket.in
	n, errno := sys.Recv(s.fd, in.room())
	switch {
	case sys.Transient(errno):
		return false, nil
	case errno != 0:
		return false, os.NewSyscallError("recv", errno)
	case n == 0:
		return false, io.EOF // the layers above tell a close from a cut
	}
	in.end += n
	return true, nil
}

// Buffered reports whether Read may get somewhere although the socket is not readable.
func (s *Session) Buffered() bool { return !s.starved }

// Seal encrypts as much of p as there is room for, and returns how much that was.
func (s *Session) Seal(p []byte) (int, error) {
	s.socket.taken = true
	n := min(len(p), queueSize-framing-s.socket.out.end)
	if n <= 0 {
		return 0, nil
	}
	return s.Conn.Write(p[:n])
}

// Flush sends what is sealed, and reports whether all of it is gone.
func (s *Session) Flush() (bool, error) {
	out := &s.socket.out
	if out.empty() {
		return true, nil
	}
	n, errno := sys.Send(s.fd, out.content())
	switch {
	case errno == 0:
		out.drop(n)
	case !sys.Transient(errno):
		return false, os.NewSyscallError("send", errno)
	}
	return out.empty(), nil
}

// Trim gives back the queues that are empty.
func (s *Session) Trim() {
	s.socket.in.trim()
	s.socket.out.trim()
}

// socket is what crypto/tls reads and writes.
type socket struct {
	*net.TCPConn
	taken   bool
	in, out queue

	// These describe the record that is being read during wire-up.
	header     [tlsHeader]byte
	headerRead int
	bodyLeft   int
}

// tlsHeader is the size of a TLS record's header, which ends with the body's length.
const tlsHeader = 5

// readWithinRecord never reads past the end of a TLS record. crypto/tls would read
// ahead, and what follows wire-up may belong to a carrier that has its own format.
func (s *socket) readWithinRecord(p []byte) (int, error) {
	if s.bodyLeft > 0 {
		n, err := s.TCPConn.Read(p[:min(len(p), s.bodyLeft)])
		s.bodyLeft -= n
		return n, err
	}
	n, err := s.TCPConn.Read(p[:min(len(p), tlsHeader-s.headerRead)])
	s.headerRead += copy(s.header[s.headerRead:], p[:n])
	if s.headerRead == tlsHeader {
		s.headerRead = 0
		s.bodyLeft = int(binary.BigEndian.Uint16(s.header[tlsHeader-2:]))
	}
	return n, err
}

func (s *socket) Read(p []byte) (int, error) {
	switch {
	case !s.taken:
		return s.readWithinRecord(p)
	case s.in.empty():
		return 0, unix.EAGAIN
	}
	n := copy(p, s.in.content())
	s.in.drop(n)
	return n, nil
}

func (s *socket) Write(p []byte) (int, error) {
	if !s.taken {
		return s.TCPConn.Write(p)
	}
	room := s.out.room()
	if len(p) > len(room) { // Seal sees to it that only answers to the peer's own TLS messages can be
		return 0, fmt.Errorf("the peer asks for more TLS messages than it reads: %w", unix.ENOBUFS)
	}
	s.out.end += copy(room, p)
	return len(p), nil
}

// queue holds buffer[start:end].
type queue struct {
	buffer     *bufpool.Buffer
	start, end int
}

func (q *queue) empty() bool     { return q.start == q.end }
func (q *queue) content() []byte { return q.buffer.B[q.start:q.end] }

func (q *queue) room() []byte {
	if q.buffer == nil {
		q.buffer = bufpool.Get(queueSize)
	}
	return q.buffer.B[q.end:]
}

func (q *queue) drop(n int) {
	q.start += n
	if q.empty() {
		q.start, q.end = 0, 0
	}
}

func (q *queue) trim() {
	if q.empty() {
		bufpool.Put(q.buffer)
		q.buffer = nil
	}
}
