package ucp

import (
	"cmp"
	"fmt"
	"io"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// Lease is one side's hold on GPU memory that a peer maps for kernels of its own. Unlike
// a Region it takes no round trip, and cannot be revoked. Mappings are cached, so a lease
// for each use is cheap.
type Lease struct {
	w    *Worker
	held io.Closer
}

// Lend appends the key with which the peer can Borrow b, one piece of GPU memory. It
// fails with ErrUnsupported where [Remote.Map] would.
func (e *Endpoint) Lend(key []byte, b ucm.Buffer) ([]byte, Lease, error) {
	b, err := e.w.resolve(b)
	e.w.lock()
	defer e.w.unlock()
	var r uct.Registration
	l, noLane := e.leasingLane(b.Class())
	err = cmp.Or(err, noLane)
	if err == nil {
		r, err = l.domain.Register(b)
	}
	if err != nil {
		return key, Lease{}, &OpError{Op: "lend", Peer: e.peer.String(), Err: err}
	}
	return r.AppendKey(key), Lease{e.w, r}, nil
}

// Borrow maps memory of type t, which the peer has lent, for the GPU with this ordinal.
func (e *Endpoint) Borrow(key []byte, t memtype.Type, gpu int) (ucm.Buffer, Lease, error) {
	e.w.lock()
	defer e.w.unlock()
	var w window
	l, err := e.leasingLane(ucm.Class{Type: t})
	if err == nil {
		err = w.open(l, key, 0)
	}
	if err == nil {
		err = e.w.awaitImport(&w, gpu)
	}
	if err == nil {
		err = w.mapIn(gpu)
	}
	if err != nil {
		e.logRelease(w.close())
		return ucm.Buffer{}, Lease{}, &OpError{Op: "borrow", Peer: e.peer.String(), Err: err}
	}
	e.parkedAt = now() // the endpoint is in use, though no message shows it, so it keeps its mappings
	return w.mapped, Lease{e.w, w.remote}, nil
}

func (e *Endpoint) leasingLane(class ucm.Class) (*lane, error) {
	switch {
	case e.sendErr != nil:
		return nil, e.sendErr
	case class.Type == memtype.Host:
		return nil, fmt.Errorf("%w: a lease is of GPU memory", ErrUnsupported)
	}
	for l := range e.reaching(uct.Map, class) {
		return l, nil
	}
	return nil, fmt.Errorf("%w: %w", ErrUnsupported, e.whyNotReaching(uct.Map, class))
}

// Close ends the lease, once no kernel uses the memory. Call it once.
func (l Lease) Close() error {
	if l.held == nil {
		return nil
	}
	l.w.lock()
	defer l.w.unlock()
	return l.held.Close()
}
