package sys

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Yield lets another runnable thread have this core.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// A yield that runs another thread takes at least switchTime. With some processors and mitigations, a
// yield that runs no other thread takes nearly as long, but at most slowestEmptyYield.
const (
	switchTime        = 1500 * time.Nanosecond
	slowestEmptyYield = 1500 * time.Nanosecond
)

// shortestYield is the duration of the shortest yield so far, or 0.
var shortestYield atomic.Int64

// YieldRanOthers reports whether a Yield that took this long probably ran another thread.
func YieldRanOthers(took time.Duration) bool { return ranOthers(&shortestYield, took) }

func ranOthers(shortest *atomic.Int64, took time.Duration) bool {
	empty := time.Duration(shortest.Load())
	if empty == 0 || took < empty {
		empty = took
		shortest.Store(int64(took))
	}
	return took >= max(switchTime, 2*min(empty, slowestEmptyYield))
}
