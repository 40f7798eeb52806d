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

// trial is one collective on all ranks, to be checked against the reference.
type trial struct {
	kind        op.Kind
	dtype       DType
	op          Op
	count, root int

	varying, inPlace, posted    bool
	reproducible, premultiplied bool
	// memory returns n bytes for a rank's input or output. nil means Go's heap.
	memory func(t *testing.T, rank int, output bool, n int) ucm.Buffer
	// stream returns the one that a rank passes. nil means none.
	stream func(rank int) uintptr
}

var guardBytes = []byte("do not touch!")

// fenced is a buffer at an odd address, between bytes that must not change.
type fenced struct {
	ucm.Buffer
	whole  ucm.Buffer
	blocks []ucm.Buffer
}

func (tr trial) newFenced(t *testing.T, rank int, output bool, blocks [][]byte) fenced {
	image := slices.Concat(guardBytes, slices.Concat(blocks...), guardBytes)
	whole := ucm.Bytes(image)
	if tr.memory != nil {
		whole = tr.memory(t, rank, output, len(image))
		require.NoError(t, ucm.Copy(whole, ucm.Bytes(image)))
	}
	f, off := fenced{Buffer: whole.Sub(len(guardBytes), len(image)-2*len(guardBytes)), whole: whole}, 0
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

func (f fenced) intact(t *testing.T) bool {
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
func (tr trial) countOf(from, to int) int {
	switch t := tr.kind.Traits(); {
	case !tr.varying:
		return tr.count
	case !t.OutputPerRank:
		from = 0
	case !t.InputPerRank:
		to = 0
	case !tr.inPlace:
		to *= 2
	}
	return tr.count * ((from + to + 1) % 3)
}

// problem returns the blocks of each rank's input, and of its right output.
func (tr trial) problem(size int) (inputs, outputs [][][]byte, factors []int) {
	t, random := tr.kind.Traits(), rand.New(rand.NewPCG(uint64(size), uint64(tr.count)))
	inputs, outputs = make([][][]byte, size), make([][][]byte, size)
	for from := range size {
		factors = append(factors, 1)
		if tr.premultiplied {
			factors[from] = 3 - 2*from
		}
		for to := 0; to == 0 || t.InputPerRank && to < size; to++ {
			inputs[from] = append(inputs[from], randomElements(random, tr.dtype, tr.countOf(from, to), !tr.reproducible))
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
			outputs[to] = [][]byte{reference(tr.dtype, tr.op, column, factors)}
		case t.FromRoot:
			outputs[to] = column[tr.root:][:1]
		default:
			outputs[to] = column
		}
	}
	return inputs, outputs, factors
}

// buffers returns a rank's. Where a block is in place, the other buffer holds it.
func (tr trial) buffers(t *testing.T, rank int, input, output [][]byte) (send, recv fenced) {
	var poison [][]byte
	for _, block := range output {
		poison = append(poison, bytes.Repeat([]byte{0xa5}, len(block)))
	}
	within := func(f fenced) fenced { return fenced{Buffer: f.blocks[rank], whole: f.whole} }
	switch traits := tr.kind.Traits(); {
	case !tr.inPlace && tr.kind != op.Broadcast:
		return tr.newFenced(t, rank, false, input), tr.newFenced(t, rank, true, poison)
	case traits.OutputPerRank && !traits.InputPerRank:
		poison[rank] = input[0]
		recv = tr.newFenced(t, rank, true, poison)
		return within(recv), recv
	case traits.InputPerRank && !traits.OutputPerRank:
		send = tr.newFenced(t, rank, false, input)
		return send, within(send)
	}
	send = tr.newFenced(t, rank, false, input)
	return send, send
}

// factorOption has some ranks store their factor, aligned, after that offset of their input's memory.
func (tr trial) factorOption(t *testing.T, rank, factor, offset int) CallOption {
	const exactRanks = 4 // their factors fit every type
	if !tr.premultiplied || tr.memory == nil || rank >= exactRanks || (rank+int(tr.dtype))%2 != 0 {
		return Premultiply(factor)
	}
	bits := uint64(factor)
	if isFloat(tr.dtype) {
		bits = encodeFloat(tr.dtype, float64(factor))
	}
	element := ucm.Bytes(appendElement(nil, tr.dtype, bits))
	memory := tr.memory(t, rank, false, offset+2*element.Len())
	if !memory.Contiguous() {
		return Premultiply(factor)
	}
	stored := memory.Sub(offset+int(-(memory.Pointer()+uintptr(offset))%uintptr(element.Len())), element.Len())
	require.NoError(t, ucm.Copy(stored, element))
	return PremultiplyAt(stored.Pointer())
}

// run returns the name of the algorithm that was used. Other processes may have the rest of the ranks.
func (tr trial) run(ctx context.Context, t *testing.T, g group) string {
	t.Helper()
	size, first := g[0].Size(), g[0].Rank()
	inputs, outputs, factors := tr.problem(size)
	send, recv, used := make([]fenced, size), make([]fenced, size), make([]string, size)
	scaling := make([]CallOption, size)
	for rank := first; rank < first+len(g); rank++ {
		send[rank], recv[rank] = tr.buffers(t, rank, inputs[rank], outputs[rank])
		scaling[rank] = tr.factorOption(t, rank, factors[rank], send[rank].whole.Len())
	}
	err := errors.Join(g.each(func(c *Comm) error {
		opts := []CallOption{ReportAlgorithm(&used[c.Rank()])}
		if tr.reproducible {
			opts = append(opts, Reproducible())
		}
		if tr.premultiplied {
			opts = append(opts, scaling[c.Rank()])
		}
		if tr.stream != nil {
			opts = append(opts, OnStream(tr.stream(c.Rank())))
		}
		if tr.posted {
			return tr.post(c, send[c.Rank()], recv[c.Rank()], opts).Wait(ctx)
		}
		return tr.call(ctx, c, send[c.Rank()], recv[c.Rank()], opts)
	})...)

	traits := tr.kind.Traits()
	what := fmt.Sprintf("%s by %s on %d ranks, %+v", traits.Name, used[first], size, tr)
	require.NoError(t, err, what)
	for rank := first; rank < first+len(g); rank++ {
		got, want := contentOf(t, recv[rank].Buffer), slices.Concat(outputs[rank]...)
		switch {
		case traits.ToRoot && rank != tr.root:
		case traits.Reduces:
			require.NoError(t, compare(tr.dtype, want, got), "rank %d of %s", rank, what)
			require.True(t, tr.kind != op.AllReduce || bytes.Equal(got, contentOf(t, recv[first].Buffer)), "rank %d has other bits in %s", rank, what)
		default:
			require.True(t, bytes.Equal(want, got), "rank %d has wrong data in %s", rank, what)
		}
		kept := tr.inPlace || tr.kind == op.Broadcast || bytes.Equal(slices.Concat(inputs[rank]...), contentOf(t, send[rank].Buffer))
		require.True(t, kept && send[rank].intact(t) && recv[rank].intact(t), "rank %d has bytes changed beside its output in %s", rank, what)
		require.Equal(t, used[first], used[rank], what)
	}
	return used[first]
}

func (tr trial) call(ctx context.Context, c *Comm, send, recv fenced, opts []CallOption) error {
	switch tr.name() {
	case "AllReduce":
		return c.AllReduce(ctx, send.Buffer, recv.Buffer, tr.dtype, tr.op, opts...)
	case "Reduce":
		return c.Reduce(ctx, send.Buffer, recv.Buffer, tr.dtype, tr.op, tr.root, opts...)
	case "ReduceScatter":
		return c.ReduceScatter(ctx, send.Buffer, recv.Buffer, tr.dtype, tr.op, opts...)
	case "AllGather":
		return c.AllGather(ctx, send.Buffer, recv.Buffer, opts...)
	case "Broadcast":
		return c.Broadcast(ctx, recv.Buffer, tr.root, opts...)
	case "AllToAll":
		return c.AllToAll(ctx, send.Buffer, recv.Buffer, opts...)
	case "Gather":
		return c.Gather(ctx, send.Buffer, recv.Buffer, tr.root, opts...)
	case "Scatter":
		return c.Scatter(ctx, send.Buffer, recv.Buffer, tr.root, opts...)
	case "ReduceScatterV":
		return c.ReduceScatterV(ctx, send.blocks, recv.Buffer, tr.dtype, tr.op, opts...)
	case "AllGatherV":
		return c.AllGatherV(ctx, send.Buffer, recv.blocks, opts...)
	case "AllToAllV":
		return c.AllToAllV(ctx, send.blocks, recv.blocks, opts...)
	case "GatherV":
		return c.GatherV(ctx, send.Buffer, recv.blocks, tr.root, opts...)
	case "ScatterV":
		return c.ScatterV(ctx, send.blocks, recv.Buffer, tr.root, opts...)
	}
	panic(tr.name())
}

func (tr trial) post(c *Comm, send, recv fenced, opts []CallOption) Request {
	switch tr.name() {
	case "AllReduce":
		return c.PostAllReduce(send.Buffer, recv.Buffer, tr.dtype, tr.op, opts...)
	case "Reduce":
		return c.PostReduce(send.Buffer, recv.Buffer, tr.dtype, tr.op, tr.root, opts...)
	case "ReduceScatter":
		return c.PostReduceScatter(send.Buffer, recv.Buffer, tr.dtype, tr.op, opts...)
	case "AllGather":
		return c.PostAllGather(send.Buffer, recv.Buffer, opts...)
	case "Broadcast":
		return c.PostBroadcast(recv.Buffer, tr.root, opts...)
	case "AllToAll":
		return c.PostAllToAll(send.Buffer, recv.Buffer, opts...)
	case "Gather":
		return c.PostGather(send.Buffer, recv.Buffer, tr.root, opts...)
	case "Scatter":
		return c.PostScatter(send.Buffer, recv.Buffer, tr.root, opts...)
	case "ReduceScatterV":
		return c.PostReduceScatterV(send.blocks, recv.Buffer, tr.dtype, tr.op, opts...)
	case "AllGatherV":
		return c.PostAllGatherV(send.Buffer, recv.blocks, opts...)
	case "AllToAllV":
		return c.PostAllToAllV(send.blocks, recv.blocks, opts...)
	case "GatherV":
		return c.PostGatherV(send.Buffer, recv.blocks, tr.root, opts...)
	case "ScatterV":
		return c.PostScatterV(send.blocks, recv.Buffer, tr.root, opts...)
	}
	panic(tr.name())
}

func (tr trial) name() string {
	if tr.varying {
		return tr.kind.Traits().Name + "V"
	}
	return tr.kind.Traits().Name
}

// everyForm has a trial of each collective that moves data.
func everyForm() (trials []trial) {
	for kind := op.AllReduce; kind <= op.Scatter; kind++ {
		trials = append(trials, trial{kind: kind})
		if kind.Traits().InputPerRank || kind.Traits().OutputPerRank {
			trials = append(trials, trial{kind: kind, varying: true})
		}
	}
	return trials
}
