package gpuipc

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/diag/cachestats"
)

// maxMappings bounds the cache of one exporter. Only mappings in use exceed it.
const maxMappings = 256

// unimportPatience bounds how long an import waits for unimports. They may be waiting
// for a stream that is held until the import's own transfer has ended.
const unimportPatience = 400 * time.Millisecond

var (
	errBusy      = errors.New("an earlier mapping is in the way until the GPU is less busy")
	errNotCached = errors.New("it is not mapped yet")
)

// A mapping is one of the exporter's allocations or chunks, imported for one device.
type mapping struct {
	identity
	device int
	local  uintptr
	undo   func() error

	users    int
	freed    bool          // by its owner, so that it goes with its last user
	lastUsed uint64        // by imports.clock
	gone     chan struct{} // made when it is dropped, closed when it is unimported
}

type slot struct {
	id     uint64
	device int
}

// obstructs reports whether m must go before a is imported for the device.
func (m *mapping) obstructs(a identity, device int) bool {
	return m.conflicts(a) && (m.id != a.id || m.device == device)
}

// An opener makes a mapping. It leaves all that may wait for the GPU to undo, which is
// called even after an error unless it is nil.
type opener func() (local uintptr, undo func() error, err error)

// imports caches the mappings of one exporter's memory.
//
// An unimport can wait for the GPU, so a goroutine does them, in order, and exists
// only while there are some. A dropped mapping stays listed until it is gone: the
// driver may refuse an import that conflicts with it, so such an import waits.
type imports struct {
	from    exporter
	limit   int
	logger  *slog.Logger
	sharers int // conns and the unimporting goroutine; guarded by exportersMu

	mu      sync.Mutex
	byID    map[slot]*mapping
	latest  *mapping      // of those, or nil; it saves the hashing
	devices int           // above the ordinal of every mapping
	opening *mapping      // the one that the driver is importing, without mu
	opened  chan struct{} // closes when that has ended
	dropped []*mapping
	stalled bool // a wait has timed out since the last unimport
	clock   uint64
}

// lookUp returns the mapping of a, or nil. The caller holds c.mu.
func (c *imports) lookUp(a identity, device int) *mapping {
	m := c.latest
	if m == nil || m.id != a.id || m.device != device {
		m = c.byID[slot{a.id, device}]
	}
	if m == nil || m.identity != a {
		return nil
	}
	return m
}

// acquireCached is acquire that never waits. It fails with errNotCached instead, and counts no hit.
func (c *imports) acquireCached(held []*mapping, a identity, device int) ([]*mapping, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.lookUp(a, device)
	if m == nil {
		return held, errNotCached
	}
	m.users++
	c.latest = m
	return append(held, m), nil
}

// acquire appends the mapping of a to held. The caller must release it. On a miss it waits
// for the driver, which can take as long as a kernel of the application's.
func (c *imports) acquire(held []*mapping, a identity, device int, open opener) ([]*mapping, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.lookUp(a, device)
	cachestats.Mapping.Count(m != nil)
	if m == nil {
		var err error
		deadline := time.Now().Add(unimportPatience)
		m, err = c.find(a, device, open, deadline)
		if err != nil && !c.stalled && len(c.byID)+len(c.dropped) > 0 {
			// The driver maps small allocations by the block, so a stale neighbour that
			// does not overlap a can still be in the way.
			if c.await(c.dropIdleLocked(), deadline) {
				m, err = c.find(a, device, open, deadline)
			}
		}
		if err != nil {
			return held, err
		}
	}
	m.users++
	c.latest = m
	return append(held, m), nil
}

// find looks a up or imports it. It may let go of c.mu for a while.
func (c *imports) find(a identity, device int, open opener, deadline time.Time) (*mapping, error) {
	for {
		if m := c.byID[slot{a.id, device}]; m != nil {
			if m.identity != a {
				return nil, errors.New("the key disagrees with an earlier one")
			}
			return m, nil
		}
		if c.opening != nil { // one import at a time, since it could be the same or a conflicting one
			opened := c.opened
			c.mu.Unlock()
			<-opened
			c.mu.Lock()
			continue
		}
		c.makeRoom(a, device)
		obstacle := c.obstacle(a, device)
		if obstacle == nil {
			return c.open(a, device, open)
		}
		if !c.await(obstacle.gone, deadline) {
			return nil, errBusy
		}
	}
}

// makeRoom drops the idle mappings that a is known to outlive, and at the bound
// the least recently used.
func (c *imports) makeRoom(a identity, device int) {
	var oldest *mapping
	for _, m := range c.byID {
		switch {
		case m.users > 0:
		case m.obstructs(a, device):
			c.drop(m)
		case oldest == nil || m.lastUsed < oldest.lastUsed:
			oldest = m
		}
	}
	if len(c.byID) >= c.limit && oldest != nil {
		c.drop(oldest)
	}
}

// obstacle returns a dropped mapping that must be gone before a is imported.
func (c *imports) obstacle(a identity, device int) *mapping {
	if i := slices.IndexFunc(c.dropped, func(m *mapping) bool { return m.obstructs(a, device) }); i >= 0 {
		return c.dropped[i]
	}
	if len(c.dropped) > c.limit { // imports must not outrun unimports for ever
		return c.dropped[0]
	}
	return nil
}

// open lets go of c.mu while the driver works, since workers take that under their own locks.
func (c *imports) open(a identity, device int, open opener) (*mapping, error) {
	m := &mapping{identity: a, device: device}
	c.opening, c.opened = m, make(chan struct{})
	c.mu.Unlock()
	local, undo, err := open()
	c.mu.Lock()
	c.opening = nil
	close(c.opened)
	m.local, m.undo = local, undo
	if err != nil {
		if m.undo != nil {
			c.drop(m)
		}
		return nil, err
	}
	c.byID[slot{a.id, device}], c.devices = m, max(c.devices, device+1)
	return m, nil
}

func (c *imports) release(mappings []*mapping) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock++
	for _, m := range mappings {
		m.lastUsed = c.clock
		m.users--
		if m.users == 0 && (m.freed || len(c.byID) > c.limit) {
			c.drop(m)
		}
	}
}

// forget drops the mappings of memory that its owner has freed, as soon as they are idle.
func (c *imports) forget(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.opening != nil && c.opening.id == id {
		c.opening.freed = true
	}
	for device := range c.devices {
		if m := c.byID[slot{id, device}]; m != nil {
			m.freed = true
			if m.users == 0 {
				c.drop(m)
			}
		}
	}
}

// dropIdle returns a channel that closes when all that was dropped so far is gone.
func (c *imports) dropIdle() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dropIdleLocked()
}

func (c *imports) dropIdleLocked() <-chan struct{} {
	for _, m := range c.byID {
		if m.users == 0 {
			c.drop(m)
		}
	}
	if len(c.dropped) > 0 {
		return c.dropped[len(c.dropped)-1].gone
	}
	gone := make(chan struct{})
	close(gone)
	return gone
}

// await lets go of c.mu until gone is closed, and reports whether that was in time.
func (c *imports) await(gone <-chan struct{}, deadline time.Time) (inTime bool) {
	if c.stalled {
		return false
	}
	c.mu.Unlock()
	select {
	case <-gone:
		inTime = true
	case <-time.After(time.Until(deadline)):
	}
	c.mu.Lock()
	if !inTime && len(c.dropped) > 0 {
		c.stalled = true
	}
	return inTime
}

// drop queues an idle mapping for unimport. The caller holds c.mu.
func (c *imports) drop(m *mapping) {
	delete(c.byID, slot{m.id, m.device})
	c.latest = nil
	m.gone = make(chan struct{})
	c.dropped = append(c.dropped, m)
	if len(c.dropped) == 1 {
		c.join() // a conn made meanwhile must find these mappings
		go c.unimportFrom(m)
	}
}

func (c *imports) unimportFrom(m *mapping) {
	defer c.leave()
	for ; m != nil; m = c.finish(m) {
		if err := m.undo(); err != nil {
			c.logger.Warn("weft: cannot unmap a peer's GPU memory", "error", err)
		}
	}
}

// finish takes m off the head of the queue, and returns the next mapping or nil.
func (c *imports) finish(m *mapping) *mapping {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(m.gone)
	c.stalled = false
	c.dropped = c.dropped[1:]
	if len(c.dropped) == 0 {
		return nil
	}
	return c.dropped[0]
}
