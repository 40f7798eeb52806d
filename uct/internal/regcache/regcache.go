// Package regcache keeps whole allocations registered with a device, so that only
// their first use pays for it.
//
// An entry lives through these states. It is undone by the cache's own goroutine,
// or by one that frees its memory, and never by a caller of Acquire or Release.
//
//	counted → registering → registered → closing
//	                      ↘ failed
package regcache

import (
	"log/slog"
	"sync"
	"time"

	"github.com/weft/weft/internal/alloctable"
	"github.com/weft/weft/internal/diag/cachestats"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
)

// retryAfter is how long a failure is remembered. Its cause may be a lack of room.
const retryAfter = 10 * time.Second

// Limits bound a cache. As much again may be waiting to be deregistered.
type Limits struct{ Entries, Bytes int }

// LoadLimits reads the settings. The overrides are uct.Config.Settings.
func LoadLimits(overrides map[string]string) (Limits, error) {
	values, err := settings.Load(overrides)
	return Limits{Entries: values.CacheEntries, Bytes: values.CacheBytes}, err
}

// Config says what a cache holds. Register and Deregister run with none of its
// locks held, at the same time for different allocations, and on any goroutine.
// They may wait for a device, but never for a worker.
type Config[V any] struct {
	Limits
	Register   func(Allocation) (V, error)
	Deregister func(Allocation, V) error
	// After is the use on which an allocation is registered. 0 is the same as 1.
	After int
	// Background runs Register on another goroutine. Uses miss until it is done.
	Background bool
	// Logger, if set, hears of failures to deregister.
	Logger *slog.Logger
}

// Stats counts uses of memory that could be identified, and what is kept.
type Stats struct {
	Hits, Misses uint64
	// Evictions counts registrations given up for room or for lying idle, and
	// Invalidations those whose memory went.
	Evictions, Invalidations uint64
	Entries, Bytes           int
}

// Cache is safe for concurrent use.
type Cache[V any] struct {
	config      Config[V]
	unsubscribe func()
	background  sync.WaitGroup

	mu       sync.Mutex
	entries  map[uint64]*Entry[V] // by Allocation.id, those that are closing too
	recent   Entry[V]             // heads the ring of the others, last used first
	stats    Stats
	closing  Limits      // what is registered but no longer in the ring
	queue    []*Entry[V] // closing and unused
	draining bool        // a goroutine works on the queue
	watched  int         // entries of the ring that the sweep looks at
	sweeper  *time.Timer // set while a sweep is due or running
	closed   bool
}

type state uint8

const (
	counted state = iota
	registering
	registered
	failed
)

// Entry is a registered allocation. Its exported fields never change.
type Entry[V any] struct {
	Allocation
	Value V

	cache *Cache[V]
	work  sync.Mutex // held across Register and Deregister; taken before cache.mu, except on a counted entry

	// The rest is under cache.mu.
	prev, next *Entry[V]
	state      state
	closing    bool
	refs, uses int
	idleSweeps int
	err        error
	failedAt   time.Time
}

// New returns an empty cache. It runs no goroutine and no timer until it needs one.
func New[V any](config Config[V]) *Cache[V] {
	c := &Cache[V]{config: config, entries: map[uint64]*Entry[V]{}}
	c.recent.prev, c.recent.next = &c.recent, &c.recent
	c.unsubscribe = alloctable.Subscribe(c.released)
	return c
}

// Acquire returns the entry of the allocation that holds b, whose type is known.
// It stays registered until Release. Acquire waits for nothing but its own Register.
//
// With no entry and no error, the caller does without the cache: b cannot be
// identified, has been used too seldom, does not fit, or is being registered or
// deregistered elsewhere. An error is Register's, now or remembered.
func (c *Cache[V]) Acquire(b ucm.Buffer) (*Entry[V], error) {
	var a Allocation
	if !a.identify(b.Pointer(), b.Len(), b.Type()) {
		return nil, nil
	}
	c.mu.Lock()
	e := c.entries[a.id]
	if e != nil && !e.closing && (e.Base != a.Base || e.Size != a.Size) {
		c.retire(e, &c.stats.Invalidations) // the same memory, mapped anew
		e = c.entries[a.id]
	}
	if e != nil && e.state == registered && !e.closing {
		c.stats.Hits++
		cachestats.Registration.Count(true)
		e.refs++
		c.touch(e)
		c.mu.Unlock()
		return e, nil
	}
	e, err := c.miss(e, &a)
	c.mu.Unlock()
	switch {
	case e == nil:
		return nil, err
	case c.config.Background:
		go func() { _, _ = c.register(e, 0) }() // a later use gets the outcome
		return nil, nil
	}
	return c.register(e, 1)
}

// miss counts a use of a, whose entry is e or nil. If that is to be registered
// now, it returns the entry with its work locked.
func (c *Cache[V]) miss(e *Entry[V], a *Allocation) (*Entry[V], error) {
	c.stats.Misses++
	cachestats.Registration.Count(false)
	if e == nil {
		if c.closed || a.Size > c.config.Bytes || !c.makeRoom(1, 0, nil) {
			return nil, nil
		}
		e = c.insert(a)
	}
	if e.closing {
		return nil, nil
	}
	c.touch(e)
	if e.state == failed && time.Since(e.failedAt) < retryAfter {
		return nil, e.err
	}
	e.uses++
	if e.state == registering || e.uses < c.config.After || !c.makeRoom(0, e.Size, e) || !e.work.TryLock() {
		return nil, nil
	}
	if e.known != nil && !e.known.Hold() {
		e.work.Unlock()
		c.retire(e, nil)
		return nil, nil
	}
	e.state = registering
	c.stats.Bytes += e.Size
	c.background.Add(1)
	return e, nil
}

// register finishes what miss began, and gives the entry refs references.
func (c *Cache[V]) register(e *Entry[V], refs int) (*Entry[V], error) {
	defer c.background.Done()
	defer e.work.Unlock()
	value, err := c.config.Register(e.Allocation)
	c.mu.Lock()
	if err == nil {
		e.Value, e.state, e.refs = value, registered, refs
		c.enqueueIfDue(e)
		c.mu.Unlock()
		return e, nil
	}
	c.unaccount(e)
	e.state, e.err, e.failedAt = failed, err, time.Now()
	c.mu.Unlock()
	c.drop(e)
	return nil, err
}

// Release gives back what Acquire returned, once.
func (e *Entry[V]) Release() {
	c := e.cache
	c.mu.Lock()
	e.refs--
	e.idleSweeps = 0
	c.enqueueIfDue(e)
	c.mu.Unlock()
}

// Stats returns the counts so far.
func (c *Cache[V]) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// Close deregisters everything, and waits for that. An entry that is still in use
// goes on its Release. From now on every use misses.
func (c *Cache[V]) Close() {
	c.mu.Lock()
	c.closed = true
	for c.recent.next != &c.recent {
		c.retire(c.recent.next, nil)
	}
	c.mu.Unlock()
	c.background.Wait()
	c.unsubscribe()
}
