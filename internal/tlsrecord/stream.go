package tlsrecord

import (
	"net"
)

// Stream encrypts a TCP connection's bytes, and otherwise behaves as the connection
// does. TLS records cannot do that: a write that is interrupted in the middle of one
// ends the session.
//
// A record is
//
//	length of the text (2 bytes, little-endian)   encrypted text   tag   mark
//
// Write counts a record once the kernel has all of it, and keeps nothing back, so the
// process may exit at any time. If a deadline leaves a record unfinished and the next
// Write starts with the same text, that finishes it. Otherwise it voids the record: it
// fills it up with zeros, ends it with markVoid, and adds the tag of an empty text.
// The reader skips a void record, and ignores an unfinished one before the end of the
// stream. So a connection that the path has cut looks like one whose writer has exited.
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

	markData = 0x55
	markVoid = 0xaa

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
