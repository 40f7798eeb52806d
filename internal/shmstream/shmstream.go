// Package shmstream is a byte stream between two processes of one user on one host, which behaves as a
// socket does.
//
// Each direction has a ring in shared memory, and two eventfds on which its reader and its writer sleep. A Unix socket
// shows when the peer has closed or exited. A stream shares no lock with any other, so many streams use
// many cores.
//
// Both sides hold all eventfds, so either could make the other's writes to them block. That is why
// the peer must be trusted.
package shmstream

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/racesync"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/internal/sys"
)

// Stream is one side of a connection. Any goroutine may call its methods.
type Stream struct {
	reader reader
	writer writer

	memory    []byte
	socket    *os.File // nil until Start
	peerGone  atomic.Bool
	closed    atomic.Bool
	raceClock racesync.Clock
}

// The two sides. Each writes the ring with its number.
const (
	dialer = iota
	acceptor
)

// The files that Create returns are the reader's and the writer's eventfd of each ring, and then the memory.
const (
	memoryFile = 4
	fileCount  = memoryFile + 1
)

func readerEvent(ring int) int { return 2 * ring }
func writerEvent(ring int) int { return 2*ring + 1 }

// Create returns the acceptor's stream, and the files that the dialer passes to Open. The caller closes
// those. While traffic is dense, a call that waits polls for up to spin.
func Create(spin time.Duration) (*Stream, []*os.File, error) {
	var files []*os.File
	for range memoryFile {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			sys.CloseFiles(files...)
			return nil, nil, os.NewSyscallError("eventfd", err)
		}
		files = append(files, os.NewFile(uintptr(fd), "weft-event"))
	}
	file, memory, err := shmem.Create("weft-stream", memorySize)
	if err != nil {
		sys.CloseFiles(files...)
		return nil, nil, err
	}
	files = append(files, file)
	s, err := newStream(memory, files, acceptor, spin)
	if err != nil {
		sys.CloseFiles(files...)
		return nil, nil, err
	}
	return s, files, nil
}

// Open returns the dialer's stream. The caller closes the files.
func Open(files []*os.File, spin time.Duration) (*Stream, error) {
	if len(files) != fileCount {
		return nil, errors.New("the peer has sent no shared memory")
	}
	memory, err := shmem.Map(files[memoryFile], memorySize)
	if err != nil {
		return nil, err
	}
	return newStream(memory, files, dialer, spin)
}

// newStream takes over memory.
func newStream(memory []byte, events []*os.File, side int, spin time.Duration) (*Stream, error) {
	var fds []int
	for _, file := range events[:memoryFile] {
		fd, err := sys.DupConn(file)
		if err != nil {
			for _, fd := range fds {
				err = errors.Join(err, unix.Close(fd))
			}
			return nil, errors.Join(err, shmem.Unmap(memory))
		}
		fds = append(fds, fd)
	}
	s := &Stream{memory: memory}
	r, w := &s.reader, &s.writer
	r.stream, w.stream = s, s
	in, out := 1-side, side
	r.ring, w.ring = newRing(memory, in), newRing(memory, out)
	r.peer = sleeper{r.ring.writerWaiting, fds[writerEvent(in)]}
	w.peer = sleeper{w.ring.readerWaiting, fds[readerEvent(out)]}
	r.waiter.open(fds[readerEvent(in)], r.ring.readerWaiting, spin, r.step)
	w.waiter.open(fds[writerEvent(out)], w.ring.writerWaiting, spin, w.step)
	return s, nil
}

// Start takes over a non-blocking Unix socket to the peer, on which nothing more is sent. Call it before
// the first Read or Write. Both sides pass the same clock.
func (s *Stream) Start(socket int, clock racesync.Clock) {
	s.raceClock = clock
	s.socket = os.NewFile(uintptr(socket), "weft-stream")
	go func() {
		_, _ = s.socket.Read(make([]byte, 1)) // any result means that one side has ended
		s.peerGone.Store(true)
		s.reader.waiter.wake()
		s.writer.waiter.wake()
	}()
}

// closedError turns the error of a closed file into that of a closed socket.
func (s *Stream) closedError(err error) error {
	if err != nil && s.closed.Load() {
		return net.ErrClosed
	}
	return err
}

// CloseWrite ends this direction: the peer reads what was written, and then io.EOF.
func (s *Stream) CloseWrite() error {
	return s.closedError(s.writer.waiter.raw.Control(func(ownEvent uintptr) {
		s.writer.end(endedInOrder)
		sys.Signal(int(ownEvent)) // for a Write that waits
	}))
}

// Close returns at once. The peer can still read what was written.
func (s *Stream) Close() error { return s.close(endedInOrder) }

// Abort is Close for a stream that nobody has read. The peer's Read then fails with ECONNRESET.
func (s *Stream) Abort() error { return s.close(endedByReset) }

func (s *Stream) close(how uint32) error {
	wasClosed := s.closed.Swap(true)
	if wasClosed {
		return net.ErrClosed
	}
	r, w := &s.reader, &s.writer
	r.ring.readerClosed.Store(1)
	// These return when no call uses the files any more, and so none uses the memory or the peer's eventfds.
	err := errors.Join(w.waiter.file.Close(), r.waiter.file.Close())
	w.end(how)
	w.forgetRing()
	if s.socket != nil {
		err = errors.Join(err, s.socket.Close())
	}
	return errors.Join(err, unix.Close(r.peer.event), unix.Close(w.peer.event), shmem.Unmap(s.memory))
}

// PeerHasLeft reports whether the peer has closed at least its own direction.
func (s *Stream) PeerHasLeft() bool {
	left := true
	_ = s.reader.waiter.raw.Control(func(uintptr) { left = s.reader.writerHasEnded() })
	return left
}

// HasUnread reports whether bytes from the peer wait to be read.
func (s *Stream) HasUnread() (unread bool) {
	r := &s.reader
	_ = r.waiter.raw.Control(func(uintptr) { unread = r.ring.written.Load() != r.ring.read.Load() })
	return unread
}

// SetReadDeadline is that of net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error {
	return s.closedError(s.reader.waiter.file.SetReadDeadline(t))
}

// SetWriteDeadline is that of net.Conn. The writer, too, waits for its eventfd to be readable.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	return s.closedError(s.writer.waiter.file.SetReadDeadline(t))
}
