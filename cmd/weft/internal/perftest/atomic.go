package perftest

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// counterStep changes every byte of a word, and soon carries out of it.
const counterStep = patternStep

// counter follows a word of the peer's, which starts at 0. Whatever the operation,
// each one advances it by counterStep, so every value is known beforehand.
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

// advance returns the word on either side of the next operation.
func (c *counter) advance() (before, after uint64) {
	before, c.posted = c.posted, c.truncate(c.posted+counterStep)
	return before, c.posted
}

// observe takes what the oldest outstanding operation found. It is small enough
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
		c.checker.wrong.note(fmt.Sprintf("operation %d of the %s found %#x, not %#x", c.observed, c.checker.role, old, want))
	}
}

// word is what the peer's counter follows.
type word struct {
	side       *side
	memory     ucm.Buffer // 8 bytes, so that a carry out of 4 would show
	stage      [8]byte
	operations uint64
}

func (s *side) newWord() (*word, error) {
	memory, err := s.allocate(s.spec.RecvMemory, cacheLine)
	if err != nil {
		return nil, err
	}
	w := &word{side: s}
	w.memory = memory.Sub(0, len(w.stage))
	return w, ucm.Copy(w.memory, ucm.Bytes(w.stage[:]))
}

// settled waits until the peer has flushed n more operations, and checks their sum.
func (w *word) settled(n int) error {
	if err := w.side.awaitSignal(); err != nil || !w.side.spec.Check {
		return err
	}
	return w.check(n)
}

func (w *word) check(n int) error {
	s := w.side
	if err := ucm.Copy(ucm.Bytes(w.stage[:]), w.memory); err != nil {
		return err
	}
	w.operations += uint64(n)
	want := w.operations * counterStep & wordMask(s.spec.Size)
	if got := binary.LittleEndian.Uint64(w.stage[:]); got != want {
		s.wrong.note(fmt.Sprintf("after %d operations the %s's word is %#x, not %#x", w.operations, s.role, got, want))
	}
	return nil
}

func atomicRate(op uct.AtomicOp) setUp {
	return func(s *side) (loop, error) {
		if s.role == client {
			r, err := s.reach()
			if err != nil {
				return nil, err
			}
			return s.unattended(r, r.atomics(s.newCounter(op))), nil
		}
		w, err := s.newWord()
		if err != nil {
			return nil, err
		}
		_, err = s.share(w.memory)
		return w.settled, err
	}
}

func addLatency(s *side) (loop, error) {
	w, err := s.newWord()
	if err != nil {
		return nil, err
	}
	r, err := s.share(w.memory)
	if err != nil {
		return nil, err
	}
	// The word's first byte is its lowest, and each side checks what it finds in the other's.
	return (&rally{side: s, remote: r, op: r.atomics(s.newCounter(uct.Add)), seen: newFlag(w.memory, 0)}).run, nil
}
