package tcp

import (
	"errors"
	"syscall"

	"github.com/weft/weft/internal/memfault"
	"github.com/weft/weft/ucm"
)

// Borrowed memory and places can fault, as when a mapped file is truncated. A read that
// faults consumes nothing, so the receiver reads again into its own buffer. A sender has
// already announced the frame's length, so it must either pad the frame or fail.

func isFault(err error) bool { return err != nil && errors.Is(err, syscall.EFAULT) }

func (s *sender) PadOnFault(padded *bool) { s.padded = padded }

// loanFailed is for an error of a call that read the loan.
func (s *sender) loanFailed(err error) {
	if s.padded == nil || !isFault(err) {
		s.fail(err)
		return
	}
	*s.padded = true
	s.loan = ucm.Bytes(make([]byte, s.loan.Len()))
}

// copyLoan fills dst from the start of the loan.
func (s *sender) copyLoan(dst []byte) {
	if err := ucm.Copy(ucm.Bytes(dst), s.loan.Sub(0, len(dst))); err != nil {
		clear(dst)
		s.loanFailed(err)
	}
}

// sealLoan is Session.Seal for a contiguous loan. A fault leaves it unknown how much was sealed.
func (s *sender) sealLoan() (n int, err error) {
	if fault := memfault.Catch(func() { n, err = s.session.Seal(s.loan.Bytes()) }); fault != nil {
		return 0, fault
	}
	return n, err
}

// unseal is Session.Read for a part of a place.
func (r *receiver) unseal(room []byte) (n int, err error) {
	if fault := memfault.Catch(func() { n, err = r.session.Read(room) }); fault != nil {
		return 0, fault
	}
	return n, err
}
