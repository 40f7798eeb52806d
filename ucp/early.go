package ucp

import "github.com/weft/weft/uct"

// A NIC that is given one put at a time idles for a round trip after each. So the
// puts that follow a running one on its lane are started early, up to these limits.
const (
	maxEarlyPuts  = 16
	maxEarlyBytes = 4 << 20
)

// startEarly starts each put that may run behind the one whose last chunk is under way.
func (r *Remote) startEarly() {
	first := r.copying
	if first == nil || r.pending == nil || r.err != nil || r.strays > 0 || first.op != opPut {
		return
	}
	l := first.access.plan.lane()
	if !l.guarded() || first.offset+first.access.chunk < first.length {
		return
	}
	puts, bytes := 0, 0
	for op := first.link.Next(); op != nil && puts < maxEarlyPuts; op = op.link.Next() {
		puts, bytes = puts+1, bytes+op.length
		if bytes > maxEarlyBytes || !r.runsEarly(op, l) {
			return
		}
	}
}

func (r *Remote) runsEarly(op *request, l *lane) bool {
	state, w := &op.access, r.window(l)
	if state.triedEarly || w == nil || op.op != opPut || op.awaitsStream || op.length == 0 || len(state.extents) != 1 {
		return state.early != nil
	}
	state.triedEarly = true
	r.choosePlan(op)
	if state.plan.protocol == protoRMADirect && state.plan.lane() == l {
		r.e.raceSync()
		pending, err := w.remote.Put(state.extents[0].Offset, op.buffer)
		if err == nil && pending == nil {
			pending = ended{}
		}
		if err == nil {
			state.early = pending
			return true
		}
	}
	state.plan = nil // in its turn, other lanes may be left, and a failure is handled
	return false
}

type ended struct{}

func (ended) Done() (bool, error) { return true, nil }

// stray is an early put whose operation has ended before its turn.
type stray struct {
	remote  *Remote
	pending uct.Pending
}

func (r *Remote) abandon(op *request) *stray {
	r.forget(op)
	r.strays++
	r.e.holds++
	return &stray{r, op.access.early}
}

func (s *stray) release() bool {
	if done, err := s.pending.Done(); !done && err == nil {
		return false
	}
	s.remote.strays--
	s.remote.advance()
	s.remote.e.release()
	return true
}
