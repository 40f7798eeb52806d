//go:build cgo

package rdma

import "slices"

// fifo is a queue that reuses its backing array.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int    { return len(q.items) - q.head }
func (q *fifo[T]) all() []T    { return q.items[q.head:] }
func (q *fifo[T]) at(i int) *T { return &q.items[q.head+i] }

func (q *fifo[T]) push(item T) {
	if len(q.items) == cap(q.items) && q.head >= q.len() {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, item)
}

func (q *fifo[T]) pushFront(item T) { q.items = slices.Insert(q.items, q.head, item) }

func (q *fifo[T]) pop() (item T) {
	item, q.items[q.head] = q.items[q.head], item
	q.head++
	return item
}

const cacheLine = 64

// ring allocates contiguous parts of mem, which are freed in the same order. head and tail count
// bytes, and never wrap.
type ring struct {
	mem        []byte
	head, tail uint64
}

// next returns the part that take would allocate, or nil, and the position of the part's end.
func (r *ring) next(n int) (part []byte, end uint64) {
	size, start := uint64(len(r.mem)), r.head
	offset := start % size
	if offset+uint64(n) > size {
		start, offset = start+size-offset, 0
	}
	end = start + uint64(n+cacheLine-1)&^(cacheLine-1)
	if end-r.tail > size {
		return nil, 0
	}
	return r.mem[offset:][:n:n], end
}

func (r *ring) take(n int) (part []byte, end uint64) {
	part, end = r.next(n)
	if part != nil {
		r.head = end
	}
	return part, end
}
