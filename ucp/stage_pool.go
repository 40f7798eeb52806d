package ucp

import (
	"fmt"
	"time"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// A stage is a bounce buffer through which a transfer passes piece by piece. A stage on a GPU is
// large, because a GPU context switch costs as much as copying 200 MiB.
const (
	hostStageSize, deviceStageSize     = 1 << 20, 16 << 20
	hostStageWindow, deviceStageWindow = 8, 4  // in use for one peer at a time
	hostStageLimit, deviceStageLimit   = 64, 8 // of one worker, on the host and on each GPU

	stageIdleTime = 2 * time.Second
)

// stageKind is the memory type and the GPU of a stage.
type stageKind struct {
	memory memtype.Type
	gpu    int
}

var hostStage = stageKind{memory: memtype.Host}

func (k stageKind) geometry() (size, window, limit int) {
	if k == hostStage {
		return hostStageSize, hostStageWindow, hostStageLimit
	}
	return deviceStageSize, deviceStageWindow, deviceStageLimit
}

// stagePools allocates stages on demand, and frees them when none has been used for stageIdleTime.
// The worker's lock guards it.
type stagePools struct {
	idle     map[stageKind][]*ucm.Allocation
	made     map[stageKind]int
	lastUsed time.Duration
	closed   bool
}

func (w *Worker) takeStage(kind stageKind) (*ucm.Allocation, error) {
	p := &w.transports.stages
	if idle := p.idle[kind]; len(idle) > 0 {
		p.idle[kind] = idle[:len(idle)-1]
		return idle[len(idle)-1], nil
	}
	size, _, limit := kind.geometry()
	if p.made[kind] == limit {
		return nil, fmt.Errorf("all %d stages in %s memory are in use", limit, kind.memory)
	}
	stage, err := ucm.Alloc(kind.memory, size, ucm.OnDevice(kind.gpu))
	if err != nil {
		return nil, err
	}
	p.count(kind)
	return stage, nil
}

// count records a new stage.
func (p *stagePools) count(kind stageKind) {
	if p.made == nil {
		p.idle, p.made = map[stageKind][]*ucm.Allocation{}, map[stageKind]int{}
	}
	p.made[kind]++
}

func (w *Worker) putStage(kind stageKind, stage *ucm.Allocation) {
	p := &w.transports.stages
	if p.closed {
		p.discard(kind, stage)
		return
	}
	p.idle[kind] = append(p.idle[kind], stage)
	p.lastUsed = now()
	w.scheduleIdleWork()
}

// discard frees stages on a new goroutine, because freeing can wait for the GPU.
func (p *stagePools) discard(kind stageKind, stages ...*ucm.Allocation) {
	p.made[kind] -= len(stages)
	go func() {
		for _, stage := range stages {
			_ = stage.Free() // this fails only on a lost GPU, which copies report
		}
	}()
}

// trim frees the idle stages if none has been used for stageIdleTime at time t. It reports whether
// idle stages are left.
func (p *stagePools) trim(t time.Duration) (left bool) {
	if t-p.lastUsed < stageIdleTime && !p.closed {
		return len(p.idle) > 0
	}
	for kind, idle := range p.idle {
		p.discard(kind, idle...)
	}
	clear(p.idle)
	return false
}

func (p *stagePools) close() {
	p.closed = true
	p.trim(0)
}
