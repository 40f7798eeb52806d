package tlsrecord

import (
	"bytes"
	"encoding/binary"
	"io"
	"sync"

	"github.com/weft/weft/internal/pool/bufpool"
)

type streamWriter struct {
	socket io.Writer

	mu     sync.Mutex // guards the rest
	cipher *Cipher
	number uint64 // of the next record

	// unsent is the rest of a record whose start the kernel has. It is written before anything else.
	unsent []byte
	// unfinished is that record's text, or nil if the record has been voided.
	unfinished []byte
}

// Write returns the number of bytes that the reader will get, even if it fails on a deadline.
func (w *streamWriter) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return w.socket.Write(p)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	written, err := w.finishRecord(p)
	for err == nil && written < len(p) {
		var n int
		n, err = w.writeRecords(p[written:])
		written += n
	}
	return written, err
}

// finishRecord sends the rest of an interrupted record, and returns how many bytes of p that delivers.
// If the record were always voided, a program that retries with short deadlines on a slow link might
// never complete a record.
func (w *streamWriter) finishRecord(p []byte) (int, error) {
	if len(w.unsent) == 0 {
		return 0, nil
	}
	if !bytes.HasPrefix(p, w.unfinished) {
		w.void()
	}
	n, err := w.socket.Write(w.unsent)
	w.unsent = w.unsent[n:]
	if len(w.unsent) > 0 {
		return 0, err
	}
	written := len(w.unfinished)
	w.unsent, w.unfinished = nil, nil
	return written, err
}

// void turns unsent into the end of a void record. It erases the unsent part of the real tag, so that
// an attacker in the network cannot make the record valid again.
func (w *streamWriter) void() {
	length := len(w.unfinished)
	sent := length + overhead - len(w.unsent)
	clear(w.unsent[max(lengthSize-sent, 0):])
	w.unsent[len(w.unsent)-1] = trailerVoid
	header := binary.LittleEndian.AppendUint16(nil, uint16(length))
	w.unsent = w.cipher.Seal(w.unsent, w.number, header, nil)
	w.number++
	w.unfinished = nil
}

// writeRecords sends as much of p as one buffer holds, and counts the whole records.
func (w *streamWriter) writeRecords(p []byte) (int, error) {
	const fullRecord = maxText + overhead
	p = p[:min(len(p), streamBuffer/fullRecord*maxText)]
	records := (len(p) + maxText - 1) / maxText
	buffer := bufpool.Get(len(p) + records*overhead)
	defer bufpool.Put(buffer)
	out := buffer.B[:0]
	for i := range records {
		out = w.appendRecord(out, w.number+uint64(i), textOf(p, i))
	}

	n, err := w.socket.Write(out)
	if n == len(out) {
		w.number += uint64(records)
		return len(p), err
	}
	// The numbers of records that never left this process are safe to use again.
	whole, part := n/fullRecord, n%fullRecord
	w.number += uint64(whole)
	if part > 0 {
		w.number++
		w.unfinished = bytes.Clone(textOf(p, whole))
		w.unsent = bytes.Clone(out[n:min((whole+1)*fullRecord, len(out))])
	}
	return whole * maxText, err
}

// textOf returns the part of p that record i carries.
func textOf(p []byte, i int) []byte { return p[i*maxText : min((i+1)*maxText, len(p))] }

func (w *streamWriter) appendRecord(out []byte, number uint64, text []byte) []byte {
	out = binary.LittleEndian.AppendUint16(out, uint16(len(text)))
	header := out[len(out)-lengthSize:]
	sealed := w.cipher.Seal(out[len(out):], number, header, text) // The buffer has room, so this is in place.
	return append(out[:len(out)+len(sealed)], trailerData)
}
