package coll

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDTypeNamesAndSizes(t *testing.T) {
	for _, c := range []struct {
		dtype DType
		name  string
		size  int
	}{
		{Int8, "int8", 1}, {Uint8, "uint8", 1}, {Int32, "int32", 4}, {Uint32, "uint32", 4},
		{Int64, "int64", 8}, {Uint64, "uint64", 8}, {Float16, "half", 2}, {BFloat16, "bfloat16", 2},
		{Float32, "float", 4}, {Float64, "double", 8}, {Float8E4M3, "f8e4m3", 1}, {Float8E5M2, "f8e5m2", 1},
	} {
		parsed, err := ParseDType(c.name)
		require.NoError(t, err)
		assert.Equal(t, c.dtype, parsed)
		assert.Equal(t, c.name, c.dtype.String())
		assert.Equal(t, c.size, c.dtype.Size())
	}
	for alias, want := range map[string]DType{"float16": Float16, "Float32": Float32, "FLOAT64": Float64} {
		parsed, err := ParseDType(alias)
		require.NoError(t, err)
		assert.Equal(t, want, parsed)
	}
	_, err := ParseDType("int16")
	assert.ErrorContains(t, err, `unknown data type "int16": use one of int8, uint8`)
	assert.Zero(t, DType(200).Size())
}

func TestOpNames(t *testing.T) {
	for name, reduction := range map[string]Op{"sum": Sum, "prod": Prod, "min": Min, "max": Max, "avg": Avg} {
		parsed, err := ParseOp(name)
		require.NoError(t, err)
		assert.Equal(t, reduction, parsed)
		assert.Equal(t, name, reduction.String())
	}
	_, err := ParseOp("")
	assert.ErrorContains(t, err, "use one of sum, prod, min, max, avg")
}

func TestRankErrorText(t *testing.T) {
	err := &RankError{Dead: []int{2}, Silent: []int{0, 1}, Absent: []int{3, 5, 6, 7, 9}}
	assert.EqualError(t, err, "rank 2 is dead, ranks 0-1 are silent, ranks 3,5-7,9 are absent")
	assert.True(t, errors.Is(err, &RankError{}) && !errors.Is(err, &RankError{Dead: []int{1}}))
}
