package accel

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// ErrStalled means that a transfer was stopped, or its stream let go early, to end a stall of the driver.
var ErrStalled = errors.New("the GPU's driver stalled behind the stream that waited for this transfer, so the transfer was stopped: " +
	"until a transfer posted on a stream has ended, do not free GPU memory or load a kernel (see CUDA_MODULE_LOADING=EAGER), " +
	"or else use the blocking call")

// stallTimeout is far longer than any copy or call takes that is not stalled.
const stallTimeout = 3 * time.Second

// stopTimeout is how long a transfer has to stop, before its stream is let go all the same.
const stopTimeout = time.Second

// BlockedStreams keeps a driver's held streams from deadlocking it. A hold may be waiting for
// a copy of ours, and a call that waits for the whole device, such as a free, keeps
// every copy from starting. So our own such calls wait until nothing is held. If the
// application makes one, or a copy shares a hardware queue with a held stream, every
// hold is broken: first its transfer is stopped, so that no peer gets what later kernels
// write, and then its stream is let go.
type BlockedStreams struct {
	mu         sync.Mutex
	changed    sync.Cond
	streams    map[*blockedStream]struct{}
	count      atomic.Int64 // of open
	draining   int
	probeTimer *time.Timer // nil unless one is due or running
}

type blockedStream struct {
	unblock func()
	stop    func(cause error) // nil once it has been called
	forced  bool
}

func (b *BlockedStreams) wait() {
	b.changed.L = &b.mu
	b.changed.Wait()
}

// Begin comes before a stream is made to wait for unblock, which must not block. While
// it is held, probe is called now and then to make a call that a stall would block.
// After a stall, stop is called on a goroutine of its own, and should bring about release.
func (b *BlockedStreams) Begin(unblock, probe func(), stop func(cause error)) (release func() error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.draining > 0 {
		b.wait()
	}
	if b.streams == nil {
		b.streams = map[*blockedStream]struct{}{}
	}
	s := &blockedStream{unblock: unblock, stop: stop}
	b.streams[s] = struct{}{}
	b.count.Add(1)
	if b.probeTimer == nil {
		b.probeTimer = time.AfterFunc(stallTimeout/8, func() { b.probeStall(probe) })
	}
	return func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.end(s)
		if s.forced {
			return ErrStalled
		}
		return nil
	}
}

func (b *BlockedStreams) end(s *blockedStream) {
	if _, blocked := b.streams[s]; blocked {
		delete(b.streams, s)
		s.unblock()
		if b.count.Add(-1) == 0 {
			b.changed.Broadcast()
		}
	}
}

func (b *BlockedStreams) probeStall(probe func()) {
	if stall := b.StartStallTimer(); stall.timer != nil {
		probe()
		stall.Stop()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.streams) > 0 {
		b.probeTimer.Reset(stallTimeout / 8)
	} else {
		b.probeTimer = nil
	}
}

// Drain makes a call that waits for the whole device, at a time when nothing is held.
// A later hold may go first, since an earlier one could be waiting for it.
func (b *BlockedStreams) Drain(call func() error) error {
	b.mu.Lock()
	for len(b.streams) > 0 {
		b.wait()
	}
	b.draining++
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.draining--
		b.changed.Broadcast()
	}()
	return call()
}

// StallTimer is on work of ours that a hold could stall.
type StallTimer struct{ timer *time.Timer }

// StartStallTimer breaks every hold unless it is stopped in time. It is free while nothing is
// held, as work does not get behind a later hold.
func (b *BlockedStreams) StartStallTimer() StallTimer {
	if b.count.Load() == 0 {
		return StallTimer{}
	}
	return StallTimer{time.AfterFunc(stallTimeout, b.stopAll)}
}

// Stop says that the work has ended.
func (t StallTimer) Stop() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

func (b *BlockedStreams) stopAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for s := range b.streams {
		if s.stop != nil {
			go s.stop(ErrStalled)
			s.stop = nil
			time.AfterFunc(stopTimeout, func() { b.forceUnblock(s) })
		}
	}
}

func (b *BlockedStreams) forceUnblock(s *blockedStream) {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, s.forced = b.streams[s]
	b.end(s)
}

// Any reports whether a stream is held.
func (b *BlockedStreams) Any() bool { return b.count.Load() > 0 }
