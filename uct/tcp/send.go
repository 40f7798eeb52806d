package tcp

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/pool/bufpool"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/internal/tlsrecord"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// sender gathers frames in a buffer, so that a backlog goes out in one call.
// What is still to be written is buffer[start:end] and then loan.
type sender struct {
	fd         int
	buffer     *bufpool.Buffer
	start, end int
	loan       ucm.Buffer
	padded     *bool // see PadOnFault
	parts      sys.Parts
	reserved   int
	refused    bool
	awaitsRoom bool // Room has returned 0
	err        error

	session *tlsrecord.Session // nil without TLS
	sealed  bool               // the session holds records that come before all else
}

func (s *sender) queued() bool { return s.start < s.end || s.loan.Len() > 0 || s.sealed }

// Room counts on half of the socket's free memory, since the kernel charges each packet
// for more than its bytes. The socket is writable again when a third of it is free.
func (s *sender) Room() int {
	const framing = 1 << 10 // the frame's header, and those of its records
	room := 0
	if !s.queued() {
		free, err := sys.FreeSendMemory(s.fd)
		if err != nil || s.err != nil {
			return maxCopy // nothing would end a wait for room
		}
		room = max(free/2-framing, 0)
	}
	s.awaitsRoom = room == 0
	return room
}

func (s *sender) Outstanding() int {
	inKernel, _ := unix.IoctlGetInt(s.fd, unix.SIOCOUTQ) // 0 for a socket that has failed
	return s.end - s.start + s.loan.Len() + inKernel
}

func (s *sender) Reserve(n int) []byte {
	if s.loan.Len() > 0 || s.end+frameHeader+n > bufferSize {
		s.refused = true
		return nil
	}
	if s.buffer == nil {
		s.buffer = bufpool.Get(bufferSize)
	}
	s.reserved = n
	return s.buffer.B[s.end+frameHeader:][:n]
}

func (s *sender) Commit(h uct.Header) {
	s.putHeader(h, s.reserved, 0)
	s.end += s.reserved
}

func (s *sender) putHeader(h uct.Header, length int, zeroCopy uint8) {
	b := s.buffer.B[s.end:][:frameHeader]
	b[0], b[1], b[2], b[3] = h.Kind, h.Flags, zeroCopy, 0
	binary.LittleEndian.PutUint32(b[4:], uint32(length))
	binary.LittleEndian.PutUint64(b[8:], h.Key)
	binary.LittleEndian.PutUint64(b[16:], h.Arg)
	s.end += frameHeader
}

func (s *sender) Send(h uct.Header, payload []byte) bool {
	room := s.Reserve(len(payload))
	if room == nil {
		return false
	}
	copy(room, payload)
	s.Commit(h)
	return true
}

func (s *sender) SendZeroCopy(h uct.Header, payload ucm.Buffer) bool {
	if s.Reserve(0) == nil {
		return false
	}
	if payload.Len() >= alignedFrom && s.session == nil {
		s.alignPayload()
	}
	s.putHeader(h, payload.Len(), 1)
	s.loan, s.padded = payload, nil
	return true
}

// alignedFrom is the payload whose copy outweighs a few empty frames.
const alignedFrom = 128 << 10

// alignPayload adds empty frames until the next frame's payload starts a cache line of
// this write. The kernel mostly copies a write to the start of a page, and on AMD's Zen 3
// that takes twice as long if it puts the bytes just past their offset in their own page.
func (s *sender) alignPayload() {
	const cacheLine, step = 64, 8 // a header is a multiple of step
	for (s.end-s.start+frameHeader)%cacheLine >= step && s.end+2*frameHeader <= bufferSize {
		s.putHeader(uct.Header{}, 0, 1)
	}
}

func (s *sender) Detach() {
	if s.loan.Len() == 0 {
		return
	}
	whole := bufpool.Get(max(s.end-s.start+s.loan.Len(), bufferSize))
	n := copy(whole.B, s.buffer.B[s.start:s.end])
	s.copyLoan(whole.B[n:][:s.loan.Len()])
	n += s.loan.Len()
	bufpool.Put(s.buffer)
	s.buffer, s.start, s.end, s.loan = whole, 0, n, ucm.Buffer{}
}

func (s *sender) Flush() bool {
	if !s.queued() {
		return true
	}
	switch {
	case s.err != nil:
	case s.session == nil:
		s.write()
	default:
		s.writeSealed()
	}
	if s.err == nil && s.queued() {
		return false
	}
	// After a failure frames are dropped; Poll reports it once it has read all.
	s.start, s.end, s.loan, s.sealed = 0, 0, ucm.Buffer{}, false
	return true
}

func (s *sender) write() {
	var (
		n     int
		errno unix.Errno
		own   = s.buffer.B[s.start:s.end]
	)
	if s.loan.Len() == 0 {
		n, errno = sys.Send(s.fd, own)
	} else {
		s.parts.Add(own)
		addPieces(&s.parts, s.loan)
		n, errno = s.parts.Send(s.fd)
	}
	switch {
	case errno == 0:
		s.start += min(n, len(own))
		borrowed := max(n-len(own), 0)
		s.loan = s.loan.Sub(borrowed, s.loan.Len()-borrowed)
	case !sys.Transient(errno):
		s.loanFailed(os.NewSyscallError("send", errno))
	}
}

// addPieces adds as many of b's pieces as one call takes.
func addPieces(parts *sys.Parts, b ucm.Buffer) {
	for piece := range b.Pieces() {
		if !parts.Add(piece.Bytes()) {
			return
		}
	}
}

func (s *sender) fail(err error) {
	s.err = err
	_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // so that Poll fails too, whatever the cause
}

func (s *sender) trim() bool {
	if s.queued() {
		return false
	}
	bufpool.Put(s.buffer)
	s.buffer = nil
	return true
}
