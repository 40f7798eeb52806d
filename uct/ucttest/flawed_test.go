package ucttest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// flawed is an in-memory transport that is both an Iface and a Conn. It follows the contract of
// package uct, except for the one flaw that it is given.
type flawed struct {
	flaw     string
	queue    []message
	reserved []byte
	shared   []*flawedRemote
}

func flawedTransport(flaw string) uct.Transport {
	return uct.Transport{Name: "flawed", Open: func(uct.Config) (uct.Iface, error) { return &flawed{flaw: flaw}, nil }}
}

func (f *flawed) Attrs() uct.Attrs {
	a := uct.Attrs{
		Abilities: uct.Messages | uct.ZeroCopy | uct.Get | uct.Put | uct.Guarded,
		MaxShort:  64, MaxCopy: uct.MinCopy, MaxZeroCopy: 1 << 14,
		Memory:  []ucm.Class{heap},
		Message: uct.Cost{Bandwidth: 1}, Access: uct.Cost{Bandwidth: 1},
	}
	switch f.flaw {
	case "has no bandwidth":
		a.Message.Bandwidth = 0
	case "claims atomics":
		a.Abilities |= uct.Atomics
	}
	return a
}

func (f *flawed) Connect(context.Context, uct.Link) (uct.Conn, error) { return f, nil }
func (f *flawed) Close() error                                        { return nil }
func (f *flawed) FD() int                                             { return -1 }
func (f *flawed) Notify()                                             {}

func (f *flawed) full() bool { return len(f.queue) >= 16 }

func (f *flawed) enqueue(m message) bool {
	switch {
	case f.full():
		return f.flaw == "drops when full"
	case f.flaw == "loses flags":
		m.header.Flags = 0
	case f.flaw == "lets short messages overtake" && m.kind == short:
		f.queue = slices.Insert(f.queue, 0, m)
		return true
	}
	f.queue = append(f.queue, m)
	return true
}

func (f *flawed) Send(h uct.Header, payload []byte) bool {
	return f.enqueue(message{short, h, bytes.Clone(payload)})
}

func (f *flawed) SendZeroCopy(h uct.Header, borrowed ucm.Buffer) bool {
	payload := borrowed.Bytes()
	if !borrowed.Contiguous() {
		payload = make([]byte, borrowed.Len())
		_ = ucm.Copy(ucm.Bytes(payload), borrowed)
	}
	return f.enqueue(message{zeroCopy, h, payload})
}

func (f *flawed) Reserve(n int) []byte {
	if f.flaw == "sends abandoned room" && f.reserved != nil {
		f.Commit(uct.Header{})
	}
	if f.full() {
		return nil
	}
	f.reserved = make([]byte, n)
	return f.reserved
}

func (f *flawed) Commit(h uct.Header) {
	f.enqueue(message{copied, h, f.reserved})
	f.reserved = nil
}

func (f *flawed) Flush() bool {
	return f.flaw == "releases payloads early" || !slices.ContainsFunc(f.queue, func(m message) bool { return m.kind == zeroCopy })
}

func (f *flawed) Detach() {
	if f.flaw == "ignores Detach" {
		return
	}
	for i := range f.queue {
		f.queue[i].payload = bytes.Clone(f.queue[i].payload)
	}
}

func (f *flawed) Poll(r uct.Receiver) (bool, error) {
	if len(f.queue) == 0 {
		return false, nil
	}
	m := f.queue[0]
	if m.kind != zeroCopy {
		f.queue = f.queue[1:]
		r.Receive(m.header, m.payload)
		return true, nil
	}
	piece := m.payload[:min(len(m.payload), 5000)]
	if place := r.Place(m.header, len(m.payload)); place.Len() > 0 {
		_ = ucm.Copy(place, ucm.Bytes(piece))
		r.Placed(m.header, len(piece))
	} else if f.flaw != "needs a place" {
		r.Receive(m.header, piece)
	}
	rest := &f.queue[0]
	if f.flaw != "leaves out offsets" {
		rest.header.Arg += uint64(len(piece))
	}
	rest.payload = rest.payload[len(piece):]
	if len(rest.payload) == 0 {
		f.queue = f.queue[1:]
	}
	return true, nil
}

func (f *flawed) Arm() uct.Wait {
	if f.flaw == "never sleeps" || len(f.queue) > 0 && f.flaw != "sleeps on work" {
		return uct.NoWait
	}
	return uct.WaitRead
}

type flawedKey struct {
	index uint32
	*flawedRemote
}

func (k flawedKey) AppendKey(dst []byte) []byte { return binary.BigEndian.AppendUint32(dst, k.index) }

func (k flawedKey) Close() error {
	if k.flaw != "never revokes" {
		k.rights = 0
	}
	return nil
}

func (f *flawed) Register(b ucm.Buffer) (uct.Registration, error) {
	return f.RegisterFor(b, uct.Get|uct.Put)
}

func (f *flawed) RegisterFor(b ucm.Buffer, rights uct.Ability) (uct.Registration, error) {
	if !b.Contiguous() && f.flaw != "registers scattered memory" {
		return nil, uct.ErrUnsupported
	}
	if f.flaw == "ignores rights" {
		rights = uct.Get | uct.Put
	}
	remote := &flawedRemote{b, f.flaw, rights}
	f.shared = append(f.shared, remote)
	return flawedKey{uint32(len(f.shared) - 1), remote}, nil
}

func (f *flawed) Attach(key []byte) (uct.Remote, error) {
	switch {
	case len(key) == 4 && int(binary.BigEndian.Uint32(key)) < len(f.shared):
		return f.shared[binary.BigEndian.Uint32(key)], nil
	case f.flaw == "hides bad keys":
		return nil, nil
	}
	return nil, errors.New("bad key")
}

type flawedRemote struct {
	ucm.Buffer
	flaw   string
	rights uct.Ability
}

func (r flawedRemote) Get(off int, dst ucm.Buffer) (uct.Pending, error) {
	if !r.rights.Has(uct.Get) {
		return nil, uct.ErrRevoked
	}
	if err := uct.CheckRange(off, dst.Len(), r.Len()); err != nil && r.flaw != "ignores ranges" {
		return nil, err
	}
	return nil, ucm.Copy(dst, r.Sub(off, dst.Len()))
}

func (r flawedRemote) Put(off int, src ucm.Buffer) (uct.Pending, error) {
	if err := uct.CheckRange(off, src.Len(), r.Len()); err != nil {
		return nil, err
	}
	if !r.rights.Has(uct.Put) {
		return nil, uct.ErrRevoked
	}
	if r.flaw == "puts at offset 0" {
		off = 0
	}
	if r.flaw == "ignores layouts" {
		src = ucm.Bytes(src.Bytes())
	}
	return nil, ucm.Copy(r.Sub(off, src.Len()), src)
}

func (r flawedRemote) Map() (ucm.Buffer, error) {
	if r.flaw == "maps without saying so" {
		return r.Buffer, nil
	}
	return ucm.Buffer{}, uct.ErrUnsupported
}

func (flawedRemote) Atomic(int, uct.Atomic, *uint64) (uct.Pending, error) {
	return nil, uct.ErrUnsupported
}

func (flawedRemote) Close() error { return nil }
