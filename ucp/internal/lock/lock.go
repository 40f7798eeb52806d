// Package lock is a mutex for a holder that polls.
//
// Such a holder keeps the lock until another goroutine wants it, so Wanted tells it when that
// is the case. It also unlocks between a receive and the reply, so Unlock must be cheap: it is
// one store and wakes nobody. Instead the first waiter spins on the lock, while the other
// waiters sleep on an ordinary mutex.
package lock

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/cpu/fence"
)

// Lock is a mutex. Its zero value is unlocked.
type Lock struct {
	held    atomic.Uint32
	waiters atomic.Int32
	queue   sync.Mutex // held by the waiter that spins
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
	// A hold that lasts longer than yieldFor is a driver call or a descheduled thread, so the
	// waiter then sleeps between attempts.
	yieldFor      = 200 * time.Microsecond
	retryInterval = 50 * time.Microsecond
)

func (l *Lock) wait() {
	l.waiters.Add(1)
	l.queue.Lock()
	if !l.spin() {
		for start := time.Now(); !l.spin(); {
			if time.Since(start) < yieldFor {
				runtime.Gosched()
			} else {
				time.Sleep(retryInterval)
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

// Yield gives the waiters time to take the lock, which the caller has released. A waiter on
// another core takes it during the spin; any other needs this goroutine to yield.
func (l *Lock) Yield() {
	for range spins {
		if !l.Wanted() {
			return
		}
	}
	runtime.Gosched()
}
