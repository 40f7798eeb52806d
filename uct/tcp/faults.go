package tcp

import (
	"errors"
	"syscall"

	"github.com/weft/weft/internal/memfault"
	"github.com/weft/weft/ucm"
)

// Access to a borrowed payload or to a buffer from Place can fault, for example when a mapped file is
// truncated. A read that faults consumes nothing, so the receiver reads again into its own buffer. A
// sender has already sent the frame's length, so it must either pad the frame or fail.

func isFault(err error) bool { return err != nil && errors.Is(err, syscall.EFAULT) }

func (s *sender) PadOnFault(padded *bool) { s.padded = padded }

// padOrFail handles the error of a call that read the borrowed payload.
func (s *sender) padOrFail(err error) {
	if s.padded == nil || !isFault(err) {
		s.fail(err)
		return
	}
	*s.padded = true
	s.borrowed = ucm.Bytes(make([]byte, s.borrowed.Len()))
}

// copyBorrowed fills dst from the start of the borrowed payload.
func (s *sender) copyBorrowed(dst []byte) {
	if err := ucm.Copy(ucm.Bytes(dst), s.borrowed.Sub(0, len(dst))); err != nil {
		clear(dst)
		s.padOrFail(err)
	}
}

// encryptBorrowed calls Session.Seal on a contiguous borrowed payload. After a fault, it is unknown
// how much was encrypted.
func (s *sender) encryptBorrowed() (n int, err error) {
	if fault := memfault.Catch(func() { n, err = s.session.Seal(s.borrowed.Bytes()) }); fault != nil {
		return 0, fault
	}
	return n, err
}

// decrypt calls Session.Read on a part of a buffer from Place, and catches faults.
func (r *receiver) decrypt(room []byte) (n int, err error) {
	if fault := memfault.Catch(func() { n, err = r.session.Read(room) }); fault != nil {
		return 0, fault
	}
	return n, err
}
