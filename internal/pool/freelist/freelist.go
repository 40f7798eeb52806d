// Package freelist keeps used values, so that a transfer does not allocate.
package freelist

// List is for one goroutine at a time. Its zero value is empty.
type List[T any] []*T

const limit = 1024

// Get returns a used one as it was, or else a new one.
func (s *List[T]) Get() *T {
	last := len(*s) - 1
	if last < 0 {
		return new(T)
	}
	value := (*s)[last]
	*s = (*s)[:last]
	return value
}

// Put takes one that nobody uses any more.
func (s *List[T]) Put(value *T) {
	if len(*s) < limit {
		*s = append(*s, value)
	}
}
