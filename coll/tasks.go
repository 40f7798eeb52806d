package coll

import (
	"slices"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/cpu/reduce"
	"github.com/weft/weft/ucm"
)

// gpuWork is where a driver lays out its share of a call. The next call reuses it.
type gpuWork struct {
	parties         []party // by rank
	inputs, outputs []ucm.Buffer
	job             reduce.Job
	tasks           [2]accel.Task
}

// party is a rank's buffers, at the addresses that a driver has for them.
type party struct {
	send, recv blocks
	factor     ucm.Buffer // empty unless the kernels read it
}

// column fills list with a buffer of each party.
func (w *gpuWork) column(list *[]ucm.Buffer, of func(*party) ucm.Buffer) []ucm.Buffer {
	*list = (*list)[:0]
	for rank := range w.parties {
		*list = append(*list, of(&w.parties[rank]))
	}
	return *list
}

// tasks returns this driver's share of a call, which is at least one task. Where a block
// has a rank that reads or writes it for all, that rank's driver takes it. Otherwise each
// driver takes a slice.
func (r *runner) tasks(k *call) []accel.Task {
	w, t := &r.gpuWork, k.traits()
	parties, swaps, task := w.parties, &w.tasks[0], &w.tasks[1]
	*swaps = accel.Task{Inputs: 2, Outputs: 2, Rows: swaps.Rows[:0]}
	*task = accel.Task{Inputs: 1, Outputs: 1, Rows: task.Rows[:0]}
	if t.reduces {
		w.job = k.job()
		task.Job, task.Inputs = &w.job, len(parties)
		for rank := range w.job.Scales {
			if f := parties[rank].factor; f.Len() > 0 {
				w.job.Scales[rank], task.Indirect = reduce.Scalar(f.Pointer()), task.Indirect|1<<rank
			}
		}
	}
	if !t.deals && !t.toRoot {
		task.Outputs = len(parties)
	}
	switch k.kind {
	case barrier:
	case allReduce, reduceToRoot, broadcast:
		inputs := w.column(&w.inputs, func(p *party) ucm.Buffer { return r.slice(p.send.whole) })
		outputs := w.column(&w.outputs, func(p *party) ucm.Buffer { return r.slice(p.recv.whole) })
		if t.fromRoot {
			inputs = inputs[k.root:][:1]
		} else if t.toRoot {
			outputs = outputs[k.root:][:1]
		}
		addRow(task, inputs, outputs)
	default:
		for rank := range parties {
			if r.driverOf[rank] != r.c.rank {
				continue
			}
			own := &parties[rank]
			send, recv := []ucm.Buffer{own.send.whole}, []ucm.Buffer{own.recv.whole}
			switch k.kind {
			case reduceScatter:
				addRow(task, w.column(&w.inputs, func(p *party) ucm.Buffer { return p.send.at(rank) }), recv)
			case allGather:
				addRow(task, send, w.column(&w.outputs, func(p *party) ucm.Buffer { return p.recv.at(rank) }))
			case gather:
				addRow(task, send, []ucm.Buffer{parties[k.root].recv.at(rank)})
			case scatter:
				addRow(task, []ucm.Buffer{parties[k.root].send.at(rank)}, recv)
			case allToAll:
				addExchanges(task, swaps, parties, rank)
			}
		}
	}
	if len(swaps.Rows) > 0 {
		return w.tasks[:]
	}
	return w.tasks[1:]
}

// slice returns this driver's.
func (r *runner) slice(b ucm.Buffer) ucm.Buffer {
	const alignment = 512
	share := (ceilDiv(b.Len(), len(r.drivers)) + alignment - 1) &^ (alignment - 1)
	return piece(b, slices.Index(r.drivers, r.c.rank)*share, share)
}

// addExchanges adds the blocks that a rank gets in an AllToAll. If it or the peer is in
// place, one thread must read both of their blocks before it writes either.
func addExchanges(copies, swaps *accel.Task, parties []party, rank int) {
	own := &parties[rank]
	for peer := range parties {
		theirs := &parties[peer]
		switch {
		case peer == rank || !own.inPlaceWith(peer) && !theirs.inPlaceWith(rank):
			addRow(copies, []ucm.Buffer{theirs.send.at(rank)}, []ucm.Buffer{own.recv.at(peer)})
		case (rank < peer) == ((rank+peer)%2 == 0): // each rank takes about half of its pairs
			addRow(swaps, []ucm.Buffer{theirs.send.at(rank), own.send.at(peer)}, []ucm.Buffer{own.recv.at(peer), theirs.recv.at(rank)})
		}
	}
}

func (p *party) inPlaceWith(peer int) bool {
	from, to := p.send.at(peer), p.recv.at(peer)
	return from.Len() > 0 && from.Pointer() == to.Pointer()
}

// addRow leaves out what is empty, and copies of a block to itself.
func addRow(t *accel.Task, inputs, outputs []ucm.Buffer) {
	row, needed := slices.Grow(t.Rows, 1+len(inputs)+len(outputs)), false
	row = append(row, uint64(inputs[0].Len()))
	for _, b := range inputs {
		row = append(row, uint64(b.Pointer()))
	}
	for _, b := range outputs {
		if t.Job == nil && len(inputs) == 1 && b.Pointer() == inputs[0].Pointer() {
			row = append(row, 0)
		} else {
			row, needed = append(row, uint64(b.Pointer())), b.Len() > 0
		}
	}
	if needed {
		t.Rows = row
	}
}
