package sys

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Yield lets another runnable thread have this core.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// A yield that runs another thread takes at least switchTime. With some processors and
// mitigations, one that runs nobody takes nearly as long, but no more than slowestBareYield.
const (
	switchTime       = 1500 * time.Nanosecond
	slowestBareYield = 1500 * time.Nanosecond
)

// bareYield is the shortest yield so far, or 0.
var bareYield atomic.Int64

// YieldRanOthers judges by the time that a Yield took.
func YieldRanOthers(took time.Duration) bool { return ranOthers(&bareYield, took) }

func ranOthers(shortest *atomic.Int64, took time.Duration) bool {
	bare := time.Duration(shortest.Load())
	if bare == 0 || took < bare {
		bare = took
		shortest.Store(int64(took))
	}
	return took >= max(switchTime, 2*min(bare, slowestBareYield))
}
