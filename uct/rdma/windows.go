//go:build cgo

package rdma

import (
	"errors"
	"time"

	"github.com/weft/weft/internal/driver/verbs"
	"github.com/weft/weft/ucm"
)

const (
	bindDepth    = 4
	bindPatience = 500 * time.Millisecond // it involves no peer
	maxSpare     = 64
	// maxWindowUses retires a window before its key repeats. Each use takes two binds.
	maxWindowUses = 127
	maxWindowSize = 1 << 31 // mlx5's limit
)

type window struct {
	verbs.Window
	uses int
}

// windowState is a rail's memory windows. They are bound on its target, whose send
// queue has nothing else to wait for.
type windowState struct {
	usable bool
	stuck  bool // the target has stopped, and binds nothing until it is replaced
	cq     *verbs.CQ
	spare  []*window
}

// bindWindow returns a window onto b, or nil if a region of its own has to serve.
func (r *rail) bindWindow(region *verbs.Region, b ucm.Buffer, access verbs.Access) (w *window) {
	s := &r.windowState
	if s.stuck || b.Len() > maxWindowSize {
		return nil
	}
	if n := len(s.spare); n > 0 {
		w, s.spare = s.spare[n-1], s.spare[:n-1]
	} else if made, err := r.exposed.domain.NewWindow(); err == nil {
		w = &window{Window: made}
	} else {
		return nil
	}
	w.uses++
	if !r.bind(w, region, b.Pointer(), b.Len(), access) {
		_ = w.Close() // its key was never told
		return nil
	}
	return w
}

func (r *rail) revokeWindow(w *window, region *verbs.Region) error {
	s := &r.windowState
	if w.uses == maxWindowUses || len(s.spare) == maxSpare || !r.bind(w, region, 0, 0, 0) {
		return w.Close()
	}
	s.spare = append(s.spare, w)
	return nil
}

// bind reports whether the window has its new key.
func (r *rail) bind(w *window, region *verbs.Region, addr uintptr, n int, access verbs.Access) bool {
	s := &r.windowState
	if r.target == nil || s.stuck || w.Bind(r.target, region, addr, n, access) != nil {
		return false
	}
	var room [1]verbs.Completion
	for start := now(); now()-start < bindPatience; {
		found, err := s.cq.Poll(room[:])
		if err != nil {
			break
		}
		if len(found) > 0 {
			status := found[0].Status
			s.stuck = status != verbs.Success
			s.usable = s.usable && (status == verbs.Success || status == verbs.Flushed)
			return status == verbs.Success
		}
	}
	s.stuck = true
	return false
}

func (s *windowState) close() (err error) {
	for _, w := range s.spare {
		err = errors.Join(err, w.Close())
	}
	return errors.Join(err, closeIf(s.cq))
}
