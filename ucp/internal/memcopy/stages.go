package memcopy

import (
	"fmt"
	"time"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// A stage is a bounce buffer through which a transfer passes piece by piece. A stage on a GPU is
// large, because a GPU context switch costs as much as copying 200 MiB. A peer may use many on the
// host, because each is copied by one core, and a core is several times slower than PCIe.
const (
	HostStageSize, DeviceStageSize     = 1 << 20, 16 << 20
	HostStageWindow, DeviceStageWindow = 16, 8   // how many one peer may use at a time
	hostStageLimit, deviceStageLimit   = 128, 16 // how many a worker may have on the host, and on each GPU

	stageIdleTime = 2 * time.Second
)

// StageKind is the memory type and the GPU of a stage.
type StageKind struct {
	Memory memtype.Type
	GPU    int
}

// HostStage is the kind of a stage in shared host memory.
var HostStage = StageKind{Memory: memtype.Host}

// Geometry returns the size of a stage, how many one peer may use at a time, and how many a worker
// may have.
func (k StageKind) Geometry() (size, window, limit int) {
	if k == HostStage {
		return HostStageSize, HostStageWindow, hostStageLimit
	}
	return DeviceStageSize, DeviceStageWindow, deviceStageLimit
}

// Alloc allocates a stage. It needs no lock. On a GPU it may block in the driver.
func (k StageKind) Alloc() (*ucm.Allocation, error) {
	size, _, _ := k.Geometry()
	return ucm.Alloc(k.Memory, size, ucm.OnDevice(k.GPU))
}

// Stages allocates stages on demand, and frees them when none has been used for stageIdleTime.
type Stages struct {
	// OnIdle is called when a stage becomes idle. It must arrange for a later call of Trim.
	OnIdle func()

	idle     map[StageKind][]*ucm.Allocation
	made     map[StageKind]int
	lastUsed time.Time
	closed   bool
}

// HasIdle reports whether Take would not allocate.
func (p *Stages) HasIdle(kind StageKind) bool { return len(p.idle[kind]) > 0 }

// Take returns an idle stage, or a new one.
func (p *Stages) Take(kind StageKind) (*ucm.Allocation, error) {
	if idle := p.idle[kind]; len(idle) > 0 {
		p.idle[kind] = idle[:len(idle)-1]
		return idle[len(idle)-1], nil
	}
	if err := p.Reserve(kind); err != nil {
		return nil, err
	}
	stage, err := kind.Alloc()
	if err != nil {
		p.Unreserve(kind)
	}
	return stage, err
}

// Reserve counts a stage that the caller is about to allocate. Put or Unreserve must follow.
func (p *Stages) Reserve(kind StageKind) error {
	if _, _, limit := kind.Geometry(); p.made[kind] == limit {
		return fmt.Errorf("all %d stages in %s memory are in use", limit, kind.Memory)
	}
	if p.made == nil {
		p.idle, p.made = map[StageKind][]*ucm.Allocation{}, map[StageKind]int{}
	}
	p.made[kind]++
	return nil
}

// Unreserve undoes Reserve.
func (p *Stages) Unreserve(kind StageKind) { p.made[kind]-- }

// Put makes a stage idle.
func (p *Stages) Put(kind StageKind, stage *ucm.Allocation) {
	if p.closed {
		p.Discard(kind, stage)
		return
	}
	p.idle[kind] = append(p.idle[kind], stage)
	p.lastUsed = time.Now()
	p.OnIdle()
}

// Discard frees stages on a new goroutine, because freeing can wait for the GPU.
func (p *Stages) Discard(kind StageKind, stages ...*ucm.Allocation) {
	p.made[kind] -= len(stages)
	go func() {
		for _, stage := range stages {
			_ = stage.Free() // this fails only on a lost GPU, which copies report
		}
	}()
}

// Trim frees the idle stages if none has been used for stageIdleTime. It reports whether idle
// stages are left.
func (p *Stages) Trim() (left bool) {
	if time.Since(p.lastUsed) < stageIdleTime && !p.closed {
		return len(p.idle) > 0
	}
	for kind, idle := range p.idle {
		p.Discard(kind, idle...)
	}
	clear(p.idle)
	return false
}

// RemoveIdle returns the idle stages, which the caller must free.
func (p *Stages) RemoveIdle() (all []*ucm.Allocation) {
	for kind, idle := range p.idle {
		p.made[kind] -= len(idle)
		all = append(all, idle...)
	}
	clear(p.idle)
	return all
}

// DeviceBytes returns the size of all stages on GPUs.
func (p *Stages) DeviceBytes() (total int) {
	for kind, n := range p.made {
		if kind != HostStage {
			total += n * DeviceStageSize
		}
	}
	return total
}

// Close frees the idle stages, and all that are put back later.
func (p *Stages) Close() {
	p.closed = true
	p.Trim()
}

// Count returns how many stages there are, and how many of those are idle.
func (p *Stages) Count() (made, idle int) {
	for kind, n := range p.made {
		made += n
		idle += len(p.idle[kind])
	}
	return made, idle
}
