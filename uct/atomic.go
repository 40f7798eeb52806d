package uct

import "github.com/weft/weft/internal/shmem"

// AtomicOp is a read-modify-write operation.
type AtomicOp uint8

// The atomic operations.
const (
	Add AtomicOp = iota
	And
	Or
	Xor
	Swap
	CompareAndSwap
)

// Atomic is one operation on an aligned word.
type Atomic struct {
	Op      AtomicOp
	Size    int // 4 or 8 bytes
	Value   uint64
	Compare uint64 // for CompareAndSwap
}

// Apply performs a on the word at the start of mem with the CPU's atomic instructions, and returns the
// word's previous value.
func (a Atomic) Apply(mem []byte) (old uint64, err error) {
	switch {
	case a.Op > CompareAndSwap || a.Size != 4 && a.Size != 8:
		return 0, ErrUnsupported
	case len(mem) < a.Size || shmem.Addr(mem)&uintptr(a.Size-1) != 0:
		return 0, ErrRange
	case a.Size == 4:
		return uint64(apply(shmem.Word32(mem), a.Op, uint32(a.Value), uint32(a.Compare))), nil
	}
	return apply(shmem.Word64(mem), a.Op, a.Value, a.Compare), nil
}

type word[T uint32 | uint64] interface {
	Load() T
	Add(T) T
	And(T) T
	Or(T) T
	Swap(T) T
	CompareAndSwap(old, new T) bool
}

func apply[T uint32 | uint64](w word[T], op AtomicOp, value, compare T) (old T) {
	switch op {
	case Add:
		return w.Add(value) - value
	case And:
		return w.And(value)
	case Or:
		return w.Or(value)
	case Swap:
		return w.Swap(value)
	case Xor:
		for old = w.Load(); !w.CompareAndSwap(old, old^value); {
			old = w.Load()
		}
	case CompareAndSwap:
		for old = w.Load(); old == compare && !w.CompareAndSwap(old, value); {
			old = w.Load()
		}
	}
	return old
}
