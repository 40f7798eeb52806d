package perftest

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// counterStep is added to the word by each operation. It changes every byte, and the word soon
// overflows.
const counterStep = patternStep

// counter predicts the value of a word in the peer's memory, which starts at 0. Every kind of
// operation advances the word by counterStep, so every value is known in advance.
type counter struct {
	op       uct.AtomicOp
	size     int
	mask     uint64
	posted   uint64 // the word after the operations posted so far
	observed uint64 // how many have ended
	checker  *side  // nil unless old values are checked
}

func (s *side) newCounter(op uct.AtomicOp) *counter {
	c := &counter{op: op, size: s.spec.Size, mask: wordMask(s.spec.Size)}
	if s.spec.Check {
		c.checker = s
	}
	return c
}

func wordMask(size int) uint64 { return math.MaxUint64 >> (64 - 8*size) }

func (c *counter) truncate(value uint64) uint64 { return value & c.mask }

// advance returns the word's value before and after the next operation.
func (c *counter) advance() (before, after uint64) {
	before = c.posted
	c.posted = c.truncate(c.posted + counterStep)
	return before, c.posted
}

// observe checks the old value that the oldest outstanding operation returned. It is small enough
// to be inlined.
func (c *counter) observe(old uint64) {
	if c.checker != nil {
		c.check(old)
	}
}

func (c *counter) check(old uint64) {
	want := c.truncate(c.observed * counterStep)
	c.observed++
	if old != want {
		c.checker.dataErrors.add(fmt.Sprintf("operation %d of the %s found %#x, not %#x", c.observed, c.checker.role, old, want))
	}
}

// atomicTarget is the word that the peer's atomic operations change.
type atomicTarget struct {
	side       *side
	memory     ucm.Buffer // 8 bytes, so that a 4-byte operation that overflows its word is detected
	hostCopy   [8]byte
	operations uint64
}

func (s *side) newAtomicTarget() (*atomicTarget, error) {
	memory, err := s.allocate(s.spec.RecvMemory, cacheLine)
	if err != nil {
		return nil, err
	}
	w := &atomicTarget{side: s}
	w.memory = memory.Sub(0, len(w.hostCopy))
	return w, ucm.Copy(w.memory, ucm.Bytes(w.hostCopy[:]))
}

// awaitAndCheck waits until the peer has flushed n more operations, and checks their sum.
func (w *atomicTarget) awaitAndCheck(n int) error {
	if err := w.side.awaitSignal(); err != nil || !w.side.spec.Check {
		return err
	}
	return w.check(n)
}

func (w *atomicTarget) check(n int) error {
	s := w.side
	if err := ucm.Copy(ucm.Bytes(w.hostCopy[:]), w.memory); err != nil {
		return err
	}
	w.operations += uint64(n)
	want := w.operations * counterStep & wordMask(s.spec.Size)
	if got := binary.LittleEndian.Uint64(w.hostCopy[:]); got != want {
		s.dataErrors.add(fmt.Sprintf("after %d operations the %s's word is %#x, not %#x", w.operations, s.role, got, want))
	}
	return nil
}

func atomicRate(op uct.AtomicOp) setUp {
	return func(s *side) (loop, error) {
		if s.role == client {
			r, err := s.attach()
			if err != nil {
				return nil, err
			}
			return s.initiatorLoop(r, r.atomics(s.newCounter(op))), nil
		}
		w, err := s.newAtomicTarget()
		if err != nil {
			return nil, err
		}
		_, err = s.exposeAndAttach(w.memory)
		return w.awaitAndCheck, err
	}
}

func addLatency(s *side) (loop, error) {
	w, err := s.newAtomicTarget()
	if err != nil {
		return nil, err
	}
	r, err := s.exposeAndAttach(w.memory)
	if err != nil {
		return nil, err
	}
	// Each side polls the first byte of its word, which is the least significant, and checks the
	// old values that its own operations return.
	return (&memoryPingPong{side: s, remote: r, op: r.atomics(s.newCounter(uct.Add)), seen: newFlag(w.memory, 0)}).run, nil
}
