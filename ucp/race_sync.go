package ucp

import "github.com/weft/weft/internal/racesync"

const raceEnabled = racesync.Enabled

// raceSync shows the race detector that a frame is sent before it is received, which it
// cannot see through shared memory. Both ends find their clock by the workers' names.
func (e *Endpoint) raceSync() {
	if raceEnabled {
		racesync.Between(e.w.id.String(), e.peer.Worker).Sync()
	}
}
