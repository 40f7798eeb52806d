package shmstream

import (
	"io"
	"sync"
	"syscall"
)

type reader struct {
	stream *Stream
	peer   sleeper // the ring's writer

	mu       sync.Mutex // held during a Read; guards the rest
	ring     ring
	waiter   waiter
	position uint64

	// These are the argument and the results of the running Read.
	into []byte
	n    int
	err  error
}

// Read returns io.EOF after the last byte, once the peer has closed its direction or exited. As on a
// socket, it fails after the deadline even if bytes are waiting.
func (s *Stream) Read(p []byte) (int, error) {
	r := &s.reader
	if len(p) == 0 {
		return 0, s.closedError(r.waiter.raw.Control(func(uintptr) {}))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.into, r.n, r.err = p, 0, nil
	err := r.waiter.run()
	r.into = nil
	if err != nil {
		return 0, s.closedError(err)
	}
	return r.n, r.err
}

func (r *reader) writerHasEnded() bool {
	return r.ring.writerClosed.Load() != 0 || r.stream.peerGone.Load()
}

func (r *reader) step() (done bool) {
	ended := r.writerHasEnded() // first, so that written is then final
	available := r.ring.written.Load() - r.position
	r.stream.raceClock.Sync()
	switch {
	case available > ringSize:
		r.err = ErrCorrupt
		return true
	case available == 0 && r.ring.writerClosed.Load() == endedByReset:
		r.err = syscall.ECONNRESET
		return true
	case available == 0 && ended:
		r.err = io.EOF
		return true
	case available == 0:
		return false
	}
	origin := r.ring.origin.Load()
	for available > 0 && r.n < len(r.into) {
		n := copy(r.into[r.n:], r.ring.span(r.position, origin, available))
		r.n += n
		r.position += uint64(n)
		available -= uint64(n)
		r.ring.read.Store(r.position)
		r.peer.wake()
	}
	return true
}
