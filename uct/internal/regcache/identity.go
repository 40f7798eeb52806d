package regcache

import (
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/alloctable"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Allocation is a whole allocation whose identity is known. Only that of
// ucm.Alloc or of a peer is sure to start a page, and none to end one.
type Allocation struct {
	Base   uintptr
	Size   int
	Type   memtype.Type
	Pinned bool // from ucm.Alloc with ucm.Pinned

	id    uint64                 // the table's or the driver's, above two bits that say whose
	known *alloctable.Allocation // nil if only the driver can tell whether it still exists
}

// Identify returns the allocation that holds all of b, whose type is known. It
// reports false for a scattered or empty buffer, for one that spans allocations,
// and for host memory that may go unannounced, as the Go heap's does.
func Identify(b ucm.Buffer) (a Allocation, ok bool) {
	ok = a.identify(b.Pointer(), b.Len(), b.Type())
	return a, ok
}

func (a *Allocation) identify(addr uintptr, n int, t memtype.Type) bool {
	if addr == 0 || n == 0 {
		return false
	}
	// A hint at GPU memory need not cover the allocation, so the driver is asked.
	if k, room := alloctable.Find(addr); k != nil && (t == memtype.Host || k.Origin == alloctable.Owned) {
		*a = Allocation{Base: k.Base, Size: k.Size, Type: memtype.Type(k.Type), Pinned: k.Pinned, id: k.ID() << 2, known: k}
		return n <= room && a.Type == t
	}
	vendor, kind := accel.CUDA, accel.DeviceMemory
	switch t {
	case memtype.CUDA:
	case memtype.CUDAManaged:
		kind = accel.ManagedMemory
	case memtype.ROCm:
		vendor = accel.ROCm
	case memtype.ROCmManaged:
		vendor, kind = accel.ROCm, accel.ManagedMemory
	default:
		return false
	}
	if !accel.Linked(vendor) {
		return false
	}
	driver, err := accel.Open(vendor)
	if err != nil {
		return false
	}
	found, err := driver.Query(addr)
	*a = Allocation{Base: found.Base, Size: found.Size, Type: t, id: found.ID<<2 | uint64(vendor+1)}
	return err == nil && found.Kind == kind && found.ID != 0 && n <= found.Size-int(addr-found.Base)
}

// exists asks the driver whether a is still what lies at its address.
func (a *Allocation) exists() bool {
	var now Allocation
	return now.identify(a.Base, a.Size, a.Type) && now.id == a.id
}

// watched reports whether a can go, or lose its use, with nothing announced.
func (a *Allocation) watched() bool { return a.known == nil || a.known.Origin == alloctable.Mapped }
