// Package lock is a mutex for a holder that polls.
//
// Such a holder keeps the lock until somebody else wants it, so it must be able to
// tell, and it lets go between receiving and replying, so that must cost nothing.
// Unlock is one store and wakes nobody: the first of the waiting goroutines watches
// the lock, while the others sleep on an ordinary mutex.
package lock

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/cpu/fence"
)

// Lock is unlocked as its zero value.
type Lock struct {
	held    atomic.Uint32
	waiters atomic.Int32
	queue   sync.Mutex // held by the waiter that watches
}

// Lock takes the lock.
func (l *Lock) Lock() {
	if !l.held.CompareAndSwap(0, 1) {
		l.wait()
	}
}

// Unlock releases the lock.
func (l *Lock) Unlock() { fence.Release32(&l.held, 0) }

// Wanted reports whether a goroutine is waiting for the lock.
func (l *Lock) Wanted() bool { return l.waiters.Load() > 0 }

const (
	spins = 500 // a few hundred nanoseconds: longer than most holds
	// A hold that lasts longer than this is a driver's call, or a descheduled thread.
	yieldFor = 200 * time.Microsecond
	nap      = 50 * time.Microsecond
)

func (l *Lock) wait() {
	l.waiters.Add(1)
	l.queue.Lock()
	if !l.spin() {
		for start := time.Now(); !l.spin(); {
			if time.Since(start) < yieldFor {
				runtime.Gosched()
			} else {
				time.Sleep(nap)
			}
		}
	}
	l.waiters.Add(-1)
	l.queue.Unlock()
}

func (l *Lock) spin() bool {
	for range spins {
		if l.held.Load() == 0 && l.held.CompareAndSwap(0, 1) {
			return true
		}
	}
	return false
}

// Yield lets the goroutines that wait have the lock, which the caller has released.
// One on another core takes it at once; any other needs this core.
func (l *Lock) Yield() {
	for range spins {
		if !l.Wanted() {
			return
		}
	}
	runtime.Gosched()
}
