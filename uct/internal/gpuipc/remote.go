package gpuipc

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

type remote struct {
	conn   *conn // nil once it is closed
	key    key
	device int        // the one that holds the memory
	held   []*mapping // from Map to Close: the key's, in order, for each device
}

var _ uct.GPUMapper = (*remote)(nil)

func (r *remote) Len() int { return r.key.n }

func (r *remote) Map() (ucm.Buffer, error) { return r.MapFor(r.device) }

func (r *remote) MapFor(ordinal int) (ucm.Buffer, error) {
	base, err := r.localBase(ordinal)
	if err != nil {
		return ucm.Buffer{}, fmt.Errorf("map the peer's GPU memory: %w", err)
	}
	return ucm.Pointer(base+uintptr(r.key.off), r.key.n).As(r.conn.iface.spec.Device), nil
}

// localBase returns where the key's base is in this process.
func (r *remote) localBase(device int) (uintptr, error) {
	c := r.conn
	switch err := accel.CheckDevice(c.iface.driver, device); {
	case err != nil:
		return 0, err
	case c.imports == nil && !r.key.holds(c.iface.driver, r.key.base+uintptr(r.key.off)):
		return 0, errFreed
	case c.imports == nil:
		return r.key.base, nil
	}
	for _, m := range r.held {
		if m.device == device {
			return m.local, nil
		}
	}
	before := len(r.held)
	held, err := r.acquire(device)
	if err != nil {
		r.release(held[before:])
		return 0, err
	}
	if r.held = held; before == 0 {
		c.mapped++
	}
	return held[before].local, nil
}

func (r *remote) acquire(device int) ([]*mapping, error) {
	c, k := r.conn, &r.key
	switch {
	case c.closed:
		return r.held, errors.New("the connection is closed")
	case k.kind == byHandle:
		return c.imports.acquire(r.held, k.identity, device, func() (uintptr, func() error, error) {
			return openHandle(c.iface.driver, k, device)
		})
	case k.kind == chunked && !c.grants.has(k.id) || k.kind == pooled && !c.grants.has(k.pool):
		c.notices.catchUp()
	}
	return c.grants.acquire(r.held, k, device)
}

// openHandle may return something to undo along with an error.
func openHandle(driver accel.Driver, k *key, device int) (uintptr, func() error, error) {
	local, err := driver.Import(device, k.handle)
	if err != nil {
		return 0, nil, err
	}
	a, err := driver.Query(local)
	if err == nil && k.size > a.Size-int(local-a.Base) {
		err = errors.New("the key claims more than its allocation holds")
	}
	return local, func() error { return driver.Unimport(device, local) }, err
}

func (r *remote) release(mappings []*mapping) {
	cache := r.conn.imports
	if r.key.kind != byHandle {
		cache = r.conn.grants.imports
	}
	cache.release(mappings)
}

func (r *remote) Close() error {
	c := r.conn
	if c == nil {
		return nil
	}
	if len(r.held) > 0 {
		r.release(r.held)
		if c.mapped--; c.closed {
			c.letGo()
		}
	}
	r.conn, r.held = nil, r.held[:0]
	c.spareRemotes.Put(r)
	return nil
}

func (*remote) Get(int, ucm.Buffer) (uct.Pending, error) { return nil, uct.ErrUnsupported }
func (*remote) Put(int, ucm.Buffer) (uct.Pending, error) { return nil, uct.ErrUnsupported }

func (*remote) Atomic(int, uct.Atomic, *uint64) (uct.Pending, error) {
	return nil, uct.ErrUnsupported
}
