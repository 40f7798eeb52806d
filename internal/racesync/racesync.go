// Package racesync shows the race detector the order that shared memory gives to
// goroutines of one process. The detector sees only Go's own memory, so without this
// it would report a race between a sender and the receiver of its message.
//
// Each connection or exchange has a clock of its own. One clock for all would order
// goroutines that never communicate, and hide the races between them.
package racesync

import (
	"hash/maphash"
	"sync/atomic"
)

// Clock is a point of synchronization. Without the race detector it does nothing.
type Clock uint16

var (
	seed = maphash.MakeSeed()

	// A table needs no lock, which would itself order goroutines, and no cleanup.
	// Two names that share an entry can hide a race, but never cause a false report.
	clocks [1 << 16]atomic.Uint32
)

// Named returns the clock that all users of the name share.
func Named(name string) Clock { return Clock(maphash.String(seed, name)) }

// Between returns the clock of two parties, in either order.
func Between(a, b string) Clock { return Named(a) + Named(b) }

// Sync orders the caller after all earlier callers on this clock.
func (c Clock) Sync() {
	if Enabled {
		clocks[c].Add(1)
	}
}
