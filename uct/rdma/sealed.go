//go:build cgo

package rdma

import (
	"github.com/weft/weft/internal/tlsrecord"
	"github.com/weft/weft/uct"
)

// Where wire-up has encrypted its connection, messages and notices are encrypted too,
// on the rails and on the socket. Messages carry keys and addresses, ours and the
// program's. A packet's first half-header stays readable, the rest is encrypted in
// place, and a tag that covers both follows as part of the payload. A message that
// is sent again keeps its bytes, so no number is used for two texts.
//
// Acknowledgements are not encrypted, nor are the reads and writes that a NIC does.

// readableHeader is the part of a header that ends with the packet's number.
const readableHeader = 16

// sealer encrypts a connection's packets. Its zero value leaves them as they are.
type sealer struct {
	tagSize                      int // 0 without encryption
	messages, notices            tlsrecord.Ciphers
	noticesSent, noticesReceived uint64
}

// sessionOf returns the TLS session of the link's connection, or nil.
func sessionOf(link uct.Link) *tlsrecord.Session {
	secured, ok := link.(tlsrecord.Link)
	if !ok {
		return nil
	}
	return secured.Session()
}

func newSealer(session *tlsrecord.Session) (s sealer, err error) {
	if session == nil {
		return s, nil
	}
	s.tagSize = tlsrecord.TagSize
	if s.messages, err = session.Ciphers("rdma-messages"); err != nil {
		return s, err
	}
	s.notices, err = session.Ciphers("rdma-notices")
	return s, err
}

// sealMessage encrypts a packet whose last tagSize bytes are room for the tag.
func (s *sealer) sealMessage(number uint64, packet []byte) {
	if s.tagSize > 0 {
		sealPacket(s.messages.Send, number, packet)
	}
}

// openMessage decrypts a packet, and returns it without its tag.
func (s *sealer) openMessage(number uint64, packet []byte) ([]byte, error) {
	if s.tagSize == 0 {
		return packet, nil
	}
	return openPacket(s.messages.Receive, number, packet)
}

// sealNotice is sealMessage for the next notice. The socket keeps those in order.
func (s *sealer) sealNotice(packet []byte) {
	if s.tagSize > 0 {
		s.noticesSent++
		sealPacket(s.notices.Send, s.noticesSent, packet)
	}
}

func (s *sealer) openNotice(packet []byte) ([]byte, error) {
	if s.tagSize == 0 {
		return packet, nil
	}
	s.noticesReceived++
	return openPacket(s.notices.Receive, s.noticesReceived, packet)
}

func sealPacket(cipher *tlsrecord.Cipher, number uint64, packet []byte) {
	text := packet[readableHeader : len(packet)-tlsrecord.TagSize]
	cipher.Seal(text[:0], number, packet[:readableHeader], text)
}

func openPacket(cipher *tlsrecord.Cipher, number uint64, packet []byte) ([]byte, error) {
	if len(packet) < packetHeader+tlsrecord.TagSize {
		return nil, tlsrecord.ErrForged
	}
	sealed := packet[readableHeader:]
	if _, err := cipher.Open(sealed[:0], number, packet[:readableHeader], sealed); err != nil {
		return nil, err
	}
	end := len(packet) - tlsrecord.TagSize
	return packet[:end:end], nil
}
