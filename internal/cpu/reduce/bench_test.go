package reduce

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// benchmark reports the bytes of input a second, for each implementation.
func benchmark(b *testing.B, name string, job Job, count, size int) {
	run := func(b *testing.B, sets []instructionSet) {
		random := rand.New(rand.NewPCG(1, 2))
		inputs, dst := make([][]byte, count), make([]byte, size)
		for i := range inputs {
			inputs[i] = make([]byte, size)
			for k := range size / job.Type.Size() {
				setElement(inputs[i], job.Type.Size(), k, encode(job.Type, random.NormFloat64()))
			}
		}
		b.SetBytes(int64(count * size))
		for b.Loop() {
			reduce(sets, dst, inputs, &job)
		}
	}
	b.Run(name+"/portable", func(b *testing.B) { run(b, nil) })
	for i, set := range chosen {
		b.Run(name+"/"+set.name, func(b *testing.B) { run(b, chosen[i:]) })
	}
}

func BenchmarkTypes(b *testing.B) {
	for typ, name := range typeNames {
		for op := range Max + 1 {
			benchmark(b, name+"/"+opNames[op], Job{Type: Type(typ), Op: op}, 2, 64<<10)
		}
		benchmark(b, name+"/avg", Job{Type: Type(typ), Divisor: 2}, 2, 64<<10)
	}
}

func BenchmarkSizes(b *testing.B) {
	for _, count := range []int{2, 8} {
		for _, size := range []int{32, 1 << 10, 64 << 10, 1 << 20, 16 << 20} {
			benchmark(b, fmt.Sprintf("%dx%d", count, size), Job{Type: Float32}, count, size)
		}
	}
}

func BenchmarkOptions(b *testing.B) {
	const size = 64 << 10
	benchmark(b, "canonical", Job{Type: Float32, Canonical: true}, 2, size)
	benchmark(b, "scales", Job{Type: Float32, Scales: []Scalar{Float32.One(), Float32.One()}}, 2, size)
	benchmark(b, "mirror", Job{Type: Float32, Mirrors: [][]byte{make([]byte, size)}}, 2, size)
}
