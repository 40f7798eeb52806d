package ucttest

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// inbox is a Receiver that compares what arrives with what was sent. It records
// the first violation instead of failing the test, which would unwind through
// the transport.
type inbox struct {
	expected []message // oldest first
	offset   int       // bytes of expected[0] that have arrived

	declines  func() bool // whether to decline a Place; nil means never
	onReceive func()      // runs while Receive holds its payload

	delivered bool   // this Poll has delivered a message or piece
	place     []byte // what Place returned in this Poll
	scratch   []byte
	violation error
}

func (in *inbox) beginPoll() { in.delivered, in.place = false, nil }

func (in *inbox) recordViolation(format string, args ...any) {
	if in.violation == nil {
		in.violation = fmt.Errorf(format, args...)
	}
}

func (in *inbox) Receive(h uct.Header, payload []byte) {
	if in.onReceive != nil {
		in.onReceive()
	}
	in.take(h, payload)
}

func (in *inbox) Place(h uct.Header, n int) ucm.Buffer {
	m, ok := in.next(h)
	switch {
	case !ok:
	case m.kind != zeroCopy:
		in.recordViolation("Place was called for a %s message", m.kind)
	case n <= 0 || n > len(m.payload)-in.offset:
		in.recordViolation("Place asked for %d bytes, of the %d that remain", n, len(m.payload)-in.offset)
	case in.declines == nil || !in.declines():
		if cap(in.scratch) < n {
			in.scratch = make([]byte, n)
		}
		in.place = in.scratch[:n:n]
		return inPieces(in.place)
	}
	return ucm.Buffer{}
}

// inPieces returns b as one piece if its length is even, and as several pieces otherwise. For a few
// lengths it makes more pieces than one system call accepts; that is slow, so it is rare.
func inPieces(b []byte) ucm.Buffer {
	if len(b)%2 == 0 {
		return ucm.Bytes(b)
	}
	most := 20
	if len(b)%32 == 1 {
		most = 1500
	}
	var parts []ucm.Buffer
	for part := range slices.Chunk(b, len(b)/most+1) {
		parts = append(parts, ucm.Bytes(part))
	}
	return ucm.Vector(parts...)
}

func (in *inbox) Placed(h uct.Header, n int) {
	if n <= 0 || n > len(in.place) {
		in.recordViolation("Placed reported %d bytes, but Place returned %d in this Poll", n, len(in.place))
		return
	}
	in.take(h, in.place[:n])
	clear(in.place[:n])
}

// next returns the next expected message, and whether h is the header of its next piece.
func (in *inbox) next(h uct.Header) (message, bool) {
	if len(in.expected) == 0 {
		in.recordViolation("a message with header %+v arrived, and none was expected", h)
		return message{}, false
	}
	m := in.expected[0]
	want := m.header
	want.Arg += uint64(in.offset)
	if h != want {
		in.recordViolation("at offset %d of a %s message of %d bytes the header is %+v, not %+v", in.offset, m.kind, len(m.payload), h, want)
	}
	return m, h == want
}

func (in *inbox) take(h uct.Header, piece []byte) {
	if in.delivered {
		in.recordViolation("one Poll delivered more than one message or piece")
	}
	in.delivered = true
	m, ok := in.next(h)
	if !ok {
		return
	}
	switch rest := m.payload[in.offset:]; {
	case len(piece) > len(rest) || len(piece) < len(rest) && (m.kind != zeroCopy || len(piece) == 0):
		in.recordViolation("%d bytes arrived at offset %d of a %s message of %d", len(piece), in.offset, m.kind, len(m.payload))
	case !bytes.HasPrefix(rest, piece):
		in.recordViolation("the %d bytes at offset %d of a %s message are not those sent", len(piece), in.offset, m.kind)
	case len(piece) == len(rest):
		in.expected = in.expected[1:]
		in.offset = 0
	default:
		in.offset += len(piece)
	}
}
