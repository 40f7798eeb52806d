package coll

import "github.com/weft/weft/ucm"

// Window: each rank reads what it needs from the others' windows, and writes only its
// own output. In AllReduce it reduces one share, and then reads the others' results.
//
// Steps: 2, of which the first is the agreement; 3 in AllReduce.
// Bytes: a rank reads N-1 blocks, or 2n(N-1)/N in AllReduce, and copies none to a board.

func (p place) mapped() bool { return p.window != nil && p.window.shared != nil }

// on returns a rank's window, from this place on.
func (p place) on(rank int) []byte { return p.window.shared.memory[rank][p.off:] }

func canReadDirectly(k *call, send, recv place) bool {
	switch k.kind {
	case allReduce:
		return send.mapped() && recv.mapped()
	case allToAll: // in place, it would overwrite what others have yet to read
		return send.mapped() && send != recv
	}
	return send.mapped()
}

func (r *runner) readDirectly(k *call, send, recv place) {
	t, n := r.everyone, k.longest
	switch k.kind {
	case allReduce:
		share := (ceilDiv(n, t.size()) + cacheLine - 1) &^ (cacheLine - 1)
		r.reduceWindows(k, send, t.me*share, piece(k.recv.whole, t.me*share, share))
		r.agree()
		for i := 1; i < t.size(); i++ {
			from := t.at(t.me + i)
			r.readWindow(piece(k.recv.whole, from*share, share), recv, from, from*share)
		}
	case reduceToRoot:
		r.reduceWindows(k, send, 0, k.recv.whole)
	case reduceScatter:
		r.reduceWindows(k, send, t.me*n, k.recv.whole)
	case broadcast:
		r.readWindow(k.recv.whole, send, k.root, 0)
	default:
		for i := range t.size() {
			from, off := t.at(t.me+i), 0
			if k.kind == allToAll {
				off = t.me * n
			} else if send == recv {
				off = from * n
			}
			r.readWindow(k.recv.at(from), send, from, off)
		}
	}
	// Nobody may return, and change its buffer, while another reads it. One whose call
	// failed has returned all the same, but says so first.
	r.agree()
	for member, p := range r.local.board.panels {
		if call := int64(p.withdrawn.Load()); call != 0 && call <= r.c.number {
			r.fail(&transferError{r.c.members[member], errInterrupted})
		}
	}
}

func (r *runner) readWindow(dst ucm.Buffer, p place, rank, off int) {
	if dst.Len() > 0 {
		r.copyBlock(dst, ucm.Bytes(p.on(rank)[off:][:dst.Len()]))
	}
}

// reduceWindows fills dst from one offset of all windows.
func (r *runner) reduceWindows(k *call, p place, off int, dst ucm.Buffer) {
	size := r.c.plan.Segment
	for done := 0; done < dst.Len() && r.ok(); done += size {
		out := piece(dst, done, size)
		for rank := range r.inputs {
			r.inputs[rank] = p.on(rank)[off+done:][:out.Len()]
		}
		result := r.sink(out)
		r.reduce(result, r.inputs, k.job())
		r.store(out, result)
		r.checkLife()
	}
}
