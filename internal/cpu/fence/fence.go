// Package fence has the release store that sync/atomic lacks. On amd64 an atomic
// store is also a full fence, which costs about 20 cycles each time; the path of a
// small message would have two. It also has the pause for a polling loop, and a prefetch.
package fence

import "sync/atomic"

// Fence is a full memory fence, for when a release store must be visible before a later load. Only
// one goroutine may use it at a time.
type Fence struct{ word atomic.Uint32 }
