//go:build !amd64

package fence

import "sync/atomic"

// PrefetchForWrite starts taking the word's cache line from other cores, and does not wait.
func PrefetchForWrite(*atomic.Uint64) {}

// PrefetchEvery starts reading the line of b's first byte, and of every stride'th after it.
func PrefetchEvery([]byte, int) {}

// PrefetchEveryForWrite is PrefetchEvery with the effect of PrefetchForWrite.
func PrefetchEveryForWrite([]byte, int) {}
