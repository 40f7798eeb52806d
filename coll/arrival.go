package coll

import (
	"fmt"
	"time"
)

// A call runs as kernels only if all ranks have made it before its Post returns. Outside a
// Group, a Post has no context, and its caller may be what the peers wait for. So it offers
// nothing until they have arrived, and has the call staged if that takes too long.
//
// A rank's word of arrival is twice the step that it is about to take, plus 1 once it has given up.
const (
	postPatience = 500 * time.Millisecond
	// Ranks of one process may share a goroutine, and would pay for each call. Their patience
	// halves with each miss in a row, so many times at most.
	maxImpatience = 7
)

// awaitArrivals returns why the call is to be staged, if so. A failure of the Comm is left to the offer.
func (r *runner) awaitArrivals() (why error) {
	b := r.all.board
	if b == nil { // the rank is alone
		return nil
	}
	step, member := b.step+1, 0
	b.panels[b.me].arrival.Store(2 * step)
	settled := func() bool {
		for ; member < len(b.panels); member++ {
			switch p := &b.panels[member]; {
			case p.arrival.Load() == 2*step+1:
				why = fmt.Errorf("rank %d has waited too long for the others to post it", b.ranks[member])
				return true
			case p.arrival.Load() != 2*step && p.steps[step%2].Load() != step:
				return false
			}
		}
		return true
	}
	for i := 0; i < spins/2 && !b.crowded && !b.siblings && !settled(); {
		i++
	}
	if !settled() {
		patience, start := r.c.origin.config.postPatience>>r.impatience, time.Now()
		poll(b.patience, func() bool {
			r.checkLife()
			if settled() || !r.ok() || r.c.members[b.ranks[member]].gone.Load() {
				return true
			}
			if time.Since(start) > patience {
				why = fmt.Errorf("rank %d did not make the call within %s; a coll.Group waits longer, and serves several ranks of one goroutine", b.ranks[member], patience)
			}
			return why != nil
		})
	}
	if why == nil {
		r.impatience = 0
		return nil
	}
	b.panels[b.me].arrival.Store(2*step + 1)
	if b.siblings {
		r.impatience = min(r.impatience+1, maxImpatience)
	}
	return why
}
