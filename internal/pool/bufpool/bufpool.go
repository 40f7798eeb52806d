// Package bufpool pools byte buffers whose capacities are powers of two. The garbage collector
// frees the unused buffers.
package bufpool

import (
	"math/bits"
	"sync"
)

// Buffer is a pooled buffer.
type Buffer struct{ B []byte }

var pools [64]sync.Pool

func class(n int) int { return bits.Len(uint(max(n, 1)-1)) % len(pools) }

// Capacity returns how much memory Get(n) takes.
func Capacity(n int) int { return 1 << class(n) }

// Get returns a buffer of n bytes with any content.
func Get(n int) *Buffer {
	b, ok := pools[class(n)].Get().(*Buffer)
	if !ok {
		b = &Buffer{B: make([]byte, Capacity(n))}
	}
	b.B = b.B[:n]
	return b
}

// Put returns b to the pool. It accepts nil.
func Put(b *Buffer) {
	if b != nil {
		pools[class(cap(b.B))].Put(b)
	}
}
