package tlsrecord

import (
	"net"
)

// Stream encrypts a TCP connection's bytes, and otherwise behaves like the connection. TLS cannot do
// that, because a write that is interrupted in the middle of a record ends the session.
//
// A record is
//
//	length of the text (2 bytes, little-endian)   encrypted text   tag   trailer (1 byte)
//
// Write counts a record as written once the kernel has all of it, and buffers no counted data, so the
// process may exit at any time. If a deadline leaves a record unfinished and the next Write starts
// with the same text, that Write finishes the record. Otherwise it voids the record: it fills the rest
// with zeros, ends it with trailerVoid, and adds the tag of an empty text.
//
// The reader skips a void record, and ignores an unfinished record at the end of the stream. A
// connection that was truncated in the network therefore looks like one whose writer has exited.
//
// Deadlines, Close and CloseWrite are those of the TCP connection. A Stream sends
// nothing except in Write.
type Stream struct {
	streamReader
	streamWriter
}

const (
	lengthSize = 2
	maxText    = 16 << 10
	overhead   = lengthSize + TagSize + 1

	trailerData = 0x55
	trailerVoid = 0xaa

	// streamBuffer is the most that one system call moves. A buffer is held only while it has content.
	streamBuffer = 128 << 10
)

// NewStream returns a stream over tcp, whose next byte in each direction starts a record.
func NewStream(tcp *net.TCPConn, ciphers Ciphers) (*Stream, error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &Stream{
		streamReader: streamReader{raw: raw, cipher: ciphers.Receive},
		streamWriter: streamWriter{socket: tcp, cipher: ciphers.Send},
	}
	s.onReadable = s.tryRead
	return s, nil
}
