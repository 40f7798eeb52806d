// Package wire encodes and decodes the fields of Weft's messages. Numbers are
// little-endian. Decoding never panics, whatever the input.
package wire

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrMalformed means that bytes from a peer do not parse.
var ErrMalformed = errors.New("malformed message")

// Writer appends fields to a slice.
type Writer []byte

// Byte appends v.
func (w Writer) Byte(v uint8) Writer { return append(w, v) }

// Bool appends v as one byte.
func (w Writer) Bool(v bool) Writer {
	if v {
		return w.Byte(1)
	}
	return w.Byte(0)
}

// Uint64 appends v.
func (w Writer) Uint64(v uint64) Writer { return binary.LittleEndian.AppendUint64(w, v) }

// Int appends a size or offset, in 8 bytes.
func (w Writer) Int(v int) Writer { return w.Uint64(uint64(v)) }

// Fixed appends bytes whose length the reader knows.
func (w Writer) Fixed(v []byte) Writer { return append(w, v...) }

// Bytes appends a length byte and v, cut to 255 bytes.
func (w Writer) Bytes(v []byte) Writer {
	v = v[:min(len(v), math.MaxUint8)]
	return w.Byte(uint8(len(v))).Fixed(v)
}

// Strings appends a count byte and up to 255 strings, each as Bytes does.
func (w Writer) Strings(list []string) Writer {
	list = list[:min(len(list), math.MaxUint8)]
	w = w.Byte(uint8(len(list)))
	for _, s := range list {
		w = w.Bytes([]byte(s))
	}
	return w
}

// Reader takes fields off a slice. After a failure it returns zero values, and Err reports the
// failure. Bytes that are left over are not a failure.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader returns a Reader of data.
func NewReader(data []byte) Reader { return Reader{rest: data} }

// Err returns ErrMalformed if any field was short or out of range.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// More reports whether there is more to read.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Fixed returns the next n bytes, without copying them.
func (r *Reader) Fixed(n int) []byte {
	if n > len(r.rest) {
		r.rest, r.failed = nil, true
		return make([]byte, n)
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

// Byte reads one byte.
func (r *Reader) Byte() uint8 { return r.Fixed(1)[0] }

// Bool reads what Writer.Bool wrote.
func (r *Reader) Bool() bool { return r.Byte() != 0 }

// Uint64 reads what Writer.Uint64 wrote.
func (r *Reader) Uint64() uint64 { return binary.LittleEndian.Uint64(r.Fixed(8)) }

// MaxInt bounds sizes and offsets on the wire, so that sums of them cannot wrap.
const MaxInt = 1 << 56

// Int reads a size or offset from 0 to MaxInt.
func (r *Reader) Int() int {
	v := r.Uint64()
	if v > MaxInt {
		r.rest, r.failed = nil, true
		return 0
	}
	return int(v)
}

// Bytes reads what Writer.Bytes wrote, without copying it.
func (r *Reader) Bytes() []byte { return r.Fixed(int(r.Byte())) }

// Strings reads what Writer.Strings wrote.
func (r *Reader) Strings() []string {
	var list []string
	for n := r.Byte(); n > 0 && !r.failed; n-- {
		list = append(list, string(r.Bytes()))
	}
	return list
}

// Rest returns all that is left, without copying it.
func (r *Reader) Rest() []byte { return r.Fixed(len(r.rest)) }
