package perftest

import (
	ordering "github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/ucm"
)

// rally is a ping-pong in which each side changes a byte of the other's memory,
// and polls its own. The byte grows by rallyStep each time.
type rally struct {
	*side
	remote remote
	op     operation
	sent   *flag // what op copies to the peer; nil if op is an addition
	seen   *flag
	value  byte
}

const rallyStep = byte(counterStep & 0xff)

// These keep a loop that polls from giving way within a few microseconds.
const (
	pollsBeforeGivingWay = 512 // of a transport or a worker
	peeksBeforeGivingWay = 512
)

func (r *rally) run(n int) error {
	drive := r.remote.driver()
	for i := range n {
		r.value += rallyStep
		if r.role == server {
			if err := r.await(drive); err != nil {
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
			if err := r.await(drive); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rally) await(drive func()) error {
	for {
		if arrived, err := r.poll(drive); arrived || err != nil {
			return err
		}
		if err := r.giveWay(); err != nil {
			return err
		}
	}
}

// poll looks for the peer's byte for a while.
func (r *rally) poll(drive func()) (bool, error) {
	if drive == nil && r.seen.host != nil {
		return spinFor(r.seen.host, r.value), nil
	}
	for range pollsBeforeGivingWay {
		if drive != nil {
			drive()
		}
		if value, err := r.seen.get(); value == r.value || err != nil {
			return true, err
		}
	}
	return false, nil
}

func spinFor(p *byte, want byte) bool {
	for range peeksBeforeGivingWay {
		if peek(p) == want {
			return true
		}
		ordering.Relax()
	}
	return false
}

// peek reads a byte that another process or goroutine is writing. The race is the
// test, and the call keeps the compiler from reading only once.
//
//go:norace
//go:noinline
func peek(p *byte) byte { return *p }

// flag is one byte of any type of memory.
type flag struct {
	host   *byte // nil on a device
	memory ucm.Buffer
	stage  [1]byte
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
	f.stage[0] = value
	return ucm.Copy(f.memory, ucm.Bytes(f.stage[:]))
}

func (f *flag) get() (byte, error) {
	if f.host != nil {
		return peek(f.host), nil
	}
	err := ucm.Copy(ucm.Bytes(f.stage[:]), f.memory)
	return f.stage[0], err
}
