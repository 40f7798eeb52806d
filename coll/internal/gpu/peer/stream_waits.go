package peer

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/accel"
)

// With sharers, a stream may wait while no kernel runs. So the watchdog does for those waits what kernels do for their own.

func (s *sharer) hasRequested(queue int) bool {
	state, _ := s.page.Requests[queue].Load()
	return state&accel.PeerRequested != 0
}

func (s *sharer) hasReached(queue int) bool { return s.page.Served[queue].Reached.Load() != 0 }

// lateFollowers returns the sharers that have a leader, and have not requested a collective.
func (s *sharing) lateFollowers() (ranks []int) {
	for _, other := range s.sharers {
		if other != s.leader() && !other.hasRequested(accel.PeerCollectives) {
			ranks = append(ranks, other.Rank)
		}
	}
	return ranks
}

// awaitedByStreamLocked is awaitedLocked for a stream that waits for a request, or for the end of its own.
func (w *watchdog) awaitedByStreamLocked(queue int) (ranks []int, launch uint32) {
	s := w.sharing
	if server := s.serverOf(queue); server != nil {
		state, taken := w.words.Requests[queue].Load()
		switch {
		case !state.IsDescribed():
			return nil, 0
		case queue != accel.PeerCollectives:
			return []int{server.Rank}, server.page.Served[accel.PeerReceives+s.rank].Launches.Load()
		case !taken:
			ranks = s.lateFollowers()
		}
		return append([]int{server.Rank}, ranks...), server.page.Served[queue].Launches.Load()
	}
	served := &w.words.Served[queue]
	switch sender := s.find(queue - accel.PeerReceives); {
	case served.Reached.Load() == 0:
	case queue == accel.PeerCollectives:
		ranks = s.lateFollowers()
	case sender != nil && !sender.hasRequested(accel.PeerSends+s.rank):
		ranks = []int{sender.Rank}
	}
	return ranks, served.Launches.Load()
}

// failRequestsLocked reports a request of this rank as failed if it waits for a rank that is gone.
func (w *watchdog) failRequestsLocked() {
	gone := w.words.Gone.Load()
	for queue := 0; queue < accel.PeerReceives && gone != 0 && w.abortedAt.IsZero(); queue++ {
		if w.sharing.serverOf(queue) == nil {
			continue
		}
		ranks, _ := w.awaitedByStreamLocked(queue)
		if i := slices.IndexFunc(ranks, func(rank int) bool { return gone>>rank&1 != 0 }); i >= 0 {
			w.words.Failure.CompareAndSwap(0, uint32(accel.NewPeerFailure(queue, ranks[i], accel.PeerGone)))
		}
	}
}

// releaseFromSharersLocked keeps this rank's streams from waiting for requests that will not come. Their kernels then fail.
func (w *watchdog) releaseFromSharersLocked() {
	s := w.sharing
	for _, other := range s.all() {
		if w.abortedAt.IsZero() && w.words.Gone.Load()>>other.Rank&1 == 0 {
			continue
		}
		other.page.Requests[accel.PeerSends+s.rank].Release()
		if s.leader() == nil {
			other.page.Requests[accel.PeerCollectives].Release()
		}
	}
}

// maxGroupDelay is how long the receives of a Group wait for each other's senders. It is several time slices of the GPU.
const maxGroupDelay = 20 * time.Millisecond

// delayingWait is the wait of a stream for one sender, which delays the other receives of its kernel.
type delayingWait struct {
	launch uint32
	since  time.Time // zero while there is no such wait
}

// endGroupDelays lets a kernel start without a sender that is late, since that sender may be waiting for
// another of the kernel's receives. The kernel then polls for it. The caller holds watchdog.mu.
func (s *sharing) endGroupDelays(words *accel.PeerWords, now time.Time) {
	for _, sender := range s.all() {
		served := &words.Served[accel.PeerReceives+sender.Rank]
		launch := served.Launches.Load()
		switch wait := &sender.delayingWait; {
		case served.Reached.Load() != accel.PeerDelaysOthers || sender.hasRequested(accel.PeerSends+s.rank):
			*wait = delayingWait{}
		case wait.since.IsZero() || wait.launch != launch:
			*wait = delayingWait{launch, now}
		case now.Sub(wait.since) >= maxGroupDelay:
			sender.page.Requests[accel.PeerSends+s.rank].Release()
		}
	}
}
