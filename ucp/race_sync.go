package ucp

import "github.com/weft/weft/internal/racesync"

const raceEnabled = racesync.Enabled

// raceSync tells the race detector that sending a frame happens before receiving it, which it
// cannot see through shared memory. Both ends find the same synchronization object by the
// workers' names.
func (e *Endpoint) raceSync() {
	if raceEnabled {
		racesync.Between(e.w.id.String(), e.peer.Worker).Sync()
	}
}
