package list

import "iter"

// Numbered is a map for short-lived items with increasing numbers. Most of them are stored in
// an array indexed by number, without hashing. Its zero value is empty.
type Numbered[T any] struct {
	recent *[recentSlots]numbered[T]
	others map[uint64]*T // items whose slot in recent was taken
	count  int
}

const recentSlots = 64

type numbered[T any] struct {
	number uint64
	item   *T
}

// Empty reports whether n has no items.
func (n *Numbered[T]) Empty() bool { return n.count == 0 }

// Add stores item under a number that is not in use.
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

// Find returns the item with this number, or nil.
func (n *Numbered[T]) Find(number uint64) *T {
	if n.count == 0 {
		return nil
	}
	if slot := n.recent[number%recentSlots]; slot.item != nil && slot.number == number {
		return slot.item
	}
	return n.others[number]
}

// Remove deletes the item with this number, if there is one.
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
