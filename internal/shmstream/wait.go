package shmstream

import (
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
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
// waiting for it. So at most maxYielders calls poll, and with more processors than that, no other call yields.
const (
	// denseFrom is the number of short gaps from which calls or wake-ups count as frequent.
	denseFrom    = 8
	maxShortGaps = 4 * denseFrom

	maxYielders    = 4
	maxYields      = 3
	shortWakeUpGap = 30 * time.Microsecond
	yieldPeriod    = 2 * time.Millisecond
)

var (
	epoch = time.Now()
	// pollers counts the calls of this process that poll.
	pollers atomic.Int32
	wakeUps history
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

// waiter runs the calls of one direction, one at a time. It sleeps on a descriptor of its own for
// this side's eventfd, whose read deadline is that of the direction. Nobody reads the eventfd, since
// Go's poller reports each write to it.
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

func (w *waiter) open(file *os.File, waiting *atomic.Uint32, spin time.Duration, step func() bool) {
	w.file, w.waiting, w.spin, w.step = file, waiting, spin, step
	w.processors = runtime.GOMAXPROCS(0)
	w.raw, _ = file.SyscallConn() // it fails only for a nil file
	w.stepOnceFunc, w.stepOrArmFunc = w.stepOnce, w.stepOrArm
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
	mayYield := w.processors <= maxYielders
	for i := 0; i < maxYields && mayYield && !w.done && err == nil && shouldYield(); i++ {
		err = w.yieldAndStep()
	}
	if !w.done && err == nil {
		err = w.raw.Read(w.stepOrArmFunc)
		if mayYield {
			wakeUps.note(now(), shortWakeUpGap)
		}
	}
	w.calls.note(now(), w.spin)
	return err
}

func shouldYield() bool {
	return wakeUps.isDense() && now()-time.Duration(wakeUps.last.Load()) < yieldPeriod
}

func (w *waiter) poll() (err error) {
	defer pollers.Add(-1)
	count := pollers.Add(1)
	if int(count) > min(w.processors/2, maxYielders) {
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
