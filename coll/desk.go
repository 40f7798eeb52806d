package coll

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/accel"
)

// desk has the words by which a rank's streams and kernels meet those of its mates. It
// is in the first page of the rank's panel, from deskAt on: a line for collectives, and
// then one for the letters to and from each mate.
type desk struct {
	page   unsafe.Pointer // a mapping of its own, since unpinning may outlast the board
	device uintptr        // the GPU's address of the page
}

const (
	deskAt = 1024
	_      = uint(notesAt - deskAt - (1+accel.MaxOperands)*cacheLine) // all lines fit
)

type line struct {
	*lineWords
	device uintptr
}

type lineWords struct {
	accel.LaunchWords // of the launches that the desk's rank makes
	// ready counts the calls that the rank's streams have reached, of those that another drives.
	ready atomic.Uint32
}

func (d desk) line(i int) line {
	at := deskAt + i*cacheLine
	return line{(*lineWords)(unsafe.Add(d.page, at)), d.device + uintptr(at)}
}

// flag is a value that a word of a desk will reach, counting round. The zero flag is up.
type flag struct {
	word   *atomic.Uint32
	device uintptr
	value  uint32
}

func (l line) readyFlag(ticket uint32) flag {
	return flag{&l.ready, l.device + unsafe.Offsetof(lineWords{}.ready), ticket}
}

func (l line) doneFlag(launch uint32) flag {
	return flag{&l.Done, l.device + unsafe.Offsetof(lineWords{}.Done), launch}
}

func reached(count, value uint32) bool { return int32(count-value) >= 0 }

func (f flag) isUp() bool { return f.word == nil || reached(f.word.Load(), f.value) }

// force lets the streams go that wait for f.
func (f flag) force() {
	if count := f.word.Load(); !reached(count, f.value) {
		f.word.CompareAndSwap(count, f.value)
	}
}

func (g *gpu) openDesks() error {
	size := os.Getpagesize()
	for mate := range g.mates {
		var (
			d   desk
			err error
		)
		if shared := g.c.runner.shared; shared == nil {
			d.page, err = unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
		} else { // with an old size of 0, mremap maps shared memory again
			d.page, err = unix.MremapPtr(unsafe.Pointer(&shared.memory[mate][0]), 0, nil, uintptr(size), unix.MREMAP_MAYMOVE)
		}
		if err != nil {
			return os.NewSyscallError("map a desk", err)
		}
		d.device, err = g.MapHost(uintptr(d.page), size)
		g.desks = append(g.desks, d)
		if err != nil {
			return err
		}
	}
	own := g.desks[g.mate(g.c.rank)]
	g.collectives = newSeries(own, 0)
	for mate := range g.mates {
		for d := range g.letters {
			g.letters[d] = append(g.letters[d], newSeries(own, 1+mate))
		}
	}
	return nil
}

func (g *gpu) closeDesks() (err error) {
	for _, d := range g.desks {
		err = errors.Join(err, unix.MunmapPtr(d.page, uintptr(os.Getpagesize())))
	}
	return err
}

// series is this rank's part in the calls that use one line. They are made one at a time.
type series struct {
	line
	gate accel.LaunchCounter

	// These are of the latest call.
	stream uintptr
	ready  flag
	done   []flag

	// first and last are of its tracked errands, which finish in order. tracker.mu guards them.
	first, last *errand
}

func newSeries(own desk, i int) series {
	l := own.line(i)
	return series{line: l, gate: accel.LaunchCounter{Words: l.device, Slot: i}}
}

// enter starts a call. Counts must rise in order, so on another stream it first waits for
// the last call. With tell, the stream then shows the drivers that it has got here.
func (g *gpu) enter(s *series, x *errand, stream uintptr, tell bool) error {
	if stream != s.stream || stream == accel.PerThreadStream {
		if err := g.await(x, stream, append(s.done, s.ready)...); err != nil {
			return err
		}
		s.stream = stream
	}
	if !tell {
		return nil
	}
	next := s.readyFlag(s.ready.value + 1)
	err := g.WriteValue(stream, next.device, next.value)
	if err == nil {
		s.ready = next
	}
	return err
}

// await holds a stream for flags. The work that raises them must be queued already.
func (g *gpu) await(x *errand, stream uintptr, flags ...flag) error {
	for _, f := range flags {
		if f.isUp() {
			continue
		}
		g.noteWait(x, f)
		if err := g.WaitValue(stream, f.device, f.value); err != nil {
			return err
		}
	}
	return nil
}
