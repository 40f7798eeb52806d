package reduce

import (
	"flag"
	"testing"
)

var exhaustive = flag.Bool("exhaustive", false, "round all 2^32 float32s to each narrow type, which takes minutes")

func TestRoundingEveryFloat32(t *testing.T) {
	if !*exhaustive || len(chosen) == 0 {
		t.Skip("needs vector instructions, and takes minutes: run make test-slow")
	}
	const n = 1 << 14
	values := make([]uint32, n)
	inputs := [][]byte{view[byte](values)}
	for _, typ := range narrowTypes {
		job := Job{Type: typ, PartialInputs: []bool{true}}
		want, got := make([]byte, n*typ.Size()), make([]byte, n*typ.Size())
		for first := 0; first < 1<<32; first += n {
			for i := range values {
				values[i] = uint32(first + i)
			}
			round(want, view[float32](values), typ)
			for i := range chosen {
				clear(got)
				reduce(chosen[i:i+1], got, inputs, &job)
				requireSame(t, job, want, got)
			}
		}
	}
}
