package list

import "iter"

// Numbered is a map for items whose numbers count up, and that mostly leave before
// long. Those need no hashing. Its zero value is empty.
type Numbered[T any] struct {
	recent *[recentSlots]numbered[T]
	others map[uint64]*T // that found their slot taken
	count  int
}

const recentSlots = 64

type numbered[T any] struct {
	number uint64
	item   *T
}

// Empty reports whether n has no items.
func (n *Numbered[T]) Empty() bool { return n.count == 0 }

// Add takes an item whose number n does not have.
func (n *Numbered[T]) Add(number uint64, item *T) {
	if n.recent == nil {
		n.recent, n.others = new([recentSlots]numbered[T]), map[uint64]*T{}
	}
	if slot := &n.recent[number%recentSlots]; slot.item == nil {
		*slot = numbered[T]{number, item}
	} else {
		n.others[number] = item
	}
	n.count++
}

// Find returns nil if n has no such number.
func (n *Numbered[T]) Find(number uint64) *T {
	if n.count == 0 {
		return nil
	}
	if slot := n.recent[number%recentSlots]; slot.item != nil && slot.number == number {
		return slot.item
	}
	return n.others[number]
}

// Remove accepts a number that n does not have.
func (n *Numbered[T]) Remove(number uint64) {
	if n.Find(number) == nil {
		return
	}
	if slot := &n.recent[number%recentSlots]; slot.item != nil && slot.number == number {
		slot.item = nil
	} else {
		delete(n.others, number)
	}
	n.count--
}

// All yields the items in no order. The loop may remove any.
func (n *Numbered[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for i := 0; i < recentSlots && n.count > 0; i++ {
			if item := n.recent[i].item; item != nil && !yield(item) {
				return
			}
		}
		for _, item := range n.others {
			if !yield(item) {
				return
			}
		}
	}
}
