package ucp

import "github.com/weft/weft/ucm"

// stageAllocation is an endpoint's allocation of a stage on a GPU. That blocks in the driver
// while memory is freed or kernels load, so a goroutine does it.
type stageAllocation struct {
	running bool
	failed  bool // so takeStage has the next try, and reports why it fails
}

// allocatesStage reports whether a staged receive has to wait for a new stage. If so,
// askForPieces is called once that is there.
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
		allocation.running, allocation.failed = false, err != nil
		if err == nil {
			e.w.putStage(kind, stage)
		} else {
			pools.made[kind]--
		}
		e.requestPieces()
	}()
	return true
}
