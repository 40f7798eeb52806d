package vote

import (
	"slices"
	"time"
)

// This file is the failure detector. A mistake here can delay a decision or leave a live
// rank out, but it cannot produce a second decision.
//
// One rank, called the contact, pings all others and reports which are missing. It is the lowest rank
// that answers promptly. The other ranks ping only the contact and the ranks below it.

const (
	// StepInterval is the longest time between two calls of Step.
	StepInterval = 50 * time.Millisecond
	// ReplyTimeout is how long a rank may take to answer before it is called silent.
	ReplyTimeout = time.Second
	// DefaultSilenceTimeout is how long a silent rank is waited for if no rank has a deadline.
	DefaultSilenceTimeout = 30 * time.Second

	pingInterval = 250 * time.Millisecond
	// recheckInterval is how often lost ranks are asked, in case the network has healed.
	recheckInterval = 5 * time.Second
	// contactTimeout is how long the contact may take to answer, or to call Shrink, before the next
	// rank becomes the contact.
	contactTimeout = 500 * time.Millisecond
)

// SilenceTimeout returns how long to wait for a silent rank when this much time is left. The
// last quarter is kept for going on without the rank.
func SilenceTimeout(timeLeft time.Duration) time.Duration {
	return max(timeLeft-timeLeft/4, ReplyTimeout)
}

// peer is what a voter knows of another rank.
type peer struct {
	lost         bool          // its connection ended, and nothing has come from it since
	recheckUntil time.Duration // until then, this rank still waits for the lost rank
	separated    bool          // a decision includes either this rank or the peer, but not both

	// These are from its latest message in the running attempt.
	heard         bool
	shrinkRequest *ShrinkRequest
	missing       *Missing
	reportedAt    time.Duration

	asked       bool // a request has had no reply
	askedAt     time.Duration
	nextRequest time.Duration
}

func (p *peer) silence(now time.Duration) time.Duration {
	if !p.asked {
		return 0
	}
	return now - p.askedAt
}

func (p *peer) overdue(now time.Duration) bool { return p.silence(now) >= ReplyTimeout }

// timedOut reports whether p has been silent for too long. A zero deadline means none.
func (p *peer) timedOut(now, deadline time.Duration) bool {
	if deadline == 0 {
		return p.silence(now) >= DefaultSilenceTimeout
	}
	return p.silence(now) >= SilenceTimeout(deadline-p.askedAt)
}

// discountOwnPause restarts the silence of all peers if this rank has not been running,
// because their replies may be waiting to be read.
func (v *Voter) discountOwnPause(now time.Duration) {
	if now-v.lastStep >= ReplyTimeout {
		for rank := range v.peers {
			v.peers[rank].askedAt = now
		}
	}
	v.lastStep = now
}

// peerSummary sorts the ranks by their part in the running attempt.
type peerSummary struct {
	leader     int    // the lowest rank that is not lost, excluded or timed out
	contact    int    // the lowest such rank that answers promptly; it pings all ranks, and reports on them
	candidates []int  // the participants that this rank can go on with, itself included
	possible   []int  // the candidates, and the ranks that may still become candidates
	excluded   []bool // by rank
	waiting    bool   // some rank is not a participant yet, and has not timed out
	minority   bool   // all candidates allow a minority
	rejected   bool   // some rank excludes this one
	missing    Missing
}

func (v *Voter) summarizePeers(now time.Duration) peerSummary {
	deadline := v.earliestDeadline()
	s := peerSummary{leader: v.rank, contact: v.rank, minority: v.attempt.minority}
	s.excluded, s.rejected = v.exclusions()
	for rank := range v.peers {
		p := &v.peers[rank]
		switch {
		case rank == v.rank:
			s.candidates = append(s.candidates, rank)
			s.possible = append(s.possible, rank)
		case p.lost:
			s.missing.Dead = append(s.missing.Dead, rank)
			if now < p.recheckUntil && !s.excluded[rank] {
				s.waiting = true
				s.possible = append(s.possible, rank)
			}
		case s.excluded[rank]:
			s.missing.Absent = append(s.missing.Absent, rank)
		case p.timedOut(now, deadline):
			s.missing.Silent = append(s.missing.Silent, rank)
			if v.attempt.deadline != 0 { // if there is no quorum without this rank, wait for it until the deadline
				s.possible = append(s.possible, rank)
			}
		default:
			s.addAvailable(rank, p, now)
			late := p.heard && p.shrinkRequest == nil && now-v.attempt.started >= contactTimeout
			if !late && p.silence(now) < contactTimeout {
				s.contact = min(s.contact, rank)
			}
		}
	}
	return s
}

// addAvailable adds a rank that is not lost, excluded or timed out.
func (s *peerSummary) addAvailable(rank int, p *peer, now time.Duration) {
	s.leader = min(s.leader, rank)
	s.possible = append(s.possible, rank)
	if p.shrinkRequest == nil {
		s.waiting = true
	} else {
		s.candidates = append(s.candidates, rank)
		s.minority = s.minority && p.shrinkRequest.Minority
	}
	if p.overdue(now) {
		s.missing.Silent = append(s.missing.Silent, rank)
	} else if p.shrinkRequest == nil {
		s.missing.Absent = append(s.missing.Absent, rank)
	}
}

// earliestDeadline returns the first deadline of any participant, or zero.
func (v *Voter) earliestDeadline() time.Duration {
	earliest := v.attempt.deadline
	for rank := range v.peers {
		p := &v.peers[rank]
		if p.shrinkRequest == nil || p.shrinkRequest.TimeLeft <= 0 || p.overdue(v.lastStep) {
			continue // a rank that is silent itself must not shorten the wait
		}
		deadline := p.reportedAt + p.shrinkRequest.TimeLeft
		if deadline > v.lastStep && (earliest == 0 || deadline < earliest) {
			earliest = deadline
		}
	}
	return earliest
}

// exclusions returns the ranks that this one excludes, those that exclude this one, and
// those that the remaining participants exclude. Of two that exclude each other, the lower stays.
func (v *Voter) exclusions() (excluded []bool, rejected bool) {
	excluded = make([]bool, len(v.peers))
	for _, rank := range v.refused() {
		excluded[rank] = true
	}
	for rank := range v.peers {
		a := v.peers[rank].shrinkRequest
		switch {
		case a == nil || excluded[rank]:
		case slices.Contains(a.Excluded, v.rank):
			excluded[rank] = true
			rejected = true
		default:
			for _, other := range a.Excluded {
				excluded[other] = true
			}
		}
	}
	return excluded, rejected
}

// poll sends the requests that are due. Few ranks ask all others, since a connection between
// every pair would overload a large job. The rest ask only the ranks up to their contact.
func (v *Voter) poll(now time.Duration) {
	a := v.attempt
	last := a.summary.contact
	// A contact that allows a minority never ends with NoQuorum. If this rank needs a quorum, it must
	// ping all ranks itself to find out whether one is possible.
	if theirs := v.peers[last].shrinkRequest; last == v.rank || theirs != nil && theirs.Minority && !a.minority {
		last = len(v.peers) - 1
	}
	recheck := now >= a.recheckAt
	if recheck {
		a.recheckAt = now + recheckInterval
	}
	for rank := range v.peers {
		p := &v.peers[rank]
		wanted := rank <= last || p.asked
		switch {
		case rank == v.rank || p.separated || slices.Contains(a.excluded, rank):
		case p.lost && recheck:
			v.send(now, rank, Message{Kind: Ping})
		case !p.lost && wanted && now >= p.nextRequest:
			v.request(now, rank, a.ballot.requestFor(rank))
		}
	}
}

// request sends m, and sets when to repeat it. The interval grows while there is no reply, so
// that the messages to a stopped rank do not fill its buffer.
func (v *Voter) request(now time.Duration, to int, m Message) {
	p := &v.peers[to]
	if !p.asked {
		p.asked = true
		p.askedAt = now
	}
	p.nextRequest = now + max(pingInterval, p.silence(now)/2)
	v.send(now, to, m)
}
