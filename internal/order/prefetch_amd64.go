package order

import "sync/atomic"

// PrefetchForWrite starts taking the word's cache line from other cores, and does not wait.
//
//go:noescape
func PrefetchForWrite(word *atomic.Uint64)

// PrefetchAllForWrite is PrefetchForWrite for each line of b, which starts at one.
//
//go:noescape
func PrefetchAllForWrite(b []byte)
