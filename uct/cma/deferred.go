package cma

import (
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// deferredCopy is a copy that waits to share a system call with other copies. A system call with its
// guard access costs as much as copying 16 KiB.
type deferredCopy struct {
	queue *deferredQueue // nil unless the copy is waiting
	local []byte
	addr  uintptr
	err   error
}

// deferredQueue is a connection's waiting copies in one direction.
type deferredQueue struct {
	conn      *conn
	direction sys.Direction
	copies    []*deferredCopy
	bytes     int
}

func (r *remote) DeferGet(off int, dst ucm.Buffer) (uct.Pending, error) {
	return r.deferCopy(&r.conn.gets, off, dst)
}

func (r *remote) DeferPut(off int, src ucm.Buffer) (uct.Pending, error) {
	return r.deferCopy(&r.conn.puts, off, src)
}

func (r *remote) deferCopy(q *deferredQueue, off int, b ucm.Buffer) (uct.Pending, error) {
	local := b.Bytes()
	valid := len(local) > 0 && uct.CheckRange(off, len(local), r.n) == nil
	queueFull := q.bytes+len(local) > maxCallBytes || len(q.copies)+1 == sys.MaxRanges
	if !valid || queueFull {
		return nil, r.access(q.direction, off, b)
	}
	r.deferred = deferredCopy{queue: q, local: local, addr: r.addr + uintptr(off)}
	q.copies = append(q.copies, &r.deferred)
	q.bytes += len(local)
	return &r.deferred, nil
}

func (c *deferredCopy) Done() (bool, error) {
	if c.queue != nil {
		c.queue.flush()
	}
	return true, c.err
}

func (q *deferredQueue) flush() {
	b := batches.Get().(*batch)
	defer batches.Put(b)
	b.reset(q.conn.guard)
	for _, c := range q.copies {
		b.add(shmem.Addr(c.local), c.addr, len(c.local))
	}
	failed := b.flush(q.conn, q.direction) != nil
	for _, c := range q.copies {
		if failed { // Retry each copy alone, so that one bad range does not fail the others.
			c.err = q.conn.copy(q.direction, c.addr, c.local)
		}
		c.queue = nil
		c.local = nil
	}
	clear(q.copies)
	q.copies, q.bytes = q.copies[:0], 0
}
