package coll

import "slices"

// numbering gives, for each rank of a new Comm, its number in the Comm that it was made from.
// Until Split or Shrink has returned, the caller knows only those numbers, so errors use them.
// The nil numbering changes nothing.
type numbering []int

// of returns a rank that is out of range unchanged, since it may come from a peer.
func (n numbering) of(rank int) int {
	if rank < 0 || rank >= len(n) {
		return rank
	}
	return n[rank]
}

// all translates a list, and sorts it.
func (n numbering) all(ranks []int) []int {
	var translated []int
	for _, rank := range ranks {
		translated = append(translated, n.of(rank))
	}
	slices.Sort(translated)
	return translated
}

func (n numbering) blame(e RankError) *RankError {
	return &RankError{Dead: n.all(e.Dead), Silent: n.all(e.Silent), Absent: n.all(e.Absent)}
}

// renumbered returns e for an error message.
func (e *transferError) renumbered(n numbering) *transferError {
	if e.peer == nil {
		return e
	}
	return &transferError{&member{rank: n.of(e.peer.rank)}, e.err}
}

// numberingFor returns the numbering for the errors of a call. Call 0 sets the Comm up.
func (c *Comm) numberingFor(call int64) numbering {
	if call == 0 {
		return c.parentRanks
	}
	return nil
}
