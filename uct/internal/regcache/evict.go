package regcache

import (
	"time"

	"github.com/weft/weft/internal/alloctable"
)

const (
	sweepEvery    = 250 * time.Millisecond
	maxIdleSweeps = 3 // of a peer's segment, whose pages a registration keeps from it
)

// The methods from here to enqueueIfDue need c.mu.

func (c *Cache[V]) insert(a *Allocation) *Entry[V] {
	e := &Entry[V]{Allocation: *a, cache: c}
	e.prev, e.next = e, e
	c.entries[a.id] = e
	c.stats.Entries++
	if e.watched() {
		c.watched++
		c.scheduleSweep()
	}
	return e
}

func (e *Entry[V]) unlink() { e.prev.next, e.next.prev = e.next, e.prev }

func (c *Cache[V]) touch(e *Entry[V]) {
	e.idleSweeps = 0
	e.unlink()
	e.prev, e.next = &c.recent, c.recent.next
	e.prev.next, e.next.prev = e, e
}

// makeRoom evicts the entries that were used longest ago, other than keep, until
// so many more fit. If they cannot, it evicts none.
func (c *Cache[V]) makeRoom(entries, bytes int, keep *Entry[V]) bool {
	entries += c.stats.Entries - c.config.Entries
	bytes += c.stats.Bytes - c.config.Bytes
	backlog := c.closing
	var few [4]*Entry[V]
	victims := few[:0]
	for e := c.recent.prev; entries > 0 || bytes > 0; e = e.prev {
		switch {
		case e == &c.recent:
			return false
		case e == keep || e.refs > 0 || e.state == registering || e.state != registered && entries <= 0:
			continue
		case e.state == registered:
			bytes -= e.Size
			backlog = Limits{backlog.Entries + 1, backlog.Bytes + e.Size}
			if backlog.Entries > c.config.Entries || backlog.Bytes > c.config.Bytes {
				return false
			}
		}
		entries--
		victims = append(victims, e)
	}
	for _, e := range victims {
		c.retire(e, &c.stats.Evictions)
	}
	return true
}

// retire takes e out of the ring. If it has a registration, that is counted in
// reason, and e stays in the map until it is undone: a device may refuse to
// register the same memory twice.
func (c *Cache[V]) retire(e *Entry[V], reason *uint64) {
	if e.closing {
		return
	}
	e.closing = true
	e.unlink()
	c.stats.Entries--
	if e.watched() {
		c.watched--
		if c.watched == 0 && c.sweeper != nil && c.sweeper.Stop() {
			c.sweeper = nil
			c.background.Done()
		}
	}
	if e.state == counted || e.state == failed {
		delete(c.entries, e.id)
		return
	}
	if reason != nil {
		*reason++
	}
	c.stats.Bytes -= e.Size
	c.closing = Limits{c.closing.Entries + 1, c.closing.Bytes + e.Size}
	c.enqueueIfDue(e)
}

// unaccount notes that e no longer has a registration, nor is getting one.
func (c *Cache[V]) unaccount(e *Entry[V]) {
	if !e.closing {
		c.stats.Bytes -= e.Size
		return
	}
	c.closing = Limits{c.closing.Entries - 1, c.closing.Bytes - e.Size}
	delete(c.entries, e.id)
}

func (c *Cache[V]) scheduleSweep() {
	if c.watched > 0 && c.sweeper == nil {
		c.background.Add(1)
		c.sweeper = time.AfterFunc(sweepEvery, c.sweep)
	}
}

func (e *Entry[V]) due() bool { return e.closing && e.refs == 0 && e.state == registered }

func (c *Cache[V]) enqueueIfDue(e *Entry[V]) {
	if !e.due() {
		return
	}
	c.queue = append(c.queue, e)
	if !c.draining {
		c.draining = true
		c.background.Go(c.drain)
	}
}

func (c *Cache[V]) drain() {
	for {
		c.mu.Lock()
		batch := c.queue
		c.queue, c.draining = nil, len(batch) > 0
		c.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, e := range batch {
			c.deregister(e)
		}
	}
}

// deregister undoes e if that is due, or waits for whoever is at it.
func (c *Cache[V]) deregister(e *Entry[V]) {
	e.work.Lock()
	defer e.work.Unlock()
	c.mu.Lock()
	due := e.due()
	c.mu.Unlock()
	if !due {
		return
	}
	c.report(e, c.config.Deregister(e.Allocation, e.Value))
	c.drop(e)
	c.mu.Lock()
	c.unaccount(e)
	e.state = counted
	c.mu.Unlock()
}

// drop lets go of e's memory, which frees it if its owner has tried to already.
func (c *Cache[V]) drop(e *Entry[V]) {
	if e.known != nil {
		c.report(e, e.known.Drop())
	}
}

func (c *Cache[V]) report(e *Entry[V], err error) {
	if err != nil && c.config.Logger != nil {
		c.config.Logger.Warn("weft: cannot release registered memory", "type", e.Type, "bytes", e.Size, "error", err)
	}
}

// released undoes, before the memory goes, each of its entries that is not in use.
// It does not wait for the others: their user may be a worker that waits for us.
func (c *Cache[V]) released(event alloctable.Event) {
	if !event.Released {
		return
	}
	var gone []*Entry[V]
	c.mu.Lock()
	for _, e := range c.entries {
		if event.Overlaps(e.Base, e.Size) {
			c.retire(e, &c.stats.Invalidations)
			gone = append(gone, e)
		}
	}
	c.mu.Unlock()
	for _, e := range gone {
		c.deregister(e)
	}
}

// sweep retires idle segments of peers, and GPU memory that was freed unannounced.
func (c *Cache[V]) sweep() {
	defer c.background.Done()
	var doubtful, gone []*Entry[V]
	c.mu.Lock()
	for _, e := range c.entries {
		switch {
		case e.closing || !e.watched():
		case e.known == nil:
			doubtful = append(doubtful, e)
		case e.refs == 0 && e.state != registering:
			e.idleSweeps++
			if e.idleSweeps >= maxIdleSweeps {
				c.retire(e, &c.stats.Evictions)
			}
		}
	}
	c.mu.Unlock()
	for _, e := range doubtful { // unlocked, since the driver may be busy
		if !e.exists() {
			gone = append(gone, e)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range gone {
		c.retire(e, &c.stats.Invalidations)
	}
	c.sweeper = nil
	c.scheduleSweep()
}
