package host

import (
	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/ucm"
)

// Negotiate takes the steps that compare or exchange what a signature has no room for. It returns
// true if that has ended the call: it has failed, or it has run in windows.
func (h *Backend) Negotiate(k *op.Call) (ended bool) {
	h.ExchangeLengths(k)
	h.ExchangeFactors(k, k.FactorBuffer)
	return h.TryWindows(k)
}

// ExchangeLengths checks each block of a Varying call with the rank at its other end, and sets
// k.Longest and k.Lengths. It does nothing for other calls. Only a rank that has a list can see
// a mismatch, so a second step tells all ranks.
func (h *Backend) ExchangeLengths(k *op.Call) {
	if !k.Has(op.Varying) {
		return
	}
	list := k.Recv.List
	var expected []int // for each block of the list, the length that the rank at its other end has
	if k.Kind == op.AllToAll {
		expected = h.allToAllLengths(k)
	} else {
		for _, words := range h.AllGatherWords(k.Longest) {
			expected = append(expected, words[0])
		}
		k.Lengths = expected
		if k.Traits().InputPerRank {
			list = k.Send.List
		}
	}
	if !h.OK() {
		return
	}

	const noMismatch = -1
	peer := noMismatch
	var ownLength, peerLength int
	for rank, b := range list {
		k.Longest = max(k.Longest, b.Len())
		if b.Len() != expected[rank] && peer == noMismatch {
			peer, ownLength, peerLength = rank, b.Len(), expected[rank]
		}
	}
	for rank, words := range h.AllGatherWords(k.Longest, peer, ownLength, peerLength) {
		k.Longest = max(k.Longest, words[0])
		if words[1] != noMismatch {
			h.Fail(fault.Mismatch("in %s, rank %d has a block of %d bytes for rank %d, whose own has %d", k.Name(), rank, words[2], words[1], words[3]))
		}
	}
}

// allToAllLengths returns the number of bytes that each rank sends to this one.
func (h *Backend) allToAllLengths(k *op.Call) []int {
	sent, received := make([]int64, h.Size()), make([]int64, h.Size())
	for rank, b := range k.Send.List {
		sent[rank] = int64(b.Len())
	}
	exchange := op.NewCall(op.AllToAll, ucm.Slice(sent), ucm.Slice(received))
	h.Fail(exchange.Check(h.Rank(), h.Size()))
	if h.OK() {
		h.MoveData(exchange)
	}
	lengths := make([]int, h.Size())
	for rank, n := range received {
		lengths[rank] = int(n)
	}
	return lengths
}

// ExchangeFactors sets k.Scales in a Premultiplied call, and does nothing for other calls.
// If this rank's factor is stored, it is read from the given buffer.
func (h *Backend) ExchangeFactors(k *op.Call, stored ucm.Buffer) {
	if !k.Has(op.Premultiplied) {
		return
	}
	var own reduce.Scalar
	switch {
	case !k.Factor.Stored:
		var err error
		own, err = k.Factor.Scalar(k.DType)
		h.Fail(err)
	case !k.Has(op.OnKernels): // kernels read a stored factor themselves
		element := make([]byte, stored.Len())
		h.Copy(ucm.Bytes(element), stored)
		own = reduce.Type(k.DType).Scalar(element)
	}
	for _, words := range h.AllGatherWords(int(own)) {
		k.Scales = append(k.Scales, reduce.Scalar(words[0]))
	}
}
