package fence

import "sync/atomic"

// PrefetchForWrite starts to fetch the word's cache line for exclusive use, and does not wait.
//
//go:noescape
func PrefetchForWrite(word *atomic.Uint64)

// PrefetchEvery starts reading the line of b's first byte, and of every stride'th after it.
//
//go:noescape
func PrefetchEvery(b []byte, stride int)

// PrefetchEveryForWrite is PrefetchEvery with the effect of PrefetchForWrite.
//
//go:noescape
func PrefetchEveryForWrite(b []byte, stride int)
