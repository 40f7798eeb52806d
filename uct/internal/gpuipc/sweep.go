package gpuipc

import (
	"maps"
	"slices"
	"time"

	"github.com/weft/weft/internal/accel"
)

// Nothing announces a cudaFree, and a static CUDA runtime cannot even be hooked. So
// while a peer may have memory of ours mapped, the driver is asked whether it is still there.
const sweepEvery = 250 * time.Millisecond

// scheduleSweep needs x.mu. All conns sweep on the same beat, which wakes the process once.
func (x *exports) scheduleSweep() {
	if x.sweeper == nil && !x.closed && len(x.handles)+len(x.chunks)+len(x.unsent) > 0 {
		x.sweeper = time.AfterFunc(sweepEvery-time.Duration(time.Now().UnixNano())%sweepEvery, x.sweep)
	}
}

func (x *exports) sweep() {
	x.mu.Lock()
	handles, chunks := slices.Collect(maps.Values(x.handles)), slices.Collect(maps.Values(x.chunks))
	x.mu.Unlock() // the driver may be busy
	handles = slices.DeleteFunc(handles, func(a identity) bool { return a.holds(x.driver, a.base) })
	chunks = slices.DeleteFunc(chunks, x.exists)

	x.mu.Lock()
	defer x.mu.Unlock()
	for _, a := range handles {
		delete(x.handles, a.id)
		x.unsent = append(x.unsent, notice{event: freedHandle, identity: a})
	}
	for _, e := range chunks {
		if x.chunks[e.Base] == e {
			x.retire(e)
		}
	}
	for batch := range slices.Chunk(x.unsent, maxNotices) {
		if x.notices.send(batch...) != nil {
			break // the peer is frozen, or its conn is about to end ours
		}
		x.unsent = x.unsent[len(batch):]
	}
	x.sweeper = nil
	x.scheduleSweep()
}

func (x *exports) exists(e *export) bool {
	now, err := x.files.Chunks(nil, e.device, e.Base, 1)
	return err == nil && now[0] == e.Chunk
}

// holds reports whether a, which is of this process, is still what lies at addr.
func (a identity) holds(driver accel.Driver, addr uintptr) bool {
	now, err := driver.Query(addr)
	return err == nil && identify(now) == a
}

func (x *exports) close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closed = true
	if x.sweeper != nil {
		x.sweeper.Stop()
	}
}
