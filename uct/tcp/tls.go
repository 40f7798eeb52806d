package tcp

import "github.com/weft/weft/ucm"

// writeTLS replaces write on an encrypted connection. It continues until nothing is queued or the
// socket is full.
func (s *sender) writeTLS() {
	for s.queued() {
		var flushed bool
		err := s.encrypt()
		if err == nil {
			flushed, err = s.session.Flush()
		}
		if err != nil {
			s.fail(err)
		}
		s.recordsPending = !flushed
		if s.recordsPending {
			return
		}
	}
}

// encrypt passes as much queued data to the session as the session accepts.
func (s *sender) encrypt() error {
	if s.borrowed.Len() > 0 && (!s.borrowed.Contiguous() || s.padded != nil) {
		// Copy the payload into the buffer first. Otherwise each piece of a scattered payload would become
		// its own TLS record, and after a fault the rest could not be sent as zeros (see PadOnFault).
		s.bufferBorrowed()
	}
	if s.err != nil {
		return s.err
	}
	n, err := s.session.Seal(s.buffer.B[s.start:s.end])
	s.start += n
	if err != nil || s.start < s.end || s.padded != nil {
		return err
	}
	n, err = s.encryptBorrowed()
	s.borrowed = s.borrowed.Sub(n, s.borrowed.Len()-n)
	return err
}

// bufferBorrowed moves as much of the borrowed payload as fits to the end of the buffer.
func (s *sender) bufferBorrowed() {
	if s.start == s.end {
		s.start, s.end = 0, 0
	}
	n := min(s.borrowed.Len(), bufferSize-s.end)
	s.copyBorrowed(s.buffer.B[s.end:][:n])
	s.end += n
	s.borrowed = s.borrowed.Sub(n, s.borrowed.Len()-n)
}

// decryptInto fills place with the data that has arrived.
func (r *receiver) decryptInto(place ucm.Buffer) (total int, _ error) {
	for piece := range place.Pieces() {
		for room := piece.Bytes(); len(room) > 0; {
			n, err := r.decrypt(room)
			switch {
			case n > 0:
				room = room[n:]
				total += n
			case total > 0:
				return total, nil // if there was an error, the next read reports it again
			default:
				return 0, err
			}
		}
	}
	return total, nil
}
