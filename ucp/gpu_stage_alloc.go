package ucp

import "github.com/weft/weft/ucm"

// stageAllocation is the state of an endpoint's allocation of a GPU stage. Allocating blocks in the
// driver while memory is freed or kernels load, so a goroutine does it, without the lock.
type stageAllocation struct {
	running bool
	failed  bool // takeStage makes the next attempt, so that it reports the error
}

// allocatesStage reports whether a staged receive has to wait for a new stage, and starts
// allocating it. requestPieces is called when the allocation has ended.
func (e *Endpoint) allocatesStage(kind stageKind) bool {
	pools, allocation := &e.w.transports.stages, &e.rx.staged.allocation
	size, _, limit := kind.geometry()
	switch {
	case kind == hostStage || len(pools.idle[kind]) > 0:
		return false
	case allocation.running:
		return true
	case allocation.failed || pools.made[kind] == limit:
		allocation.failed = false
		return false
	}
	pools.count(kind)
	allocation.running = true
	go func() {
		stage, err := ucm.Alloc(kind.memory, size, ucm.OnDevice(kind.gpu))
		e.w.lock()
		defer e.w.unlock()
		allocation.running = false
		allocation.failed = err != nil
		if err == nil {
			e.w.putStage(kind, stage)
		} else {
			pools.made[kind]--
		}
		e.requestPieces()
	}()
	return true
}
