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

// stallPatience is far longer than any copy or call takes that is not stalled.
const stallPatience = 3 * time.Second

// stopPatience is how long a transfer has to stop, before its stream is let go all the same.
const stopPatience = time.Second

// BlockedStreams keeps a driver's held streams from deadlocking it. A hold may be waiting for
// a copy of ours, and a call that waits for the whole device, such as a free, keeps
// every copy from starting. So our own such calls wait until nothing is held. If the
// application makes one, or a copy shares a hardware queue with a held stream, every
// hold is broken: first its transfer is stopped, so that no peer gets what later kernels
// write, and then its stream is let go.
type BlockedStreams struct {
	mu       sync.Mutex
	changed  sync.Cond
	open     map[*hold]struct{}
	count    atomic.Int64 // of open
	draining int
	canary   *time.Timer // nil unless one is due or running
}

type hold struct {
	letGo  func()
	stop   func(cause error) // nil once it has been called
	broken bool
}

func (h *BlockedStreams) wait() {
	h.changed.L = &h.mu
	h.changed.Wait()
}

// Begin comes before a stream is made to wait for letGo, which must not block. While
// it is held, probe is called now and then to make a call that a stall would block.
// After a stall, stop is called on a goroutine of its own, and should bring about release.
func (h *BlockedStreams) Begin(letGo, probe func(), stop func(cause error)) (release func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.draining > 0 {
		h.wait()
	}
	if h.open == nil {
		h.open = map[*hold]struct{}{}
	}
	one := &hold{letGo: letGo, stop: stop}
	h.open[one] = struct{}{}
	h.count.Add(1)
	if h.canary == nil {
		h.canary = time.AfterFunc(stallPatience/8, func() { h.sing(probe) })
	}
	return func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.end(one)
		if one.broken {
			return ErrStalled
		}
		return nil
	}
}

func (h *BlockedStreams) end(one *hold) {
	if _, open := h.open[one]; open {
		delete(h.open, one)
		one.letGo()
		if h.count.Add(-1) == 0 {
			h.changed.Broadcast()
		}
	}
}

func (h *BlockedStreams) sing(probe func()) {
	if watch := h.StartStallTimer(); watch.timer != nil {
		probe()
		watch.Stop()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.open) > 0 {
		h.canary.Reset(stallPatience / 8)
	} else {
		h.canary = nil
	}
}

// Drain makes a call that waits for the whole device, at a time when nothing is held.
// A later hold may go first, since an earlier one could be waiting for it.
func (h *BlockedStreams) Drain(call func() error) error {
	h.mu.Lock()
	for len(h.open) > 0 {
		h.wait()
	}
	h.draining++
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.draining--
		h.changed.Broadcast()
	}()
	return call()
}

// StallTimer is on work of ours that a hold could stall.
type StallTimer struct{ timer *time.Timer }

// StartStallTimer breaks every hold unless it is stopped in time. It is free while nothing is
// held, as work does not get behind a later hold.
func (h *BlockedStreams) StartStallTimer() StallTimer {
	if h.count.Load() == 0 {
		return StallTimer{}
	}
	return StallTimer{time.AfterFunc(stallPatience, h.breakAll)}
}

// Stop says that the work has ended.
func (w StallTimer) Stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (h *BlockedStreams) breakAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for one := range h.open {
		if one.stop != nil {
			go one.stop(ErrStalled)
			one.stop = nil
			time.AfterFunc(stopPatience, func() { h.force(one) })
		}
	}
}

func (h *BlockedStreams) force(one *hold) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, one.broken = h.open[one]
	h.end(one)
}

// Any reports whether a stream is held.
func (h *BlockedStreams) Any() bool { return h.count.Load() > 0 }
