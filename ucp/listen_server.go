package ucp

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/wireup"
	"github.com/weft/weft/ucp/internal/list"
)

// maxHandshakes bounds the connections of one server that are not authenticated yet. Beyond it the
// oldest is told to retry, so that strangers cannot keep a real peer waiting. A handshake uses up
// to four descriptors, and together they get at most half of the process's limit.
func maxHandshakes() int {
	const most, least = 512, 4
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return most
	}
	return int(max(min(limit.Cur/8, most), least))
}

var errEvicted = &wireup.RefusalError{Reason: wireup.ErrBusy, Text: "the listener has too many handshakes under way"}

// server accepts connections and runs their handshakes. It runs without the worker's lock.
type server struct {
	w           *Worker
	credentials func() (wireup.Credentials, error)
	admit       func(context.Context, *wireup.Link, peerHello) error

	places     chan struct{} // a semaphore with one element for each handshake
	mu         sync.Mutex
	handshakes list.Queue[handshake] // those that have not been evicted, oldest first; mu guards it

	lastWarning atomic.Int64 // by now()
}

type handshake struct {
	link   list.Link[handshake]
	cancel context.CancelCauseFunc
}

// serve owns the listeners, and accepts on them until stop or the worker's Close.
func (s *server) serve(listeners []net.Listener) (stop func(), err error) {
	w := s.w
	w.lock()
	defer w.unlock()
	if w.closed {
		wireup.CloseListeners(listeners)
		return nil, errWorkerClosed
	}
	s.places = make(chan struct{}, maxHandshakes())
	ctx, cancel := context.WithCancel(w.closeCtx)
	var accepting sync.WaitGroup
	for _, listener := range listeners {
		accepting.Go(func() { s.accept(ctx, listener) })
	}
	w.wireUps.Go(func() {
		<-ctx.Done()
		wireup.CloseListeners(listeners)
		accepting.Wait()
	})
	return func() {
		cancel()
		accepting.Wait()
	}, nil
}

func (s *server) accept(ctx context.Context, listener net.Listener) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			ctx, cancel := context.WithCancelCause(ctx)
			h := &handshake{cancel: cancel}
			s.begin(h)
			handlers.Go(func() { s.handle(ctx, h, conn) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // most likely out of descriptors, which can be temporary
			s.warn(err)
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// warn logs a local failure that makes the server refuse peers, at most once a minute.
func (s *server) warn(cause error) {
	last, t := s.lastWarning.Load(), now()
	if last != 0 && t-time.Duration(last) < time.Minute {
		return
	}
	if s.lastWarning.CompareAndSwap(last, int64(t)) {
		s.w.log.Warn("weft: a listener cannot take connections", "cause", cause)
	}
}

func (s *server) handle(ctx context.Context, h *handshake, conn net.Conn) {
	defer h.cancel(nil)
	ctx, cancel := s.w.wireUpContext(ctx)
	defer cancel()
	switch err := s.wireUp(ctx, h, conn); {
	case wireup.OutOfDescriptors(err), errors.Is(err, wireup.ErrUnavailable):
		s.warn(err)
	case err != nil && !errors.Is(err, wireup.ErrCrossed):
		s.w.log.Debug("weft: dropped a connection", "from", conn.RemoteAddr(), "cause", err)
	}
}

func (s *server) wireUp(ctx context.Context, h *handshake, conn net.Conn) error {
	link, err := s.authenticate(ctx, conn)
	kept := s.end(h)
	if err != nil {
		return err
	}
	defer func() { _ = link.Close() }()
	var theirs peerHello
	err = errEvicted
	if kept {
		theirs, err = receiveHello(link)
	}
	if err == nil {
		err = s.admit(ctx, link, theirs)
	}
	link.Refuse(err)
	return err
}

// authenticate closes conn if it fails.
func (s *server) authenticate(ctx context.Context, conn net.Conn) (*wireup.Link, error) {
	if err := s.w.admission.network.CheckLocal(conn.LocalAddr()); err != nil {
		wireup.Refuse(conn, err)
		return nil, errors.Join(err, conn.Close())
	}
	c, err := s.credentials()
	if err != nil {
		s.warn(err)
		wireup.Refuse(conn, &wireup.RefusalError{Reason: wireup.ErrUnavailable, Text: "the listener cannot read its tokens or certificates"})
		return nil, errors.Join(err, conn.Close())
	}
	return s.w.admission.network.Accept(ctx, conn, c)
}

// begin takes a place for h. If none is free, it evicts the oldest handshake, and waits for that
// place.
func (s *server) begin(h *handshake) {
	select {
	case s.places <- struct{}{}:
	default:
		s.mu.Lock()
		if oldest := s.handshakes.Front(); oldest != nil {
			oldest.link.Remove()
			oldest.cancel(errEvicted)
		}
		s.mu.Unlock()
		s.places <- struct{}{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handshakes.Push(&h.link, h)
}

// end gives up h's place. It reports false if h was evicted.
func (s *server) end(h *handshake) (kept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept = h.link.Linked()
	if kept {
		h.link.Remove()
	}
	<-s.places
	return kept
}
