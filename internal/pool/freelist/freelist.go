// Package freelist keeps values for reuse, so that a transfer does not allocate.
package freelist

// List is a free list. It is not safe for concurrent use. Its zero value is empty.
type List[T any] []*T

const limit = 1024

// Get returns a used value, which is not cleared, or else a new value.
func (s *List[T]) Get() *T {
	last := len(*s) - 1
	if last < 0 {
		return new(T)
	}
	value := (*s)[last]
	*s = (*s)[:last]
	return value
}

// Put adds a value that is no longer in use.
func (s *List[T]) Put(value *T) {
	if len(*s) < limit {
		*s = append(*s, value)
	}
}
