package coll

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/internal/cpu/floats"
)

// This file is a second, slow AllReduce that works one element at a time.

var (
	allDTypes = []DType{Int8, Uint8, Int32, Uint32, Int64, Uint64, Float16, BFloat16, Float32, Float64, Float8E4M3, Float8E5M2}
	allOps    = []Op{Sum, Prod, Min, Max, Avg}
)

func isFloat(t DType) bool {
	return !slices.Contains([]DType{Int8, Uint8, Int32, Uint32, Int64, Uint64}, t)
}

func load(b []byte, t DType, i int) uint64 {
	var word [8]byte
	copy(word[:t.Size()], b[i*t.Size():])
	return binary.LittleEndian.Uint64(word[:])
}

func appendElement(b []byte, t DType, bits uint64) []byte {
	return binary.LittleEndian.AppendUint64(b, bits)[:len(b)+t.Size()]
}

func decodeFloat(t DType, bits uint64) float64 {
	switch t {
	case Float16:
		return float64(floats.Float16To(uint16(bits)))
	case BFloat16:
		return float64(floats.BFloat16To(uint16(bits)))
	case Float8E4M3:
		return float64(floats.E4M3To(uint8(bits)))
	case Float8E5M2:
		return float64(floats.E5M2To(uint8(bits)))
	case Float32:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}

func encodeFloat(t DType, x float64) uint64 {
	switch t {
	case Float16:
		return uint64(floats.Float16From(float32(x)))
	case BFloat16:
		return uint64(floats.BFloat16From(float32(x)))
	case Float8E4M3:
		return uint64(floats.E4M3From(float32(x)))
	case Float8E5M2:
		return uint64(floats.E5M2From(float32(x)))
	case Float32:
		return uint64(math.Float32bits(float32(x)))
	}
	return math.Float64bits(x)
}

func foldFloats(t DType, op Op, column []uint64, factors []int) uint64 {
	accumulate := func(x float64) float64 {
		if t == Float64 {
			return x
		}
		return float64(float32(x))
	}
	var result float64
	for rank, bits := range column {
		switch x := accumulate(float64(decodeFloat(t, bits) * float64(factors[rank]))); {
		case rank == 0:
			result = x
		case math.IsNaN(x) || math.IsNaN(result): // math.Min and Max let infinity win
			result = math.NaN()
		case op == Min:
			result = math.Min(result, x)
		case op == Max:
			result = math.Max(result, x)
		case op == Prod:
			result = accumulate(result * x)
		default:
			result = accumulate(result + x)
		}
	}
	if op == Avg {
		result = accumulate(result / float64(len(column)))
	}
	return encodeFloat(t, result)
}

func foldIntegers(t DType, op Op, column []uint64, factors []int) uint64 {
	signed, spare := t == Int8 || t == Int32 || t == Int64, 64-8*t.Size()
	less := func(a, b uint64) bool {
		if signed {
			return int64(a<<spare) < int64(b<<spare)
		}
		return a < b
	}
	var result uint64
	for rank, x := range column {
		x *= uint64(factors[rank])
		switch {
		case rank == 0:
			result = x
		case op == Sum || op == Avg:
			result += x
		case op == Prod:
			result *= x
		case op == Min && less(x, result), op == Max && less(result, x):
			result = x
		}
	}
	switch {
	case op == Avg && signed:
		return uint64(int64(result<<spare) >> spare / int64(len(column)))
	case op == Avg:
		return result << spare >> spare / uint64(len(column))
	}
	return result
}

func reference(t DType, op Op, inputs [][]byte, factors []int) (result []byte) {
	fold, column := foldIntegers, make([]uint64, len(inputs))
	if isFloat(t) {
		fold = foldFloats
	}
	for i := range len(inputs[0]) / t.Size() {
		for rank, input := range inputs {
			column[rank] = load(input, t, i)
		}
		result = appendElement(result, t, fold(t, op, column, factors))
	}
	return result
}

// randomElements gives floats that need rounding, and now and then any bits at all. If
// exact, it gives floats whose reduction is the same in any order.
func randomElements(random *rand.Rand, t DType, count int, exact bool) (b []byte) {
	special := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1)}
	for range count {
		bits := random.Uint64()
		switch choice := random.IntN(32); {
		case !isFloat(t) || choice == 0 && !exact:
		case choice == 1:
			bits = encodeFloat(t, special[random.IntN(len(special))])
		case exact:
			bits = encodeFloat(t, float64(random.IntN(9)-4))
		default:
			bits = encodeFloat(t, 3*random.NormFloat64())
		}
		b = appendElement(b, t, bits)
	}
	return b
}

// compare allows a NaN to be any NaN.
func compare(t DType, want, got []byte) error {
	for i := range len(want) / t.Size() {
		w, g := load(want, t, i), load(got, t, i)
		if bothNaN := isFloat(t) && math.IsNaN(decodeFloat(t, w)) && math.IsNaN(decodeFloat(t, g)); w != g && !bothNaN {
			return fmt.Errorf("element %d is %#x, not %#x", i, g, w)
		}
	}
	return nil
}
