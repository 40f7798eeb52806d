package peer

import (
	"slices"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
)

// window is CUDA memory that every rank has registered.
type window struct {
	number  int64 // of the call that registered it
	buffer  ucm.Buffer
	mapped  bool // on all ranks; otherwise calls on it go through the scratch memory
	mapping mapping
}

// windowOffset is where a buffer starts. It is zero for a buffer outside all windows.
type windowOffset struct {
	window *window
	offset uint64
}

func (o windowOffset) isMapped() bool            { return o.window != nil && o.window.mapped }
func (o windowOffset) addressOn(rank int) uint64 { return o.window.mapping.addresses[rank] + o.offset }

func (c *collectiveLauncher) findInWindows(k *op.Call) (send, recv windowOffset) {
	find := func(b ucm.Buffer) windowOffset {
		for _, w := range c.windows {
			if offset, within := op.OffsetIn(w.buffer, b); within {
				return windowOffset{w, uint64(offset)}
			}
		}
		return windowOffset{}
	}
	in, out := k.WindowBuffers()
	return find(in), find(out)
}

// MapWindow is part of the collective that registers a window of CUDA memory. The backend must be ready.
// The number of the running call identifies the window.
func (b *Backend) MapWindow(buffer ucm.Buffer) {
	r, res := b.runner, b.resources()
	res.closeRetiredWindows()
	w := &window{number: r.Monitor.CallNumber, buffer: buffer}
	var declined error
	if res.hasLeaders {
		res.mapOnLeader(buffer)
		r.CheckSignatures()
	} else {
		w.mapping, declined = b.mapOnAllRanks(buffer, res.CheckAccessTo(buffer), func(uintptr) error { return nil })
		w.mapped = declined == nil
	}
	if declined != nil && r.OK() {
		r.Monitor.WarnOnce("calls on a window of GPU memory go through scratch memory", declined)
	}
	res.collectives.mu.Lock()
	defer res.collectives.mu.Unlock()
	res.collectives.windows = append(res.collectives.windows, w)
}

// mapOnLeader spares the first call on a window the wait for its mapping.
func (res *resources) mapOnLeader(window ucm.Buffer) {
	if leader := res.sharing.leader(); leader != nil && window.Len() > 0 {
		_, _ = res.addressOn(leader, window, usage{}) // a call on the window logs the error
	}
}

// AwaitCollectives is part of a collective. It waits for the kernels of the earlier ones, also in graphs that
// have been launched. No rank uses this rank's windows for those calls after that.
func (b *Backend) AwaitCollectives() {
	res := b.resources()
	if res == nil {
		return
	}
	r := b.runner
	gpu.Poll(r.Monitor.Spin, func() bool {
		idle, err := res.kernels.Idle(accel.PeerCollectives)
		r.Fail(err)
		r.CheckAborted()
		_, reached := res.reservationOf(r.Monitor.CallNumber) // another goroutine may have posted a later call
		return idle || reached || !r.OK()
	})
}

// UnmapWindow does nothing for a window that MapWindow has not added.
func (b *Backend) UnmapWindow(number int64) {
	res := b.resources()
	if res == nil {
		return
	}
	c := &res.collectives
	c.mu.Lock()
	if i := slices.IndexFunc(c.windows, func(w *window) bool { return w.number == number }); i >= 0 {
		c.retired = append(c.retired, c.windows[i])
		c.windows = slices.Delete(c.windows, i, i+1)
	}
	c.mu.Unlock()
	res.closeRetiredWindows()
}

// closeRetiredWindows closes their mappings, unless a kernel may still use them.
func (res *resources) closeRetiredWindows() {
	c := &res.collectives
	if len(c.retired) == 0 {
		return
	}
	if idle, _ := res.kernels.Idle(accel.PeerCollectives); idle { // after an error, they stay until close
		for _, w := range c.retired {
			w.mapping.close()
		}
		c.retired = nil
	}
}

// closeWindows is called when all kernels have ended, and no other can be launched.
func (c *collectiveLauncher) closeWindows() {
	for _, w := range slices.Concat(c.windows, c.retired) {
		w.mapping.close()
	}
}
