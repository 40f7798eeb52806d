package cma

import (
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// deferredCopy is a remote's copy that waits to share a system call with others. That call
// and its guard cost as much as copying 16 KiB.
type deferredCopy struct {
	queue *deferredQueue // nil unless it waits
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
	return r.postpone(&r.conn.gets, off, dst)
}

func (r *remote) DeferPut(off int, src ucm.Buffer) (uct.Pending, error) {
	return r.postpone(&r.conn.puts, off, src)
}

func (r *remote) postpone(q *deferredQueue, off int, b ucm.Buffer) (uct.Pending, error) {
	local := b.Bytes()
	if len(local) == 0 || uct.CheckRange(off, len(local), r.n) != nil || q.bytes+len(local) > step || len(q.copies)+1 == sys.MaxRanges {
		return nil, r.access(q.direction, off, b)
	}
	r.deferred = deferredCopy{queue: q, local: local, addr: r.addr + uintptr(off)}
	q.copies, q.bytes = append(q.copies, &r.deferred), q.bytes+len(local)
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
		if failed { // one bad range must not fail the others
			c.err = q.conn.copy(q.direction, c.addr, c.local)
		}
		c.queue, c.local = nil, nil
	}
	clear(q.copies)
	q.copies, q.bytes = q.copies[:0], 0
}
