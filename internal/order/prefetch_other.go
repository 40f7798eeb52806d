//go:build !amd64

package order

import "sync/atomic"

// PrefetchForWrite starts taking the word's cache line from other cores, and does not wait.
func PrefetchForWrite(*atomic.Uint64) {}

// PrefetchAllForWrite is PrefetchForWrite for each line of b, which starts at one.
func PrefetchAllForWrite([]byte) {}
