// Package cachestats counts the lookups in the caches of the whole process.
package cachestats

import "sync/atomic"

// Counter counts the lookups in all caches of one kind.
type Counter struct {
	Name         string
	Hits, Misses atomic.Uint64
}

// The kinds of cache.
var (
	Registration = Counter{Name: "registration"} // memory that is pinned, or registered with a device
	Mapping      = Counter{Name: "mapping"}      // a peer's memory in this process
)

// All lists every kind.
var All = []*Counter{&Registration, &Mapping}

// Count records one lookup.
func (c *Counter) Count(hit bool) {
	if hit {
		c.Hits.Add(1)
	} else {
		c.Misses.Add(1)
	}
}
