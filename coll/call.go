package coll

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/ucm"
)

// call holds the arguments of a collective on this rank.
type call struct {
	signature
	send, recv   blocks
	factor       factor
	factorBuffer ucm.Buffer // of one that is stored, once the call is checked
	ordering
	// body is what a call that manages the Comm does after its agreement.
	body func(*runner)

	longest int   // bytes in the longest block of any rank
	lengths []int // of a varying call, the bytes in each rank's block
	// These two make a reduction's job; scales is by rank.
	scales  []reduce.Scalar
	divisor int
}

// blocks is a call's input or output: one block, or one for each rank.
type blocks struct {
	whole ucm.Buffer
	list  []ucm.Buffer // of a varying call, in the place of whole
	size  int          // of a block, if whole is split
}

func (b *blocks) at(rank int) ucm.Buffer {
	switch {
	case b.list != nil:
		return b.list[rank]
	case b.size > 0:
		return b.whole.Sub(rank*b.size, b.size)
	}
	return b.whole
}

// plain reports whether whole is one piece of host memory, or empty.
func (b *blocks) plain() bool { return len(b.whole.Bytes()) == b.whole.Len() }

// piece returns at most n bytes of b from off on.
func piece(b ucm.Buffer, off, n int) ucm.Buffer {
	if off >= b.Len() {
		return ucm.Buffer{}
	}
	return b.Sub(off, min(n, b.Len()-off))
}

func (k *call) hasInput(rank int) bool  { return !k.traits().fromRoot || rank == k.root }
func (k *call) hasOutput(rank int) bool { return !k.traits().toRoot || rank == k.root }

// length returns the bytes in the block that is rank's own.
func (k *call) length(rank int) int {
	if k.lengths != nil {
		return k.lengths[rank]
	}
	return k.longest
}

func (k *call) job() reduce.Job {
	op := reduce.Op(k.op)
	if k.op == Avg {
		op = reduce.Sum
	}
	// Several ranks may compute one element, on processors that make different NaNs.
	return reduce.Job{Type: reduce.Type(k.dtype), Op: op, Scales: k.scales, Divisor: k.divisor, Canonical: true}
}

// check finds the memory types, and checks all that one rank can check alone.
func (k *call) check(rank, size int) error {
	t, width := k.traits(), 1
	switch {
	case k.has(premultiplied) && (!t.reduces || k.op != Sum):
		return errors.New("the option Premultiply goes only with the reduction Sum")
	case k.grouped:
		return errBlockingInGroup
	case !t.moves:
		return nil
	case k.root < 0 || k.root >= size:
		return fmt.Errorf("a Comm of size %d has no rank %d to be the root", size, k.root)
	case !k.dtype.valid():
		return fmt.Errorf("%s is not a data type", k.dtype)
	case !k.op.valid():
		return fmt.Errorf("%s is not a reduction", k.op)
	case t.reduces:
		width = k.dtype.Size()
	}
	if k.op == Avg {
		k.divisor = size
	}
	if k.factor.stored && k.factorBuffer.Len() == 0 {
		var err error
		if k.factorBuffer, err = ucm.Pointer(k.factor.addr, k.dtype.Size()).Resolve(); err != nil {
			return fmt.Errorf("the factor: %w", err)
		}
	}
	input, output := k.hasInput(rank), k.hasOutput(rank)
	if !input {
		k.send = blocks{}
	} else if err := k.send.resolve(t.deals, k.has(varying), size, width); err != nil {
		return fmt.Errorf("send: %w", err)
	}
	if !output {
		k.recv = blocks{}
	} else if err := k.recv.resolve(t.collects, k.has(varying), size, width); err != nil {
		return fmt.Errorf("recv: %w", err)
	}

	from, to := k.send.at(rank), k.recv.at(rank)
	if input && output && from.Len() != to.Len() {
		if t.deals || t.collects {
			return fmt.Errorf("this rank's block has %d bytes in send, but %d in recv", from.Len(), to.Len())
		}
		return fmt.Errorf("send has %d bytes, but recv has %d", from.Len(), to.Len())
	}
	k.longest = max(from.Len(), to.Len())
	if !k.has(varying) {
		k.count = k.longest / width
	}
	return k.checkOverlap(rank)
}

func (b *blocks) resolve(split, listed bool, ranks, width int) (err error) {
	if !split || !listed {
		b.whole, err = resolve(b.whole, width)
		if err != nil || !split {
			return err
		}
		b.size = b.whole.Len() / ranks
		if b.size*ranks != b.whole.Len() || b.size&(width-1) != 0 {
			return fmt.Errorf("%d bytes do not make %d equal blocks of whole elements", b.whole.Len(), ranks)
		}
		return nil
	}
	if len(b.list) != ranks {
		return fmt.Errorf("there are %d blocks for %d ranks", len(b.list), ranks)
	}
	for i := range b.list {
		if b.list[i], err = resolve(b.list[i], width); err != nil {
			return fmt.Errorf("block %d: %w", i, err)
		}
	}
	return nil
}

func resolve(b ucm.Buffer, width int) (ucm.Buffer, error) {
	b, err := b.Resolve()
	if err == nil && b.Len()&(width-1) != 0 {
		err = fmt.Errorf("%d bytes are not a whole number of elements, which take %d each", b.Len(), width)
	}
	return b, err
}
