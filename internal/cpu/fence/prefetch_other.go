//go:build !amd64

package fence

import "sync/atomic"

// PrefetchForWrite does nothing on this architecture.
func PrefetchForWrite(*atomic.Uint64) {}

// PrefetchEvery does nothing on this architecture.
func PrefetchEvery([]byte, int) {}

// PrefetchEveryForWrite does nothing on this architecture.
func PrefetchEveryForWrite([]byte, int) {}
