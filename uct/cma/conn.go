package cma

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/pool/freelist"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// maxCallBytes bounds one system call, because the garbage collector cannot interrupt it.
const maxCallBytes = 1 << 20

var errNotHost = fmt.Errorf("cma reaches host memory only: %w", uct.ErrUnsupported)

type conn struct {
	pid   int
	guard uintptr // the address of the guard page in the peer

	gets, puts deferredQueue

	freeRegistrations freelist.List[registration]
	freeRemotes       freelist.List[remote]
}

func newConn(pid int, guard uintptr) *conn {
	c := &conn{pid: pid, guard: guard}
	c.gets = deferredQueue{conn: c, direction: sys.FromProcess}
	c.puts = deferredQueue{conn: c, direction: sys.ToProcess}
	return c
}

func (c *conn) Close() error { return nil }

func (c *conn) copy(d sys.Direction, addr uintptr, local []byte) error {
	for len(local) > 0 {
		part := local[:min(len(local), maxCallBytes)]
		n, errno := sys.CopyProcess(d, c.pid, c.guard, addr, part)
		if err := c.copyError(n, errno, len(part)); err != nil {
			return err
		}
		addr += uintptr(len(part))
		local = local[len(part):]
	}
	return nil
}

// copyError interprets the result of a system call that should have copied the guard byte and want
// further bytes.
func (c *conn) copyError(n int, errno unix.Errno, want int) error {
	switch {
	case errno == unix.EPERM || errno == unix.EACCES || errno == unix.ENOSYS:
		return fmt.Errorf("%w: process_vm_readv or writev: %w (see kernel.yama.ptrace_scope, CAP_SYS_PTRACE and seccomp)",
			uct.ErrUnreachable, errno)
	case errno == unix.ESRCH || errno == unix.EFAULT: // the process or its guard page is gone
		return fmt.Errorf("%w: pid %d: %w", uct.ErrUnreachable, c.pid, os.ErrProcessDone)
	case errno != 0:
		return fmt.Errorf("process_vm_readv or writev: %w", errno)
	case n != 1+want:
		return fmt.Errorf("the kernel cannot copy this memory between processes: %w", unix.EFAULT)
	}
	return nil
}

func (c *conn) Register(b ucm.Buffer) (uct.Registration, error) {
	if b.Type() != memtype.Host {
		return nil, errNotHost
	}
	if !b.Contiguous() {
		return nil, fmt.Errorf("cma shares contiguous memory only: %w", uct.ErrUnsupported)
	}
	r := c.freeRegistrations.Get()
	*r = registration{c, b}
	return r, nil
}

type registration struct {
	conn   *conn // nil after Close
	buffer ucm.Buffer
}

func (r *registration) AppendKey(dst []byte) []byte {
	return wire.Writer(dst).Uint64(uint64(r.buffer.Pointer())).Int(r.buffer.Len())
}

func (r *registration) Close() error {
	if c := r.conn; c != nil {
		*r = registration{}
		c.freeRegistrations.Put(r)
	}
	return nil
}

func (c *conn) Attach(key []byte) (uct.Remote, error) {
	in := wire.NewReader(key)
	r := c.freeRemotes.Get()
	*r = remote{conn: c, addr: uintptr(in.Uint64()), n: in.Int()}
	if err := in.Err(); err != nil {
		return nil, err
	}
	return r, nil
}

type remote struct {
	conn *conn // nil after Close
	addr uintptr
	n    int

	deferred deferredCopy
}

func (r *remote) Len() int { return r.n }

func (r *remote) Close() error {
	if c := r.conn; c != nil {
		*r = remote{}
		c.freeRemotes.Put(r)
	}
	return nil
}

func (r *remote) Get(off int, dst ucm.Buffer) (uct.Pending, error) {
	return nil, r.access(sys.FromProcess, off, dst)
}

func (r *remote) Put(off int, src ucm.Buffer) (uct.Pending, error) {
	return nil, r.access(sys.ToProcess, off, src)
}

func (r *remote) access(d sys.Direction, off int, local ucm.Buffer) error {
	if !local.Contiguous() {
		return r.accessExtents(d, []uct.Extent{{Offset: off, Len: local.Len()}}, local)
	}
	if err := uct.CheckRange(off, local.Len(), r.n); err != nil {
		return err
	}
	if len(local.Bytes()) != local.Len() {
		return errNotHost
	}
	return r.conn.copy(d, r.addr+uintptr(off), local.Bytes())
}

func (r *remote) Atomic(int, uct.Atomic, *uint64) (uct.Pending, error) {
	return nil, uct.ErrUnsupported
}

func (r *remote) Map() (ucm.Buffer, error) { return ucm.Buffer{}, uct.ErrUnsupported }
