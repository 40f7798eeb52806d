package ucp

import "sync/atomic"

var raceClock atomic.Uint64

// raceSync shows the race detector that a frame is sent before it is received,
// which it cannot see through shared memory.
func raceSync() {
	if raceEnabled {
		raceClock.Add(1)
	}
}
