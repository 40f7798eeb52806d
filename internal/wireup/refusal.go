package wireup

import (
	"cmp"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// ReasonError says why a connection was refused. A RefusalError matches it in errors.Is.
type ReasonError uint8

// The reasons. Their numbers are on the wire.
const (
	ErrIncompatible ReasonError = iota + 1 // no version or transport in common
	ErrUnauthorized
	ErrStale   // another worker answers at this address
	ErrCrossed // the two workers are connecting, or are connected, already
	ErrUnavailable
	ErrBusy // worth trying again soon
	ErrNoTLS
)

func (r ReasonError) Error() string { return "connection refused" }

// RefusalError ends a wire-up, with words for the user on either side.
type RefusalError struct {
	Reason ReasonError
	Text   string
}

func (r *RefusalError) Error() string { return r.Text }
func (r *RefusalError) Unwrap() error { return r.Reason }

func decodeRefusal(data []byte) error {
	if len(data) == 0 {
		return ErrNotWeft
	}
	return &RefusalError{ReasonError(data[0]), Printable(data[1:])}
}

// OutOfDescriptors reports whether err says that we have no descriptor left.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)
}

// Refuse passes err on to the peer if it is a RefusalError, or a lack of descriptors.
func Refuse(conn net.Conn, err error) {
	if OutOfDescriptors(err) {
		err = &RefusalError{ErrUnavailable, "the listener is out of descriptors (ulimit -n)"}
	}
	if r, ok := errors.AsType[*RefusalError](err); ok {
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second))                        // the handshake's may have passed
		_ = writeFrame(conn, frameRefusal, append([]byte{byte(r.Reason)}, r.Text...)) // the peer may be gone
	}
}

// Explain returns the refusal behind a client's error, if there is one. A server
// that refuses also hangs up, and a write may have met that first.
func (l *Link) Explain(err error) error {
	if !hungUp(err) {
		return cmp.Or(tlsRefusal(err), err)
	}
	channels := []net.Conn{l.conn}
	if l.session != nil {
		channels = append(channels, l.session.Conn)
	} else if l.tcp != nil {
		channels = append(channels, l.tcp)
	}
	for _, conn := range channels {
		var last error
		for last == nil { // it may follow what the server had sent before
			_, last = expect(conn, frameOffer, frameResult, frameCommit)
		}
		if refusal, ok := errors.AsType[*RefusalError](cmp.Or(tlsRefusal(last), last)); ok {
			return refusal
		}
	}
	return err
}
