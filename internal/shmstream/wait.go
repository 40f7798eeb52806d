package shmstream

import (
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weft/weft/internal/sys"
)

// A call that cannot go on waits in one of three ways:
//
//	its own calls follow each other closely   it polls for the spin time
//	the process wakes many streams            it yields a few times, since a yield costs less than a wake-up
//	otherwise, and after those                it sleeps in Go's network poller
//
// The runtime checks the network poller without delay only while a processor has nothing to run. So at most half
// of the processors poll, and a call yields only if the network poller has woken some call within the
// last yieldPeriod.
//
// Every runtime.Gosched takes the scheduler's one global lock. If many processors do that, they spend most of their time
// waiting for it. So the second way is used only at a limited rate, which falls as the number of processors grows.
const (
	// denseFrom is the number of short gaps from which calls or wake-ups count as frequent.
	denseFrom    = 8
	maxShortGaps = 4 * denseFrom

	maxYields      = 3
	shortWakeUpGap = 30 * time.Microsecond
	yieldPeriod    = 2 * time.Millisecond
	// yieldGap is the least time between two calls that yield, for each processor beyond the first two.
	yieldGap = 500 * time.Nanosecond
)

var (
	epoch = time.Now()
	// pollers counts the calls of this process that poll.
	pollers atomic.Int32
	wakeUps history
	// lastYield is when a call last began to yield.
	lastYield atomic.Int64
)

func now() time.Duration { return time.Since(epoch) }

// history tells whether events have followed each other closely. Concurrent updates may be lost.
type history struct {
	last      atomic.Int64
	shortGaps atomic.Int32
}

func (h *history) note(t, shortGap time.Duration) {
	count := h.shortGaps.Load()
	if t-time.Duration(h.last.Load()) >= shortGap {
		h.shortGaps.Store(count * 3 / 4)
	} else if count < maxShortGaps {
		h.shortGaps.Store(count + 1)
	}
	h.last.Store(int64(t))
}

func (h *history) isDense() bool { return h.shortGaps.Load() >= denseFrom }

// sleeper is the peer's end of a ring.
type sleeper struct {
	waiting *atomic.Uint32 // its flag in the shared memory
	event   int            // its eventfd
}

// wake signals the eventfd if the peer has set its flag.
func (s sleeper) wake() {
	sleeps := s.waiting.Load() != 0 && s.waiting.Swap(0) != 0
	if sleeps {
		sys.Signal(s.event)
	}
}

// waiter runs the calls of one direction, one at a time. It sleeps on an eventfd, whose read deadline is that of the
// direction. Nobody reads the eventfd, since Go's poller reports each write to it.
type waiter struct {
	file       *os.File
	raw        syscall.RawConn
	waiting    *atomic.Uint32 // our flag in the shared memory
	spin       time.Duration
	calls      history
	processors int // GOMAXPROCS when the stream was opened; reading it takes the scheduler's lock too

	// step moves bytes, and reports whether the call is over.
	step func() (done bool)
	done bool
	// These are stored because a method value allocates.
	stepOnceFunc, stepOrArmFunc func(uintptr) bool
}

func (w *waiter) open(event int, waiting *atomic.Uint32, spin time.Duration, step func() bool) {
	w.file = os.NewFile(uintptr(event), "weft-event")
	w.waiting, w.spin, w.step = waiting, spin, step
	w.processors = runtime.GOMAXPROCS(0)
	w.raw, _ = w.file.SyscallConn() // it fails only for a nil file
	w.stepOnceFunc, w.stepOrArmFunc = w.stepOnce, w.stepOrArm
}

// wake makes a call that sleeps try again. After Close it does nothing.
func (w *waiter) wake() {
	_ = w.raw.Control(func(event uintptr) { sys.Signal(int(event)) })
}

// run calls step until it reports true. It fails at the deadline, and after Close.
func (w *waiter) run() error {
	err := w.raw.Read(w.stepOnceFunc)
	if w.done || err != nil {
		return err
	}
	if w.calls.isDense() {
		err = w.poll()
	}
	if !w.done && err == nil {
		err = w.yieldBriefly()
	}
	if !w.done && err == nil {
		err = w.raw.Read(w.stepOrArmFunc)
		wakeUps.note(now(), shortWakeUpGap)
	}
	w.calls.note(now(), w.spin)
	return err
}

func (w *waiter) yieldBriefly() (err error) {
	t := now()
	if t-time.Duration(lastYield.Load()) < time.Duration(w.processors-2)*yieldGap {
		return nil
	}
	lastYield.Store(int64(t))
	for i := 0; i < maxYields && !w.done && err == nil && shouldYield(); i++ {
		err = w.yieldAndStep()
	}
	return err
}

func shouldYield() bool {
	return wakeUps.isDense() && now()-time.Duration(wakeUps.last.Load()) < yieldPeriod
}

func (w *waiter) poll() (err error) {
	defer pollers.Add(-1)
	count := pollers.Add(1)
	if int(count) > w.processors/2 {
		return nil
	}
	for end := now() + w.spin; !w.done && err == nil && now() < end; {
		err = w.yieldAndStep()
	}
	return err
}

func (w *waiter) yieldAndStep() error {
	runtime.Gosched()
	return w.raw.Read(w.stepOnceFunc)
}

func (w *waiter) stepOnce(uintptr) bool {
	w.done = w.step()
	return true
}

// stepOrArm reports false if the goroutine is to sleep until the eventfd is written.
func (w *waiter) stepOrArm(uintptr) bool {
	done := w.step()
	if !done {
		w.waiting.Store(1)
		done = w.step()
	}
	if done && w.waiting.Load() != 0 {
		w.waiting.Store(0)
	}
	return done
}
