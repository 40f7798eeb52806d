package coll

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// testCase is one collective on all ranks, to be checked against the reference.
type testCase struct {
	kind        op.Kind
	dtype       DType
	op          Op
	count, root int

	varying, inPlace, posted    bool
	reproducible, premultiplied bool
	// memory returns n bytes for a rank's input or output. nil means Go's heap.
	memory func(t *testing.T, rank int, output bool, n int) ucm.Buffer
	// stream returns the stream that a rank passes. If it is nil, the call is on no stream.
	stream func(rank int) uintptr
}

var guardBytes = []byte("do not touch!")

// guardedBuffer is a buffer at an odd address, between bytes that must not change.
type guardedBuffer struct {
	ucm.Buffer
	whole  ucm.Buffer
	blocks []ucm.Buffer
}

func (tc testCase) newGuardedBuffer(t *testing.T, rank int, output bool, blocks [][]byte) guardedBuffer {
	image := slices.Concat(guardBytes, slices.Concat(blocks...), guardBytes)
	whole := ucm.Bytes(image)
	if tc.memory != nil {
		whole = tc.memory(t, rank, output, len(image))
		require.NoError(t, ucm.Copy(whole, ucm.Bytes(image)))
	}
	f, off := guardedBuffer{Buffer: whole.Sub(len(guardBytes), len(image)-2*len(guardBytes)), whole: whole}, 0
	for _, block := range blocks {
		f.blocks, off = append(f.blocks, f.Sub(off, len(block))), off+len(block)
	}
	return f
}

func contentOf(t *testing.T, b ucm.Buffer) []byte {
	content := make([]byte, b.Len())
	require.NoError(t, ucm.Copy(ucm.Bytes(content), b))
	return content
}

func (f guardedBuffer) intact(t *testing.T) bool {
	image := contentOf(t, f.whole)
	return bytes.HasPrefix(image, guardBytes) && bytes.HasSuffix(image, guardBytes)
}

func inMemory(types func(rank int, output bool) memtype.Type) func(*testing.T, int, bool, int) ucm.Buffer {
	return func(t *testing.T, rank int, output bool, n int) ucm.Buffer {
		allocation, err := ucm.Alloc(types(rank, output), n)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, allocation.Free()) })
		return ucm.Pointer(allocation.Pointer(), n) // its type is left to be detected
	}
}

// countOf returns the elements in the block that one rank has for another.
func (tc testCase) countOf(from, to int) int {
	switch t := tc.kind.Traits(); {
	case !tc.varying:
		return tc.count
	case !t.OutputPerRank:
		from = 0
	case !t.InputPerRank:
		to = 0
	case !tc.inPlace:
		to *= 2
	}
	return tc.count * ((from + to + 1) % 3)
}

// makeData returns the blocks of each rank's input, and of its expected output.
func (tc testCase) makeData(size int) (inputs, outputs [][][]byte, factors []int) {
	t, random := tc.kind.Traits(), rand.New(rand.NewPCG(uint64(size), uint64(tc.count)))
	inputs, outputs = make([][][]byte, size), make([][][]byte, size)
	for from := range size {
		factors = append(factors, 1)
		if tc.premultiplied {
			factors[from] = 3 - 2*from
		}
		for to := 0; to == 0 || t.InputPerRank && to < size; to++ {
			inputs[from] = append(inputs[from], randomElements(random, tc.dtype, tc.countOf(from, to), !tc.reproducible))
		}
	}
	for to := range size {
		var column [][]byte
		for _, blocks := range inputs {
			column = append(column, blocks[min(to, len(blocks)-1)])
		}
		switch {
		case t.Reduces && !t.InputPerRank && to > 0:
			outputs[to] = outputs[0]
		case t.Reduces:
			outputs[to] = [][]byte{reference(tc.dtype, tc.op, column, factors)}
		case t.FromRoot:
			outputs[to] = column[tc.root:][:1]
		default:
			outputs[to] = column
		}
	}
	return inputs, outputs, factors
}

// buffers returns the input and output of a rank. Where a block is in place, the other buffer holds it.
func (tc testCase) buffers(t *testing.T, rank int, input, output [][]byte) (send, recv guardedBuffer) {
	var poison [][]byte
	for _, block := range output {
		poison = append(poison, bytes.Repeat([]byte{0xa5}, len(block)))
	}
	within := func(f guardedBuffer) guardedBuffer { return guardedBuffer{Buffer: f.blocks[rank], whole: f.whole} }
	switch traits := tc.kind.Traits(); {
	case !tc.inPlace && tc.kind != op.Broadcast:
		return tc.newGuardedBuffer(t, rank, false, input), tc.newGuardedBuffer(t, rank, true, poison)
	case traits.OutputPerRank && !traits.InputPerRank:
		poison[rank] = input[0]
		recv = tc.newGuardedBuffer(t, rank, true, poison)
		return within(recv), recv
	case traits.InputPerRank && !traits.OutputPerRank:
		send = tc.newGuardedBuffer(t, rank, false, input)
		return send, within(send)
	}
	send = tc.newGuardedBuffer(t, rank, false, input)
	return send, send
}

// factorOption has some ranks store their factor, aligned, after that offset of their input's memory.
func (tc testCase) factorOption(t *testing.T, rank, factor, offset int) CallOption {
	const exactRanks = 4 // their factors fit every type
	if !tc.premultiplied || tc.memory == nil || rank >= exactRanks || (rank+int(tc.dtype))%2 != 0 {
		return Premultiply(factor)
	}
	bits := uint64(factor)
	if isFloat(tc.dtype) {
		bits = encodeFloat(tc.dtype, float64(factor))
	}
	element := ucm.Bytes(appendElement(nil, tc.dtype, bits))
	memory := tc.memory(t, rank, false, offset+2*element.Len())
	if !memory.Contiguous() {
		return Premultiply(factor)
	}
	stored := memory.Sub(offset+int(-(memory.Pointer()+uintptr(offset))%uintptr(element.Len())), element.Len())
	require.NoError(t, ucm.Copy(stored, element))
	return PremultiplyAt(stored.Pointer())
}

// run returns the name of the algorithm that was used. Other processes may have the rest of the ranks.
func (tc testCase) run(ctx context.Context, t *testing.T, g group) string {
	t.Helper()
	size, first := g[0].Size(), g[0].Rank()
	inputs, outputs, factors := tc.makeData(size)
	send, recv, used := make([]guardedBuffer, size), make([]guardedBuffer, size), make([]string, size)
	scaling := make([]CallOption, size)
	for rank := first; rank < first+len(g); rank++ {
		send[rank], recv[rank] = tc.buffers(t, rank, inputs[rank], outputs[rank])
		scaling[rank] = tc.factorOption(t, rank, factors[rank], send[rank].whole.Len())
	}
	err := errors.Join(g.each(func(c *Comm) error {
		opts := []CallOption{ReportAlgorithm(&used[c.Rank()])}
		if tc.reproducible {
			opts = append(opts, Reproducible())
		}
		if tc.premultiplied {
			opts = append(opts, scaling[c.Rank()])
		}
		if tc.stream != nil {
			opts = append(opts, OnStream(tc.stream(c.Rank())))
		}
		if tc.posted {
			return tc.post(c, send[c.Rank()], recv[c.Rank()], opts).Wait(ctx)
		}
		return tc.call(ctx, c, send[c.Rank()], recv[c.Rank()], opts)
	})...)

	traits := tc.kind.Traits()
	what := fmt.Sprintf("%s by %s on %d ranks, %+v", traits.Name, used[first], size, tc)
	require.NoError(t, err, what)
	for rank := first; rank < first+len(g); rank++ {
		got, want := contentOf(t, recv[rank].Buffer), slices.Concat(outputs[rank]...)
		switch {
		case traits.ToRoot && rank != tc.root:
		case traits.Reduces:
			require.NoError(t, compare(tc.dtype, want, got), "rank %d of %s", rank, what)
			require.True(t, tc.kind != op.AllReduce || bytes.Equal(got, contentOf(t, recv[first].Buffer)), "rank %d has other bits in %s", rank, what)
		default:
			require.True(t, bytes.Equal(want, got), "rank %d has wrong data in %s", rank, what)
		}
		kept := tc.inPlace || tc.kind == op.Broadcast || bytes.Equal(slices.Concat(inputs[rank]...), contentOf(t, send[rank].Buffer))
		require.True(t, kept && send[rank].intact(t) && recv[rank].intact(t), "rank %d has bytes changed beside its output in %s", rank, what)
		require.Equal(t, used[first], used[rank], what)
	}
	return used[first]
}

func (tc testCase) call(ctx context.Context, c *Comm, send, recv guardedBuffer, opts []CallOption) error {
	switch tc.name() {
	case "AllReduce":
		return c.AllReduce(ctx, send.Buffer, recv.Buffer, tc.dtype, tc.op, opts...)
	case "Reduce":
		return c.Reduce(ctx, send.Buffer, recv.Buffer, tc.dtype, tc.op, tc.root, opts...)
	case "ReduceScatter":
		return c.ReduceScatter(ctx, send.Buffer, recv.Buffer, tc.dtype, tc.op, opts...)
	case "AllGather":
		return c.AllGather(ctx, send.Buffer, recv.Buffer, opts...)
	case "Broadcast":
		return c.Broadcast(ctx, recv.Buffer, tc.root, opts...)
	case "AllToAll":
		return c.AllToAll(ctx, send.Buffer, recv.Buffer, opts...)
	case "Gather":
		return c.Gather(ctx, send.Buffer, recv.Buffer, tc.root, opts...)
	case "Scatter":
		return c.Scatter(ctx, send.Buffer, recv.Buffer, tc.root, opts...)
	case "ReduceScatterV":
		return c.ReduceScatterV(ctx, send.blocks, recv.Buffer, tc.dtype, tc.op, opts...)
	case "AllGatherV":
		return c.AllGatherV(ctx, send.Buffer, recv.blocks, opts...)
	case "AllToAllV":
		return c.AllToAllV(ctx, send.blocks, recv.blocks, opts...)
	case "GatherV":
		return c.GatherV(ctx, send.Buffer, recv.blocks, tc.root, opts...)
	case "ScatterV":
		return c.ScatterV(ctx, send.blocks, recv.Buffer, tc.root, opts...)
	}
	panic(tc.name())
}

func (tc testCase) post(c *Comm, send, recv guardedBuffer, opts []CallOption) Request {
	switch tc.name() {
	case "AllReduce":
		return c.PostAllReduce(send.Buffer, recv.Buffer, tc.dtype, tc.op, opts...)
	case "Reduce":
		return c.PostReduce(send.Buffer, recv.Buffer, tc.dtype, tc.op, tc.root, opts...)
	case "ReduceScatter":
		return c.PostReduceScatter(send.Buffer, recv.Buffer, tc.dtype, tc.op, opts...)
	case "AllGather":
		return c.PostAllGather(send.Buffer, recv.Buffer, opts...)
	case "Broadcast":
		return c.PostBroadcast(recv.Buffer, tc.root, opts...)
	case "AllToAll":
		return c.PostAllToAll(send.Buffer, recv.Buffer, opts...)
	case "Gather":
		return c.PostGather(send.Buffer, recv.Buffer, tc.root, opts...)
	case "Scatter":
		return c.PostScatter(send.Buffer, recv.Buffer, tc.root, opts...)
	case "ReduceScatterV":
		return c.PostReduceScatterV(send.blocks, recv.Buffer, tc.dtype, tc.op, opts...)
	case "AllGatherV":
		return c.PostAllGatherV(send.Buffer, recv.blocks, opts...)
	case "AllToAllV":
		return c.PostAllToAllV(send.blocks, recv.blocks, opts...)
	case "GatherV":
		return c.PostGatherV(send.Buffer, recv.blocks, tc.root, opts...)
	case "ScatterV":
		return c.PostScatterV(send.blocks, recv.Buffer, tc.root, opts...)
	}
	panic(tc.name())
}

func (tc testCase) name() string {
	if tc.varying {
		return tc.kind.Traits().Name + "V"
	}
	return tc.kind.Traits().Name
}

// allCollectives has a test case for each collective that moves data.
func allCollectives() (cases []testCase) {
	for kind := op.AllReduce; kind <= op.Scatter; kind++ {
		cases = append(cases, testCase{kind: kind})
		if kind.Traits().InputPerRank || kind.Traits().OutputPerRank {
			cases = append(cases, testCase{kind: kind, varying: true})
		}
	}
	return cases
}
