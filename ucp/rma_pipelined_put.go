package ucp

import "github.com/weft/weft/uct"

// A NIC that is given one put at a time idles for a round trip after each. So the
// puts that follow a running one on its lane are started early, up to these limits.
const (
	maxPipelinedPuts  = 16
	maxPipelinedBytes = 4 << 20
)

// startPipelinedPuts starts each put that may run behind the one whose last chunk is under way.
func (r *Remote) startPipelinedPuts() {
	first := r.copying
	if first == nil || r.pending == nil || r.err != nil || r.orphanedPuts > 0 || first.op != opPut {
		return
	}
	l := first.access.plan.lane()
	if !l.guarded() || first.offset+first.access.chunk < first.length {
		return
	}
	puts, bytes := 0, 0
	for op := first.link.Next(); op != nil && puts < maxPipelinedPuts; op = op.link.Next() {
		puts, bytes = puts+1, bytes+op.length
		if bytes > maxPipelinedBytes || !r.startsPipelined(op, l) {
			return
		}
	}
}

func (r *Remote) startsPipelined(op *request, l *lane) bool {
	state, w := &op.access, r.mappingOn(l)
	if state.triedPipelining || w == nil || op.op != opPut || op.awaitsStream || op.length == 0 || len(state.extents) != 1 {
		return state.pipelined != nil
	}
	state.triedPipelining = true
	r.choosePlan(op)
	if state.plan.protocol == protoRMADirect && state.plan.lane() == l {
		r.e.raceSync()
		pending, err := w.remote.Put(state.extents[0].Offset, op.buffer)
		if err == nil && pending == nil {
			pending = completedCopy{}
		}
		if err == nil {
			state.pipelined = pending
			return true
		}
	}
	state.plan = nil // in its turn, other lanes may be left, and a failure is handled
	return false
}

type completedCopy struct{}

func (completedCopy) Done() (bool, error) { return true, nil }

// orphanedPut is an early put whose operation has ended before its turn.
type orphanedPut struct {
	remote  *Remote
	pending uct.Pending
}

func (r *Remote) orphan(op *request) *orphanedPut {
	r.removeOperation(op)
	r.orphanedPuts++
	r.e.life.refs++
	return &orphanedPut{r, op.access.pipelined}
}

func (s *orphanedPut) release() bool {
	if done, err := s.pending.Done(); !done && err == nil {
		return false
	}
	s.remote.orphanedPuts--
	s.remote.advance()
	s.remote.e.release()
	return true
}
