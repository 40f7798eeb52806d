// Package cachestats counts the lookups in the caches of the whole process.
package cachestats

import "sync/atomic"

// Counter is one kind of cache, however many of them there are.
type Counter struct {
	Name         string
	Hits, Misses atomic.Uint64
}

// The kinds of cache.
var (
	Registration = Counter{Name: "registration"} // memory that is pinned, or open to a device
	Mapping      = Counter{Name: "mapping"}      // a peer's memory in this process
)

// All lists them.
var All = []*Counter{&Registration, &Mapping}

// Count notes one lookup.
func (c *Counter) Count(hit bool) {
	if hit {
		c.Hits.Add(1)
	} else {
		c.Misses.Add(1)
	}
}
