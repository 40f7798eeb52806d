package ucttest

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/weft/weft/uct"
)

// kind is a way to send a message.
type kind string

const (
	short    kind = "short"
	copied   kind = "copied"
	zeroCopy kind = "zero-copy"
)

// maxSize caps the sizes tried. It is more than a socket buffers, so that a zero-copy message of this
// size is still being sent after one Flush.
const maxSize = 12<<20 + 1

var noiseTable = sync.OnceValue(func() []byte {
	table := make([]byte, maxSize+1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(table) // never fails
	return table
})

// noise returns n pseudo-random bytes that depend on the seed. They are shared: do not write them.
func noise(seed, n int) []byte { return noiseTable()[seed*131%(1<<16):][:n:n] }

type message struct {
	kind    kind
	header  uct.Header
	payload []byte
}

// flow is one direction of a connection. It generates messages, and its inbox expects each message
// that the sender accepts.
type flow struct {
	inbox
	t        *testing.T
	attrs    uct.Attrs
	from, to uct.Messenger
	accepted int
	borrowed [][]byte // the zero-copy payloads that the sender still borrows
}

func (p *pair) flow(from, to *end) *flow {
	return &flow{
		t: p.t, attrs: p.attrs,
		from: connAs[uct.Messenger](p.t, from.conn),
		to:   connAs[uct.Messenger](p.t, to.conn),
	}
}

// flows returns every direction that the connection has.
func (p *pair) flows() []*flow {
	if p.isLoopback() {
		return []*flow{p.flow(p.a, p.a)}
	}
	return []*flow{p.flow(p.a, p.b), p.flow(p.b, p.a)}
}

func (f *flow) kinds() []kind {
	if f.attrs.Abilities.Has(uct.ZeroCopy) {
		return []kind{short, copied, zeroCopy}
	}
	return []kind{short, copied}
}

func (f *flow) limits(k kind) (least, most int) {
	switch k {
	case short:
		return 0, min(f.attrs.MaxShort, maxSize)
	case copied:
		return 1, min(f.attrs.MaxCopy, maxSize)
	default:
		return 1, min(f.attrs.MaxZeroCopy, maxSize)
	}
}

// fillSize returns a size that fills a connection with few messages.
func (f *flow) fillSize(k kind) int {
	_, most := f.limits(k)
	return min(most, 256<<10)
}

// trySend tries once to send n bytes.
func (f *flow) trySend(k kind, n int) bool {
	m := message{k, headerOf(f.accepted), noise(f.accepted, n)}
	if !f.post(m) {
		return false
	}
	f.accepted++
	f.expected = append(f.expected, m)
	return true
}

// headerOf returns the header of a message. Over a few messages, every bit is both set and clear; the
// first header is all zeros. Arg leaves room for a piece's offset.
func headerOf(serial int) uct.Header {
	mixed := uint64(serial) * 0x9e3779b97f4a7c15
	return uct.Header{Kind: uint8(mixed >> 56), Flags: uint8(mixed >> 40), Key: mixed, Arg: min(mixed*31, 1<<64-1-maxSize)}
}

func (f *flow) post(m message) bool {
	switch m.kind {
	case short:
		payload := bytes.Clone(m.payload)
		defer clear(payload) // Send must have copied it
		return f.from.Send(m.header, payload)
	case copied:
		room := f.from.Reserve(len(m.payload))
		if room == nil {
			return false
		}
		if len(room) != len(m.payload) {
			f.t.Fatalf("Reserve(%d) returned %d bytes", len(m.payload), len(room))
		}
		copy(room, m.payload)
		f.from.Commit(m.header)
		return true
	default:
		borrowed := bytes.Clone(m.payload)
		f.borrowed = append(f.borrowed, borrowed)
		if !connAs[uct.ZeroCopier](f.t, f.from).SendZeroCopy(m.header, inPieces(borrowed)) {
			f.borrowed = slices.Delete(f.borrowed, len(f.borrowed)-1, len(f.borrowed))
			return false
		}
		return true
	}
}

// overwriteBorrowed overwrites the zero-copy payloads, which the sender no longer borrows.
func (f *flow) overwriteBorrowed() {
	for _, borrowed := range f.borrowed {
		clear(borrowed)
	}
	f.borrowed = nil
}

func (f *flow) flush() bool {
	gone := f.from.Flush()
	if gone {
		f.overwriteBorrowed()
	}
	return gone
}

// send sends a message. If the connection is full, it polls the receiver and flushes the sender, which
// is the only way to make room that the contract promises.
func (f *flow) send(k kind, n int) {
	f.t.Helper()
	eventually(f.t, "room for a message", func() bool {
		if f.trySend(k, n) {
			return true
		}
		f.drain()
		f.flush()
		return false
	})
}

// fill sends until a message is refused even after a Flush.
func (f *flow) fill(k kind) {
	f.t.Helper()
	const headerBytes, unbounded = 256, 256 << 20
	n := f.fillSize(k)
	for queued := 0; queued < unbounded; queued += headerBytes + n {
		if f.trySend(k, n) {
			continue
		}
		f.flush()
		if !f.trySend(k, n) {
			return
		}
	}
	f.t.Fatalf("the connection took %d %s messages of %d bytes that nobody polled for", len(f.expected), k, n)
}

// poll polls once, and returns the transport's error.
func (f *flow) poll() (bool, error) {
	f.t.Helper()
	f.beginPoll()
	progress, err := f.to.Poll(&f.inbox)
	must(f.t, "Poll broke the contract", f.violation)
	if f.delivered && !progress && err == nil {
		f.t.Fatal("Poll delivered a message and reported no progress")
	}
	return progress, err
}

// drain polls until Poll makes no progress.
func (f *flow) drain() {
	f.t.Helper()
	eventually(f.t, "Poll to run out of work", func() bool {
		progress, err := f.poll()
		must(f.t, "Poll", err)
		return !progress
	})
}

// flushAll calls Flush until it reports true. It polls the receiver only if Flush needs that.
func (f *flow) flushAll() {
	f.t.Helper()
	eventually(f.t, "Flush to report true", func() bool {
		if f.flush() {
			return true
		}
		f.drain()
		return false
	})
}

// deliver waits until every accepted message has arrived. Once Flush has reported true, it makes no
// more calls on the sender.
func (f *flow) deliver() {
	f.t.Helper()
	f.flushAll()
	eventually(f.t, "messages that Flush reported as gone", func() bool {
		f.drain()
		return len(f.expected) == 0
	})
}
