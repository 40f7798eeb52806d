package tcp

import "github.com/weft/weft/ucm"

// writeSealed is write under TLS. It goes on until the socket is full.
func (s *sender) writeSealed() {
	for s.queued() {
		var (
			gone bool
			err  = s.seal()
		)
		if err == nil {
			gone, err = s.session.Flush()
		}
		if err != nil {
			s.fail(err)
		}
		s.sealed = !gone
		if s.sealed {
			return
		}
	}
}

// seal encrypts as much as the session takes.
func (s *sender) seal() error {
	if s.loan.Len() > 0 && (!s.loan.Contiguous() || s.padded != nil) {
		s.gatherLoan() // Each piece would make a record of its own, and only a copy can be padded.
	}
	if s.err != nil {
		return s.err
	}
	n, err := s.session.Seal(s.buffer.B[s.start:s.end])
	s.start += n
	if err != nil || s.start < s.end || s.padded != nil {
		return err
	}
	n, err = s.sealLoan()
	s.loan = s.loan.Sub(n, s.loan.Len()-n)
	return err
}

// gatherLoan moves as much of the loan as fits to the end of the buffer.
func (s *sender) gatherLoan() {
	if s.start == s.end {
		s.start, s.end = 0, 0
	}
	n := min(s.loan.Len(), bufferSize-s.end)
	s.copyLoan(s.buffer.B[s.end:][:n])
	s.end += n
	s.loan = s.loan.Sub(n, s.loan.Len()-n)
}

// unsealInto fills place with what has arrived.
func (r *receiver) unsealInto(place ucm.Buffer) (total int, _ error) {
	for piece := range place.Pieces() {
		for room := piece.Bytes(); len(room) > 0; {
			n, err := r.unseal(room)
			switch {
			case n > 0:
				room, total = room[n:], total+n
			case total > 0:
				return total, nil // after an error the next read fails too
			default:
				return 0, err
			}
		}
	}
	return total, nil
}
