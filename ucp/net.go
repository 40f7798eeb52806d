package ucp

import (
	"context"
	"errors"
	"fmt"
	"net"
)

// NetListener returns l as a net.Listener, so that a server such as net/http's or
// gRPC's can run over it. Each connection is the stream of a new endpoint, and
// closing it closes that.
func (l *Listener) NetListener() net.Listener { return netListener{l} }

type netListener struct{ *Listener }

func (l netListener) Accept() (net.Conn, error) {
	e, err := l.Listener.Accept(context.Background())
	if err != nil {
		return nil, &net.OpError{Op: "accept", Net: "weft", Addr: l.Addr(), Err: fmt.Errorf("%w: %w", errors.Unwrap(err), net.ErrClosed)}
	}
	return e.ownedStream(), nil
}

// DialContext is Dial for a client such as http.Transport: it returns the stream of
// a new endpoint, and closing it closes that. The network is ignored.
func (w *Worker) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	e, err := w.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return e.ownedStream(), nil
}

// ownedStream runs without the lock.
func (e *Endpoint) ownedStream() net.Conn { return ownedStream{e.Stream().(*stream)} }

type ownedStream struct{ *stream }

// Close does not report what the peer left unread, as a socket's would not.
func (s ownedStream) Close() error {
	err := s.stream.Close()
	_ = s.e.Close()
	return err
}

// workerAddr names one end of a stream whose endpoint was made without TCP. It has
// the form host:port, as servers that log their clients expect.
type workerAddr string

func (a workerAddr) Network() string { return "weft" }
func (a workerAddr) String() string  { return string(a) + ":0" }

// localAddr is our end of the TCP connection that was dialed or accepted, even if the
// messages have moved to another transport. It needs no lock.
func (e *Endpoint) localAddr() net.Addr {
	if e.tcp.Local == nil {
		return workerAddr(e.w.id.String())
	}
	return e.tcp.Local
}

// remoteAddr is localAddr for the peer's end.
func (e *Endpoint) remoteAddr() net.Addr {
	if e.tcp.Remote == nil {
		return workerAddr(e.peer.Worker)
	}
	return e.tcp.Remote
}
