package peer

import (
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/diag/ranklist"
)

// waitTracker follows the ranks that kernels report in accel.PeerWords.Waiting.
type waitTracker struct {
	timers       [accel.PeerQueues]fault.WaitTimer
	awaitedSince [accel.MaxPeerRanks]time.Time // zero while no kernel waits for the rank
	leftAt       [accel.MaxPeerRanks]time.Time // zero until the rank is known to have left
}

// slowCall has the arguments of Monitor.LogSlowCall.
type slowCall struct {
	call, missing string
	waited        time.Duration
}

// awaitedLocked returns the ranks that the running launch of a queue has long waited for, and a number for that launch.
func (w *watchdog) awaitedLocked(queue int) (ranks []int, launch uint32) {
	for rank := range w.monitor.Size() {
		if word := w.words.Waiting[queue][rank].Load(); word != 0 {
			ranks = append(ranks, rank)
			launch = word
		}
	}
	if ranks == nil && w.sharing != nil {
		return w.awaitedByStreamLocked(queue)
	}
	return ranks, launch
}

// lateStreamsLocked says which streams keep a queue's oldest launch from ending.
func (w *watchdog) lateStreamsLocked(queue int) error {
	late, _ := w.awaitedLocked(queue)
	if leader := w.sharing.leader(); queue == accel.PeerCollectives && leader != nil && len(late) > 1 && leader.hasReached(queue) {
		late = slices.DeleteFunc(late, func(rank int) bool { return rank == leader.Rank })
	}
	if late == nil {
		late = []int{w.monitor.Rank}
	}
	return fmt.Errorf("the GPU stream of rank %s had not reached the call", ranklist.Fold(late))
}

// trackWaitsLocked tells the kernels which of the ranks that they wait for have left. It returns the waits that are due to be logged.
//
// The kernel decides whether a rank that has left makes a call fail. The rank may have finished its part first.
func (w *watchdog) trackWaitsLocked(now time.Time) (slow []slowCall) {
	t := &w.waits
	elapsed := min(now.Sub(w.checkedAt), time.Second)
	w.checkedAt = now
	var isAwaited [accel.MaxPeerRanks]bool
	for queue := range t.timers {
		ranks, launch := w.awaitedLocked(queue)
		if ranks == nil {
			continue
		}
		for _, rank := range ranks {
			isAwaited[rank] = true
		}
		waited := t.timers[queue].Add(int64(launch), elapsed, w.monitor.SlowCall)
		if waited > 0 && w.unconfirmed == 0 { // the host's part of a call logs the ranks that have not made it
			slow = append(slow, slowCall{describeQueue(queue), w.lateStreamsLocked(queue).Error(), waited.Round(time.Millisecond)})
		}
	}
	for rank, peer := range w.monitor.Peers {
		switch {
		case !isAwaited[rank] || rank == w.monitor.Rank:
			t.awaitedSince[rank] = time.Time{}
		case t.awaitedSince[rank].IsZero():
			t.awaitedSince[rank] = now
		case t.leftAt[rank].IsZero():
			if peer.HasLeft(t.awaitedSince[rank]) {
				t.leftAt[rank] = now
			}
		case now.Sub(t.leftAt[rank]) >= gpu.ExitGrace:
			w.words.Gone.Or(1 << rank)
		}
	}
	w.failRequestsLocked()
	return slow
}

func describeQueue(queue int) string {
	switch {
	case queue >= accel.PeerReceives:
		return "the kernel of a Recv"
	case queue >= accel.PeerSends:
		return "the kernel of a Send"
	}
	return "the kernel of a collective"
}
