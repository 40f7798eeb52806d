// Package mapped is the uct.Remote of memory that this process can address.
package mapped

import (
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// Abilities is what a Remote can do.
const Abilities = uct.Get | uct.Put | uct.Atomics | uct.Map

// Remote is mapped memory of any type.
type Remote struct {
	Buffer ucm.Buffer
	// Mapping, if set, is released when the Remote closes.
	Mapping interface{ Release() error }
}

// Len returns the size of the memory.
func (r *Remote) Len() int { return r.Buffer.Len() }

// Map returns the memory.
func (r *Remote) Map() (ucm.Buffer, error) { return r.Buffer, nil }

// Close releases the mapping.
func (r *Remote) Close() error {
	if r.Mapping == nil {
		return nil
	}
	return r.Mapping.Release()
}

// Get copies from offset off.
func (r *Remote) Get(off int, dst ucm.Buffer) (uct.Pending, error) {
	if err := uct.CheckRange(off, dst.Len(), r.Len()); err != nil {
		return nil, err
	}
	return nil, ucm.Copy(dst, r.Buffer.Sub(off, dst.Len()))
}

// Put copies to offset off.
func (r *Remote) Put(off int, src ucm.Buffer) (uct.Pending, error) {
	if err := uct.CheckRange(off, src.Len(), r.Len()); err != nil {
		return nil, err
	}
	return nil, ucm.Copy(r.Buffer.Sub(off, src.Len()), src)
}

// Atomic applies a to host memory.
func (r *Remote) Atomic(off int, a uct.Atomic, old *uint64) (_ uct.Pending, err error) {
	mem := r.Buffer.Bytes()
	switch {
	case mem == nil:
		return nil, uct.ErrUnsupported
	case uct.CheckRange(off, 0, len(mem)) != nil:
		return nil, uct.ErrRange
	}
	*old, err = a.Apply(mem[off:])
	return nil, err
}
