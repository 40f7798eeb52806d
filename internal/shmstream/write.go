package shmstream

import (
	"cmp"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft/internal/shmem"
)

const (
	// residentBytes is the start of the ring, which light traffic stays in and which is never released.
	residentBytes = 64 << 10
	// restartFrom is the offset from which the writer checks whether the ring is empty, so that it can
	// go back to the start.
	restartFrom = 8 << 10
	// trimAfter is how long the rest of the ring stays allocated without use.
	trimAfter = 500 * time.Millisecond
)

type writer struct {
	stream *Stream
	peer   sleeper // the ring's reader

	mu     sync.Mutex // held during a Write; guards the next group
	waiter waiter
	from   []byte // the argument and the results of the running Write
	n      int
	err    error

	// stepMu is held while the ring changes, and guards the rest. It is never held during a wait.
	stepMu           sync.Mutex
	ring             ring
	position, origin uint64
	read             uint64      // as it was last loaded
	ended            bool        // by CloseWrite or Close
	trimTimer        *time.Timer // nil while only residentBytes are in use
	usedRest         bool        // a write has passed residentBytes since trim last ran
}

// Write counts the bytes that are in the ring. The peer can read them even if this process then exits.
func (s *Stream) Write(p []byte) (int, error) {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	w.from, w.n, w.err = p, 0, nil
	err := w.waiter.run()
	w.from = nil
	return w.n, s.closedError(cmp.Or(err, w.err))
}

func (w *writer) step() (done bool) {
	w.stepMu.Lock()
	defer w.stepMu.Unlock()
	if w.ended || w.stream.peerGone.Load() || w.ring.readerClosed.Load() != 0 {
		w.err = syscall.EPIPE
		return true
	}
	for w.n < len(w.from) {
		room, err := w.room()
		if len(room) == 0 {
			w.err = err
			return err != nil
		}
		n := copy(room, w.from[w.n:])
		w.n += n
		w.position += uint64(n)
		w.stream.raceClock.Sync()
		w.ring.written.Store(w.position)
		w.peer.wake()
	}
	return true
}

// room returns where the next bytes go. It is empty if the ring is full.
func (w *writer) room() ([]byte, error) {
	offset := (w.position - w.origin) % ringSize
	if offset >= restartFrom || w.position-w.read == ringSize {
		w.read = w.ring.read.Load()
	}
	used := w.position - w.read
	if used > ringSize {
		return nil, ErrCorrupt
	}
	if used == 0 && offset >= restartFrom {
		w.origin = w.position
		w.ring.origin.Store(w.origin)
	}
	room := w.ring.span(w.position, w.origin, min(ringSize-used, uint64(len(w.from)-w.n)))
	w.usedRest = w.usedRest || (w.position-w.origin)%ringSize+uint64(len(room)) > residentBytes
	if w.usedRest && w.trimTimer == nil {
		w.trimTimer = time.AfterFunc(trimAfter, w.trim)
	}
	return room, nil
}

// end tells the reader that no more bytes follow.
func (w *writer) end(how uint32) {
	w.stepMu.Lock()
	defer w.stepMu.Unlock()
	w.ended = true
	w.stream.raceClock.Sync()
	w.ring.writerClosed.Store(how)
	w.peer.wake()
}

// forgetRing keeps trim from using the memory.
func (w *writer) forgetRing() {
	w.stepMu.Lock()
	defer w.stepMu.Unlock()
	w.ring = ring{}
}

// trim runs on trimTimer, and releases the pages beyond residentBytes if the ring is empty and has not needed them.
func (w *writer) trim() {
	w.stepMu.Lock()
	defer w.stepMu.Unlock()
	switch {
	case w.ring.bytes == nil: // the stream is closed
	case !w.usedRest && w.ring.read.Load() == w.position:
		w.read, w.origin = w.position, w.position
		w.ring.origin.Store(w.origin)
		_ = shmem.Discard(w.ring.bytes[residentBytes:]) // on failure the pages stay allocated, which is harmless
		w.trimTimer = nil
	default:
		w.usedRest = false
		w.trimTimer.Reset(trimAfter)
	}
}
