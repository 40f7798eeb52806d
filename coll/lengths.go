package coll

import "github.com/weft/weft/ucm"

// agreeOnLengths checks each block of a varying call with the rank at its other end.
// Only ranks that have a list can tell, so a second step brings all to one conclusion.
func (r *runner) agreeOnLengths(k *call) {
	list := k.recv.list
	var theirs []int // the length that each rank gives to the block that the list has for it
	if k.kind == allToAll {
		theirs = r.swapLengths(k)
	} else {
		for _, words := range r.tellAll(k.longest) {
			theirs = append(theirs, words[0])
		}
		k.lengths = theirs
		if k.traits().deals {
			list = k.send.list
		}
	}
	if !r.ok() {
		return
	}

	const nobody = -1
	peer, here, there := nobody, 0, 0
	for rank, b := range list {
		k.longest = max(k.longest, b.Len())
		if b.Len() != theirs[rank] && peer == nobody {
			peer, here, there = rank, b.Len(), theirs[rank]
		}
	}
	for rank, words := range r.tellAll(k.longest, peer, here, there) {
		k.longest = max(k.longest, words[0])
		if words[1] != nobody {
			r.fail(mismatch("in %s, rank %d has a block of %d bytes for rank %d, whose own has %d", k.name(), rank, words[2], words[1], words[3]))
		}
	}
}

// swapLengths returns the bytes that each rank sends to this one.
func (r *runner) swapLengths(k *call) []int {
	size := r.c.Size()
	ours, theirs := make([]int64, size), make([]int64, size)
	for rank, b := range k.send.list {
		ours[rank] = int64(b.Len())
	}
	swap := newCall(allToAll, ucm.Slice(ours), ucm.Slice(theirs))
	r.fail(swap.check(r.c.rank, size))
	if r.ok() {
		r.perform(swap)
	}
	lengths := make([]int, size)
	for rank, n := range theirs {
		lengths[rank] = int(n)
	}
	return lengths
}
