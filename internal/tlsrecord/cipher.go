package tlsrecord

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strconv"
)

// TagSize is what Cipher.Seal adds to a message.
const TagSize = 16

const (
	secretSize = 32
	keySize    = 16
	// messagesPerKey keeps each key within the limit that RFC 8446 gives for AES-GCM.
	messagesPerKey = 1 << 24
)

// ErrForged means that encrypted data failed its integrity check.
var ErrForged = errors.New("encrypted data was changed on the way")

// Cipher encrypts or decrypts the numbered messages of one direction with AES-GCM. It is for
// transports that cannot use TLS records. It is not safe for concurrent use.
type Cipher struct {
	secret []byte
	epoch  uint64 // of the key in aead
	aead   cipher.AEAD
	nonce  [12]byte // a field, since a local array would be allocated at each call
}

// Ciphers are the two directions of a connection.
type Ciphers struct{ Send, Receive *Cipher }

// NewCiphers returns one side's ciphers for a secret that both sides have.
func NewCiphers(secret []byte, isClient bool) Ciphers {
	client := &Cipher{secret: expand(secret, "client", secretSize)}
	server := &Cipher{secret: expand(secret, "server", secretSize)}
	if isClient {
		return Ciphers{Send: client, Receive: server}
	}
	return Ciphers{Send: server, Receive: client}
}

// Ciphers derives ciphers from the session's keys. Each purpose gets its own ciphers, and must have
// only one user, or nonces would repeat.
func (s *Session) Ciphers(purpose string) (Ciphers, error) {
	state := s.Conn.ConnectionState()
	secret, err := state.ExportKeyingMaterial("EXPORTER-weft-"+purpose, nil, secretSize)
	if err != nil {
		return Ciphers{}, err
	}
	return NewCiphers(secret, s.isClient), nil
}

// Seal appends the encrypted text and its tag to dst, which may be text[:0]. The tag
// also covers header. No two calls may have the same number.
func (c *Cipher) Seal(dst []byte, number uint64, header, text []byte) []byte {
	c.prepare(number)
	return c.aead.Seal(dst, c.nonce[:], text, header)
}

// Open undoes Seal. dst may be sealed[:0].
func (c *Cipher) Open(dst []byte, number uint64, header, sealed []byte) ([]byte, error) {
	c.prepare(number)
	text, err := c.aead.Open(dst, c.nonce[:], sealed, header)
	if err != nil {
		return nil, ErrForged
	}
	return text, nil
}

func (c *Cipher) prepare(number uint64) {
	binary.LittleEndian.PutUint64(c.nonce[:], number)
	epoch := number / messagesPerKey
	if c.aead != nil && epoch == c.epoch {
		return
	}
	c.epoch = epoch
	key := expand(c.secret, strconv.FormatUint(epoch, 10), keySize)
	block, _ := aes.NewCipher(key)   // It fails only for a key of the wrong size.
	c.aead, _ = cipher.NewGCM(block) // It fails only for a block of the wrong size.
}

func expand(secret []byte, label string, size int) []byte {
	key, _ := hkdf.Expand(sha256.New, secret, label, size) // It fails only for a size of several KiB.
	return key
}
