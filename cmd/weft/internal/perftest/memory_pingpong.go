package perftest

import (
	ordering "github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/ucm"
)

// memoryPingPong is a ping-pong in which each side changes a byte of the peer's memory and polls a
// byte of its own. The byte grows by flagStep in each iteration.
type memoryPingPong struct {
	*side
	remote remote
	op     operation
	sent   *flag // what op copies to the peer; nil if op is an addition
	seen   *flag
	value  byte
}

const flagStep = byte(counterStep & 0xff)

// These are large enough that a polling loop does not yield within the first few microseconds.
const (
	pollsBeforeYield = 512 // of a transport or a worker
	loadsBeforeYield = 512
)

func (r *memoryPingPong) run(n int) error {
	progress := r.remote.progressFunc()
	for i := range n {
		r.value += flagStep
		if r.role == server {
			if err := r.await(progress); err != nil {
				return err
			}
		}
		if r.sent != nil {
			if err := r.sent.set(r.value); err != nil {
				return err
			}
		}
		if err := r.op.do(r.optionsFor(i, n)); err != nil {
			return err
		}
		if r.role == client {
			if err := r.tick(i); err != nil {
				return err
			}
			if err := r.await(progress); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *memoryPingPong) await(progress func()) error {
	for {
		if arrived, err := r.poll(progress); arrived || err != nil {
			return err
		}
		if err := r.yield(); err != nil {
			return err
		}
	}
}

// poll looks for the peer's byte for a while.
func (r *memoryPingPong) poll(progress func()) (bool, error) {
	if progress == nil && r.seen.host != nil {
		return spinFor(r.seen.host, r.value), nil
	}
	for range pollsBeforeYield {
		if progress != nil {
			progress()
		}
		if value, err := r.seen.get(); value == r.value || err != nil {
			return true, err
		}
	}
	return false, nil
}

func spinFor(p *byte, want byte) bool {
	for range loadsBeforeYield {
		if loadByte(p) == want {
			return true
		}
		ordering.Relax()
	}
	return false
}

// loadByte reads a byte that another process or goroutine is writing. The race is intended. The
// function is not inlined, so that the compiler cannot move the load out of a loop.
//
//go:norace
//go:noinline
func loadByte(p *byte) byte { return *p }

// flag is one byte of any type of memory.
type flag struct {
	host     *byte // nil on a device
	memory   ucm.Buffer
	hostCopy [1]byte
}

func newFlag(whole ucm.Buffer, offset int) *flag {
	f := &flag{memory: whole.Sub(offset, 1)}
	if host := f.memory.Bytes(); host != nil {
		f.host = &host[0]
	}
	return f
}

func (f *flag) set(value byte) error {
	if f.host != nil {
		*f.host = value
		return nil
	}
	f.hostCopy[0] = value
	return ucm.Copy(f.memory, ucm.Bytes(f.hostCopy[:]))
}

func (f *flag) get() (byte, error) {
	if f.host != nil {
		return loadByte(f.host), nil
	}
	err := ucm.Copy(ucm.Bytes(f.hostCopy[:]), f.memory)
	return f.hostCopy[0], err
}
