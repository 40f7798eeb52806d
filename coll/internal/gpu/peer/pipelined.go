package peer

import (
	"errors"
	"sync"

	"github.com/weft/weft/coll/internal/op"
)

// pipelinedCalls counts the posted collectives that may be in the pipeline of package staged. Such a call has queued its
// copies, and so cannot launch a kernel if the other ranks do. None may exist while the backend is set up or ready.
type pipelinedCalls struct {
	mu        sync.Mutex
	count     int
	forbidden bool
}

func (p *pipelinedCalls) forbid() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forbidden = true
	if p.count > 0 {
		return errors.New("a staged call is queued")
	}
	return nil
}

func (p *pipelinedCalls) allow() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forbidden = false
}

// BeginPipelined reports whether a collective may use the pipeline. If so, EndPipelined must follow when it has
// ended, unless the Comm has failed.
func (b *Backend) BeginPipelined(k *op.Call) bool {
	if b == nil {
		return true
	}
	p := &b.pipelined
	p.mu.Lock()
	defer p.mu.Unlock()
	// No rank has a kernel for a bitwise reduction. But in a Group, the copies are queued only behind later kernels.
	allowed := !p.forbidden || !b.Enabled() || k.Reduction.Bitwise() && k.Stream.Ungrouped
	if allowed {
		p.count++
	}
	return allowed
}

func (b *Backend) EndPipelined() {
	if b == nil {
		return
	}
	b.pipelined.mu.Lock()
	defer b.pipelined.mu.Unlock()
	b.pipelined.count--
}
