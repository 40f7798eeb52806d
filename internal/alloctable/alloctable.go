// Package alloctable is the process's table of memory whose end is announced, which
// is the only host memory that anything may cache facts about.
package alloctable

import (
	"sync/atomic"

	"github.com/weft/weft/internal/interval"
)

// Origin says who vouches for an allocation.
type Origin uint8

// The origins.
const (
	Owned  Origin = iota // package ucm made it, and frees it
	Hinted               // the application says when it ends
	Mapped               // a peer's segment, which a transport has mapped
)

// Range is memory of one type.
type Range struct {
	Base uintptr
	Size int
	Type uint8 // a memtype.Type
}

// Overlaps reports whether r shares a byte with the n > 0 bytes at addr.
func (r Range) Overlaps(addr uintptr, n int) bool {
	return addr < r.Base+uintptr(r.Size) && r.Base < addr+uintptr(n)
}

// Allocation is an entry of the table. Its exported fields never change after Add.
type Allocation struct {
	Range
	Origin Origin
	Pinned bool // page-locked for the GPUs
	// Free, if set, gives the memory back. It runs once the allocation has ended
	// and nothing holds it.
	Free func() error

	id    uint64
	ended atomic.Bool
	refs  atomic.Int32 // one is the table's
}

var (
	table  interval.Map[*Allocation]
	lastID atomic.Uint64
)

// Add enters a and announces it. It reports false if a overlaps an entry.
func Add(a *Allocation) bool {
	a.id = lastID.Add(1)
	a.refs.Store(1)
	if !table.Insert(a.Base, a.Size, a) {
		return false
	}
	announce(Event{Range: a.Range, Origin: a.Origin})
	return true
}

// Find returns the allocation that holds addr and how many of its bytes lie at and
// after addr, or nil.
func Find(addr uintptr) (a *Allocation, room int) { return table.Find(addr) }

// Within returns the allocations that share a byte with the n > 0 bytes at addr.
func Within(addr uintptr, n int) []*Allocation { return table.Overlapping(addr, n) }

// ID is never reused in this process.
func (a *Allocation) ID() uint64 { return a.id }

// Ref puts off Free until Drop. It reports false if a has ended; otherwise its
// release is still to be announced.
func (a *Allocation) Ref() bool {
	for {
		n := a.refs.Load()
		if n == 0 || a.ended.Load() {
			return false
		}
		if a.refs.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// Unref undoes Hold. The last one after End runs Free.
func (a *Allocation) Unref() error {
	if a.refs.Add(-1) > 0 || a.Free == nil {
		return nil
	}
	return a.Free()
}

// End takes a out of the table, waits until every subscriber has heard of its
// release, and frees it unless it is held. A second call does nothing.
func (a *Allocation) End() error {
	if !a.remove() {
		return nil
	}
	return a.release()
}

// EndAsync is End for a caller that must not wait for a subscriber, which may
// itself wait for a GPU: held memory is announced and freed in the background.
func (a *Allocation) EndAsync() error {
	if !a.remove() {
		return nil
	}
	if !a.refs.CompareAndSwap(1, 0) {
		go func() { _ = a.release() }() // nobody is left to tell
		return nil
	}
	if a.Free == nil {
		return nil
	}
	return a.Free()
}

func (a *Allocation) remove() bool {
	if a.ended.Swap(true) {
		return false
	}
	table.Delete(a.Base)
	return true
}

func (a *Allocation) release() error {
	announce(Event{Range: a.Range, Origin: a.Origin, Released: true})
	return a.Unref()
}
