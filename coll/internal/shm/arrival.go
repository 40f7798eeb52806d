package shm

import "github.com/weft/weft/coll/internal/fault"

// Ranks can announce that they have reached the next step without publishing it. Unlike a
// published step, the announcement can be taken back. A rank's arrival word is twice the number
// of that step, plus 1 once the rank has stopped waiting for the others.

// Arrive announces that this rank has reached the next step.
func (x *Exchange) Arrive() { x.areas[x.me].arrival.Store(2 * (x.step + 1)) }

// GiveUp announces that this rank no longer waits for the others to arrive.
func (x *Exchange) GiveUp() { x.areas[x.me].arrival.Store(2*(x.step+1) + 1) }

// FirstMissing returns the first rank that has given up, or has neither arrived at the next step
// nor published it. It returns nil if all ranks are there.
func (x *Exchange) FirstMissing() (_ *fault.Peer, gaveUp bool) {
	next := x.step + 1
	for member := range x.areas {
		area := &x.areas[member]
		arrival := area.arrival.Load()
		if arrival == 2*next+1 || arrival != 2*next && area.steps[next%2].Load() != next {
			return x.monitor.Peers[x.ranks[member]], arrival == 2*next+1
		}
	}
	return nil, false
}

// SpinForArrivals polls for a few microseconds, or until the wait for arrivals has a result.
func (x *Exchange) SpinForArrivals() {
	for i := 0; i < spinCount/2 && x.maySpin(); i++ {
		if missing, gaveUp := x.FirstMissing(); missing == nil || gaveUp {
			return
		}
	}
}
