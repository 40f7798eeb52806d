package gpu

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// ErrSetUpInterrupted means that a call stopped waiting for the GPU to be set up.
var ErrSetUpInterrupted = errors.New("the call or the Comm has ended")

// Lazy is a resource of a Comm that is opened by the first call that needs it.
type Lazy[T any] struct {
	value atomic.Pointer[T]
	once  sync.Once
	lock  chan struct{} // full while a call opens the resource
}

// Load returns nil if the resource is not open.
func (l *Lazy[T]) Load() *T { return l.value.Load() }

// Get returns the resource, and opens it if needed. After a failure, the next Get tries again.
// Calls of open never overlap. Get waits for another caller's open only until ctx ends.
func (l *Lazy[T]) Get(ctx context.Context, open func() (*T, error)) (*T, error) {
	if value := l.Load(); value != nil {
		return value, nil
	}
	l.once.Do(func() { l.lock = make(chan struct{}, 1) })
	select {
	case l.lock <- struct{}{}:
		defer func() { <-l.lock }()
	case <-ctx.Done():
		return nil, ErrSetUpInterrupted
	}
	if value := l.Load(); value != nil {
		return value, nil
	}
	value, err := open()
	l.value.Store(value)
	return value, err
}
