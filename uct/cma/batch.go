package cma

import (
	"runtime"
	"sync"

	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

func (r *remote) GetExtents(from []uct.Extent, dst ucm.Buffer) (uct.Pending, error) {
	return nil, r.accessExtents(sys.FromProcess, from, dst)
}

func (r *remote) PutExtents(to []uct.Extent, src ucm.Buffer) (uct.Pending, error) {
	return nil, r.accessExtents(sys.ToProcess, to, src)
}

func (r *remote) accessExtents(d sys.Direction, extents []uct.Extent, local ucm.Buffer) error {
	if err := checkExtents(extents, local.Len(), r.n); err != nil || local.Len() == 0 {
		return err
	}
	if local.Type() != memtype.Host {
		return errNotHost
	}
	b := batches.Get().(*batch)
	defer batches.Put(b)
	defer runtime.KeepAlive(local)
	b.reset(r.conn.guard)
	var extent uct.Extent
	for piece := range local.Pieces() {
		for localAddr, left := piece.Pointer(), piece.Len(); left > 0; {
			for extent.Len == 0 {
				extent, extents = extents[0], extents[1:]
			}
			if b.full() {
				if err := b.flush(r.conn, d); err != nil {
					return err
				}
			}
			n := min(left, extent.Len, maxCallBytes-b.bytes)
			b.add(localAddr, r.addr+uintptr(extent.Offset), n)
			localAddr += uintptr(n)
			left -= n
			extent = uct.Extent{Offset: extent.Offset + n, Len: extent.Len - n}
		}
	}
	return b.flush(r.conn, d)
}

// checkExtents returns ErrRange unless the extents lie within size and add up to total.
func checkExtents(extents []uct.Extent, total, size int) error {
	for _, e := range extents {
		if uct.CheckRange(e.Offset, e.Len, size) != nil || e.Len > total {
			return uct.ErrRange
		}
		total -= e.Len
	}
	if total != 0 {
		return uct.ErrRange
	}
	return nil
}

// batch collects the address ranges of one system call. The first range on each side is the one-byte
// copy that touches the peer's guard page.
type batch struct {
	local, remote []sys.Range
	bytes         int
	scratch       [1]byte
}

var batches = sync.Pool{New: func() any {
	return &batch{local: make([]sys.Range, 0, sys.MaxRanges), remote: make([]sys.Range, 0, sys.MaxRanges)}
}}

func (b *batch) reset(guard uintptr) {
	b.local = append(b.local[:0], sys.Range{Base: shmem.Addr(b.scratch[:]), Len: 1})
	b.remote = append(b.remote[:0], sys.Range{Base: guard, Len: 1})
	b.bytes = 0
}

func (b *batch) full() bool {
	return b.bytes == maxCallBytes || len(b.local) == sys.MaxRanges || len(b.remote) == sys.MaxRanges
}

func (b *batch) add(localAddr, peerAddr uintptr, n int) {
	b.local = extend(b.local, localAddr, n)
	b.remote = extend(b.remote, peerAddr, n)
	b.bytes += n
}

// extend appends a range, and merges it with the last one if they are adjacent. The kernel pins pages
// separately for each range, so fewer ranges are faster.
func extend(ranges []sys.Range, addr uintptr, n int) []sys.Range {
	if last := &ranges[len(ranges)-1]; last.Base+uintptr(last.Len) == addr {
		last.Len += n
		return ranges
	}
	return append(ranges, sys.Range{Base: addr, Len: n})
}

func (b *batch) flush(c *conn, d sys.Direction) error {
	n, errno := sys.CopyProcessRanges(d, c.pid, b.local, b.remote)
	err := c.copyError(n, errno, b.bytes)
	b.reset(c.guard)
	return err
}
