package ucp

import (
	"time"

	"github.com/weft/weft/ucs/memtype"
)

// Queuing a copy blocks in the driver while any thread frees GPU memory or loads kernels, and
// those wait for the GPU. So a copy is launched without the worker's lock. A goroutine does that
// at the cost of a few microseconds, unless the caller is in a run of GPU transfers of its own.

// launchRun is the longest pause between two launches of such a run.
const launchRun = 10 * time.Millisecond

// usesGPU reports whether r has to wait for a blocked driver in any case.
func (r *request) usesGPU() bool {
	if r.op >= opAttach && r.access.remote != nil && r.access.remote.class.Type != memtype.Host {
		return true
	}
	return r.buffer.Type() != memtype.Host
}

func (ts *transports) takeLaunch() func() {
	for _, t := range [...]memtype.Type{memtype.CUDA, memtype.ROCm} {
		if copier := ts.copiers[t].main; copier != nil && copier.gpu != nil {
			if launch := copier.gpu.TakeLaunch(); launch != nil {
				return launch
			}
		}
	}
	return nil
}

// nextLaunch starts the copies that are ready, and returns a launch that the caller is to make
// itself, without the lock, or nil.
func (w *Worker) nextLaunch(callerUsesGPU bool) func() {
	for launch := w.transports.takeLaunch(); launch != nil; launch = w.transports.takeLaunch() {
		t := now()
		inRun := w.transports.lastLaunch != 0 && t-w.transports.lastLaunch < launchRun
		w.transports.lastLaunch = t
		if callerUsesGPU && inRun {
			return launch
		}
		go launch()
		w.wokeGoroutine = true
	}
	return nil
}

// launchForPoller gives up the role of poller while the driver may block, as pause does.
// It reports whether the caller has that role back.
func (w *Worker) launchForPoller(callerUsesGPU bool) bool {
	launch := w.nextLaunch(callerUsesGPU)
	if launch == nil {
		return true
	}
	w.polling = false
	w.unlock()
	launch()
	w.lock()
	if w.polling {
		return false
	}
	w.polling = true
	return true
}

// launchOnGoroutines is for the background goroutine, which must not block in the driver.
func (w *Worker) launchOnGoroutines() {
	if !w.copying.Empty() {
		w.nextLaunch(false)
	}
}

// launchForPost starts a copy that a Post call has begun. It may let go of the lock.
func (w *Worker) launchForPost() {
	if launch := w.nextLaunch(true); launch != nil {
		w.unlock()
		launch()
		w.lock()
	}
}

// launchUnderLock is for a caller that keeps the lock until its copy has ended.
func (w *Worker) launchUnderLock() {
	for launch := w.transports.takeLaunch(); launch != nil; launch = w.transports.takeLaunch() {
		launch()
	}
}
