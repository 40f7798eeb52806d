package colltest

import (
	"encoding/binary"
	"math"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/cpu/floats"
)

// format describes an element type well enough to make inputs whose reduction is exact.
type format struct {
	// The type represents every whole number up to limit exactly.
	limit  int64
	signed bool
	// floatBits encodes a number. It is nil for an integer type.
	floatBits func(float64) uint64
}

var formats = map[coll.DType]format{
	coll.Int8:       {limit: math.MaxInt8, signed: true},
	coll.Uint8:      {limit: math.MaxUint8},
	coll.Int32:      {limit: math.MaxInt32, signed: true},
	coll.Uint32:     {limit: math.MaxUint32},
	coll.Int64:      {limit: math.MaxInt64, signed: true},
	coll.Uint64:     {limit: math.MaxInt64},
	coll.Float16:    narrowFloat(11, floats.Float16From),
	coll.BFloat16:   narrowFloat(8, floats.BFloat16From),
	coll.Float32:    narrowFloat(24, math.Float32bits),
	coll.Float64:    {limit: 1 << 53, signed: true, floatBits: math.Float64bits},
	coll.Float8E4M3: narrowFloat(4, floats.E4M3From),
	coll.Float8E5M2: narrowFloat(3, floats.E5M2From),
}

func narrowFloat[Bits uint8 | uint16 | uint32](precision int, encode func(float32) Bits) format {
	return format{
		limit: 1 << precision, signed: true,
		floatBits: func(x float64) uint64 { return uint64(encode(float32(x))) },
	}
}

// put stores value/divisor in element, rounded as the type's own division would.
func (f format) put(element []byte, value, divisor int64) {
	bits := uint64(value / divisor)
	if f.floatBits != nil {
		bits = f.floatBits(float64(value) / float64(divisor))
	}
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	copy(element, word[:])
}
