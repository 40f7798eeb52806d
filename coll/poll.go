package coll

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/sys"
)

// poll waits for something that a GPU does, and that so wakes nobody.
func poll(spin time.Duration, done func() bool) {
	for start := time.Now(); !done(); {
		if waited := time.Since(start); waited < spin {
			runtime.Gosched()
			sys.Yield()
		} else {
			napAfter(waited)
		}
	}
}

// napAfter sleeps for a small part of the time waited so far, and the kernel's 50 µs of
// slack. Go's timers would round that up to a millisecond.
func napAfter(waited time.Duration) {
	span := unix.NsecToTimespec(int64(napSpan(waited)))
	_ = unix.Nanosleep(&span, nil) // a signal only makes it shorter
}

func napSpan(waited time.Duration) time.Duration {
	return min(waited/16+time.Microsecond, 10*time.Millisecond)
}
