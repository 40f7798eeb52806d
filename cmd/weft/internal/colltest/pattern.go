package colltest

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/coll"
)

// period is the number of elements after which a block repeats. It is prime, so a misplaced segment
// whose size is a power of two is always detected.
const period = 8191

// pattern is one period of a block's elements.
type pattern struct {
	elementSize int
	unit        []byte
}

// newReductionPatterns returns a rank's input for one block, and the reduction of all ranks'.
// The inputs are whole numbers, chosen so that no order of reduction rounds or
// overflows. The output is worked out from them with integer arithmetic, not by coll.
func newReductionPatterns(c call, count, rank, ranks int, seed, block uint64) (input, output pattern) {
	f := formats[c.dtype]
	size := c.dtype.Size()
	length := min(count, period) * size
	input, output = pattern{size, make([]byte, length)}, pattern{size, make([]byte, length)}
	random := rand.New(rand.NewPCG(seed, block))
	values := make([]int64, ranks)
	if c.op.Premultiplied {
		f.limit /= 2
	}
	for at := 0; at < length; at += size {
		f.randomValues(values, c.op.Op, random)
		f.put(input.unit[at:at+size], values[rank], 1)
		for i := 0; i < ranks && c.op.Premultiplied; i++ {
			values[i] *= factorOf(i)
		}
		result, divisor := reduce(values, c.op.Op)
		f.put(output.unit[at:at+size], result, divisor)
	}
	return input, output
}

// factorOf returns what a rank premultiplies by.
func factorOf(rank int) int64 { return 2 - int64(rank)%2 }

// newCopyPattern returns the content of a block that is moved and not reduced.
func newCopyPattern(c call, count int, seed, block uint64) pattern {
	p := pattern{c.dtype.Size(), make([]byte, min(count, period)*c.dtype.Size())}
	random := rand.New(rand.NewPCG(seed, block))
	for i := range p.unit {
		p.unit[i] = byte(random.Uint32())
	}
	return p
}

// randomValues picks one element's value for every rank. If the type is too narrow to hold a
// contribution from every rank, the remaining ranks get the operation's identity.
func (f format) randomValues(values []int64, op coll.Op, random *rand.Rand) {
	contributors := min(int64(len(values)), f.limit/2)
	for i := range values {
		var v int64
		switch summed := op == coll.Sum || op == coll.Avg; {
		case summed && int64(i) < contributors:
			v = 1 + random.Int64N(f.limit/contributors)
		case summed:
		case op != coll.Prod:
			v = 1 + random.Int64N(f.limit)
		case i == 0: // a 3-bit value that is doubled at most three times fits every type
			v = 1 + random.Int64N(7)
		case i <= 3:
			v = 1 + random.Int64N(2)
		default:
			v = 1
		}
		if f.signed && random.IntN(2) == 0 {
			v = -v
		}
		values[i] = v
	}
	random.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
}

func reduce(values []int64, op coll.Op) (result, divisor int64) {
	switch op {
	case coll.Min:
		return slices.Min(values), 1
	case coll.Max:
		return slices.Max(values), 1
	case coll.Prod:
		result = 1
		for _, v := range values {
			result *= v
		}
		return result, 1
	}
	for _, v := range values {
		result += v
	}
	if op == coll.Avg {
		return result, int64(len(values))
	}
	return result, 1
}

func (p pattern) write(b []byte) { repeat(b, p.unit) }

// writePoison makes every element of b wrong, so that an element that the call does not write is
// detected.
func (p pattern) writePoison(b []byte) {
	poison := make([]byte, len(p.unit))
	for i, right := range p.unit {
		poison[i] = ^right
	}
	repeat(b, poison)
}

func repeat(b, unit []byte) {
	for len(b) > 0 {
		b = b[copy(b, unit):]
	}
}

// countWrong returns the number of wrong elements in output.
func (p pattern) countWrong(output []byte) (wrong int) {
	for got := range slices.Chunk(output, period*p.elementSize) {
		if bytes.HasPrefix(p.unit, got) {
			continue
		}
		for at := 0; at < len(got); at += p.elementSize {
			if !bytes.HasPrefix(p.unit[at:], got[at:at+p.elementSize]) {
				wrong++
			}
		}
	}
	return wrong
}
