package reduce

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// eachImplementation runs test on portable Go and on each instruction set.
func eachImplementation(t *testing.T, test func(t *testing.T, sets []instructionSet)) {
	t.Run("portable", func(t *testing.T) { test(t, nil) })
	for _, set := range instructionSets {
		t.Run(set.name, func(t *testing.T) {
			if !set.present {
				t.Skipf("this processor lacks %s", set.name)
			}
			test(t, []instructionSet{set})
		})
	}
}

// specials returns the elements at which arithmetic goes wrong first.
func specials(t Type) []uint64 {
	top := uint64(1) << (8*t.Size() - 1)
	values := []uint64{0, 1, 2, top - 2, top - 1}
	if t.integer() {
		values = append(values, 0x7fffffff, 0x80000000, 0xffffffff, 1<<32)
	} else {
		one, infinity := encode(t, 1), encode(t, math.Inf(1))
		values = append(values, one-1, one, one+1, infinity-1, infinity, infinity+1, canonicalNaNs[t])
	}
	for _, v := range values {
		values = append(values, v^top)
	}
	return values
}

// randomElements mixes special values, any bits, and floats of like size, whose
// sums round and depend on their order.
func randomElements(random *rand.Rand, t Type, n int) []byte {
	b, special := make([]byte, n*t.Size()), specials(t)
	for i := range n {
		bits := random.Uint64()
		switch {
		case i%5 == 0:
			bits = special[random.IntN(len(special))]
		case i%5 > 1 && !t.integer():
			bits = encode(t, random.NormFloat64())
		}
		setElement(b, t.Size(), i, bits)
	}
	return b
}

func randomInputs(random *rand.Rand, job Job, count, n int) [][]byte {
	inputs := make([][]byte, count)
	for i := range inputs {
		inputs[i] = randomElements(random, stored(job.Type, job.partial(i)), n)
	}
	return inputs
}

func randomScales(random *rand.Rand, t Type, count int) []Scalar {
	scales, elements := make([]Scalar, count), randomElements(random, t, 5*count)
	for i := range scales {
		scales[i] = t.Scalar(elements[random.IntN(5*count)*t.Size():])
	}
	return scales
}

// check reduces into new buffers, and compares them with the reference.
func check(t failer, sets []instructionSet, n int, inputs [][]byte, job Job, mirror bool) {
	t.Helper()
	want := reference(n, inputs, job)
	got := make([]byte, len(want))
	if mirror {
		job.Mirrors = [][]byte{make([]byte, len(want)), make([]byte, len(want))}
	}
	reduce(sets, got, inputs, &job)
	requireSame(t, job, want, got)
	if mirror && (!bytes.Equal(got, job.Mirrors[0]) || !bytes.Equal(got, job.Mirrors[1])) {
		t.Fatalf("%s: the mirror differs", typeNames[job.Type])
	}
}

func TestAnyJobAnywhere(t *testing.T) {
	const mostInputs, mostBytes, mostGap = 9, 1100, 65
	memory := make([]guarded, mostInputs+2)
	for i := range memory {
		memory[i] = newGuarded(t, mostBytes+mostGap)
	}
	placements := rapid.Custom(func(t *rapid.T) placement {
		return placement{rapid.Bool().Draw(t, "at end"), max(0, rapid.IntRange(-mostGap, mostGap).Draw(t, "gap"))}
	})
	property := func(t *rapid.T, sets []instructionSet, typ Type) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		count := rapid.IntRange(1, mostInputs).Draw(t, "inputs")
		n := (256*rapid.IntRange(0, 3).Draw(t, "tiles") + rapid.IntRange(0, 256).Draw(t, "tail")) / typ.PartialSize()
		job := Job{
			Type:       typ,
			Op:         Op(rapid.IntRange(0, int(Max)).Draw(t, "op")),
			Divisor:    rapid.OneOf(rapid.Just(0), rapid.IntRange(1, 1000)).Draw(t, "divisor"),
			Canonical:  rapid.Bool().Draw(t, "canonical"),
			PartialDst: rapid.Bool().Draw(t, "partial dst"),
		}
		if rapid.Bool().Draw(t, "has partials") {
			job.PartialInputs = rapid.SliceOfN(rapid.Bool(), count, count).Draw(t, "partials")
		}
		if rapid.Bool().Draw(t, "has scales") {
			job.Scales = randomScales(random, typ, count)
		}
		contents := randomInputs(random, job, count, n)
		want := reference(n, contents, job)

		// The last two buffers are for the destinations, unless an input serves.
		contents = append(contents, make([]byte, len(want)), make([]byte, len(want)))
		buffers := make([][]byte, len(contents))
		for i, content := range contents {
			buffers[i] = memory[i].place(content, placements.Draw(t, "placement"))
		}
		destination := func(name string, own int) int {
			if i := rapid.IntRange(-count, count-1).Draw(t, name); i >= 0 && len(buffers[i]) == len(want) {
				return i
			}
			return own
		}
		written := []int{destination("dst", count)}
		for range rapid.IntRange(0, 3).Draw(t, "mirrors") {
			mirror := destination("mirror", count+1)
			written, job.Mirrors = append(written, mirror), append(job.Mirrors, buffers[mirror])
		}

		reduce(sets, buffers[written[0]], buffers[:count], &job)
		for i, buffer := range buffers {
			if slices.Contains(written, i) {
				requireSame(t, job, want, buffer)
			} else if !bytes.Equal(contents[i], buffer) {
				t.Fatalf("buffer %d changed", i)
			}
			if !memory[i].intactAround(buffer) {
				t.Fatalf("memory beside buffer %d changed", i)
			}
		}
	}
	eachImplementation(t, func(t *testing.T, sets []instructionSet) {
		for typ, name := range typeNames {
			t.Run(name, rapid.MakeCheck(func(t *rapid.T) { property(t, sets, Type(typ)) }))
		}
	})
}

// Random jobs might miss a branch of a kernel. This test takes every branch.
func TestEveryCombinationOfOptions(t *testing.T) {
	eachImplementation(t, func(t *testing.T, sets []instructionSet) {
		random := rand.New(rand.NewPCG(1, 2))
		for typ := range Type(len(sizes)) {
			n := 512 / typ.PartialSize()
			for options := range 128 {
				has := func(option int) bool { return options>>option&1 != 0 }
				job := Job{Type: typ, Op: Op(options & 3), Canonical: has(2), PartialDst: has(3)}
				count := 1 + random.IntN(3)
				for i := range count {
					job.PartialInputs = append(job.PartialInputs, (options/4+i)%3 == 0)
				}
				if has(4) {
					job.Scales = randomScales(random, typ, count)
				}
				if has(5) {
					job.Divisor = 3
				}
				check(t, sets, n, randomInputs(random, job, count, n), job, has(6))
			}
		}
	})
}

func TestLongBuffersAndManyInputs(t *testing.T) {
	eachImplementation(t, func(t *testing.T, sets []instructionSet) {
		random := rand.New(rand.NewPCG(3, 4))
		for _, c := range []struct {
			typ       Type
			inputs, n int
		}{
			{Int64, 3, stepBytes/8 + 37},
			{BFloat16, 7, stepBytes/8 + 37},
			{Float64, stepBytes/64 + 1, 65}, // a step is one tile
		} {
			job := Job{Type: c.typ, Divisor: c.inputs}
			inputs := randomInputs(random, job, c.inputs, c.n)
			check(t, sets, c.n, inputs, job, true)
		}
	})
}

func TestStepsAreBoundedAndWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set := instructionSets[rapid.IntRange(0, len(instructionSets)-1).Draw(t, "set")]
		size := rapid.SampledFrom([]int{1, 4, 8}).Draw(t, "size")
		inputs := rapid.IntRange(1, 1024).Draw(t, "inputs")
		step := set.step(size, inputs) * size
		require.Positive(t, step)
		require.Zero(t, step%set.tile)
		require.LessOrEqual(t, step*inputs, 256<<10)
	})
}

func TestEachInstructionSetContinuesWhereTheLastEnded(t *testing.T) {
	require.True(t, !raceEnabled || len(chosen) == 0, "assembly would hide races")
	for _, set := range instructionSets {
		require.Equal(t, set.present && !raceEnabled, slices.Contains(chosen, set), set.name)
	}
	random := rand.New(rand.NewPCG(5, 6))
	job := Job{Type: Float16, Divisor: 2}
	for n := range 200 {
		inputs := randomInputs(random, job, 2, n)
		want := reference(n, inputs, job)
		Reduce(inputs[1], inputs, job)
		requireSame(t, job, want, inputs[1])
	}
}

func TestNothingIsAllocated(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector makes what unsafe converts escape")
	}
	for typ := range Type(len(sizes)) {
		require.Zero(t, testing.AllocsPerRun(10, func() {
			var a, b, mirror [1000]byte
			Reduce(a[:], [][]byte{a[:], b[:]}, Job{
				Type: typ, PartialInputs: []bool{false, false}, Scales: []Scalar{typ.One(), typ.Scalar(b[:])},
				Divisor: 2, Canonical: true, Mirrors: [][]byte{mirror[:]},
			})
		}), typeNames[typ])
	}
}

func TestBadJobsPanicBeforeWriting(t *testing.T) {
	ones := func(n int) []byte { return bytes.Repeat([]byte{1}, n) }
	two := [][]byte{ones(512), ones(512)}
	for message, c := range map[string]struct {
		dst    int
		inputs [][]byte
		job    Job
	}{
		"no inputs":                                      {512, nil, Job{}},
		"no job has type 12, op 0 and divisor 0":         {512, two, Job{Type: 12}},
		"no job has type 0, op 4 and divisor 0":          {512, two, Job{Op: 4}},
		"no job has type 0, op 0 and divisor -1":         {512, two, Job{Divisor: -1}},
		"1 partial flags for 2 inputs":                   {512, two, Job{PartialInputs: []bool{true}}},
		"1 scales for 2 inputs":                          {512, two, Job{Scales: []Scalar{1}}},
		"a mirror of 511 bytes for a destination of 512": {512, two, Job{Mirrors: [][]byte{ones(512), ones(511)}}},
		"a destination of 513 bytes for elements of 4":   {513, two, Job{Type: Int32}},
		"input 1 has 511 bytes, not 512":                 {512, [][]byte{ones(512), ones(511)}, Job{}},
		"input 1 has 512 bytes, not 1024":                {512, two, Job{Type: Float16, PartialInputs: []bool{false, true}}},
		"input 0 has 512 bytes, not 256":                 {512, two, Job{Type: Float16, PartialDst: true}},
	} {
		dst := make([]byte, c.dst)
		require.PanicsWithValue(t, "reduce: "+message, func() { Reduce(dst, c.inputs, c.job) })
		require.Equal(t, make([]byte, c.dst), dst)
	}
}
