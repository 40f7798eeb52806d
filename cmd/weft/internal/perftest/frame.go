package perftest

import (
	"fmt"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// frameSide sends and receives messages straight over a transport. It is the
// uct.Receiver of its own polls.
type frameSide struct {
	*side
	messenger uct.Messenger
	out       *sendBuffers
	in        *recvBuffers
	try       func() bool // queues a message if there is room

	arrived bool
	length  int // of the message so far, which may come in pieces
}

func newFrameSide(s *side) (f *frameSide, err error) {
	f = &frameSide{side: s, messenger: s.conn.(uct.Messenger)}
	if f.out, f.in, err = s.newSendRecvBuffers(); err != nil {
		return nil, err
	}
	payload := f.out.slots[0].Bytes()
	switch s.spec.SendLayout {
	case Copied:
		f.try = func() bool {
			room := f.messenger.Reserve(len(payload))
			if room != nil {
				copy(room, payload)
				f.messenger.Commit(uct.Header{})
			}
			return room != nil
		}
	case ZeroCopy:
		zcopy := s.conn.(uct.ZeroCopier)
		f.try = func() bool { return zcopy.SendZeroCopy(uct.Header{}, ucm.Bytes(payload)) }
	default:
		f.try = func() bool { return f.messenger.Send(uct.Header{}, payload) }
	}
	return f, nil
}

// Receive leaves the payload where it is, as ucx_perftest does, unless it is to be read.
func (f *frameSide) Receive(h uct.Header, payload []byte) {
	if f.in.rewrites {
		copy(f.Place(h, len(payload)).Bytes(), payload)
	}
	f.Placed(h, len(payload))
}

func (f *frameSide) Place(h uct.Header, n int) ucm.Buffer { return f.in.slots[0].Sub(int(h.Arg), n) }

func (f *frameSide) Placed(_ uct.Header, n int) {
	f.length += n
	f.arrived = f.length >= f.spec.Size
}

// poll polls the transport once. polls counts the polls of the current wait.
func (f *frameSide) poll(polls int) error {
	if _, err := f.messenger.Poll(f); err != nil {
		return fmt.Errorf("lost the peer over %s: %w", f.spec.Transport, err)
	}
	if polls%pollsBeforeYield == 0 {
		return f.yield()
	}
	return nil
}

func (f *frameSide) send() error {
	if err := f.out.write(0); err != nil {
		return err
	}
	for polls, queued := 1, false; ; polls++ {
		if !queued {
			queued = f.try()
		}
		flushed := f.messenger.Flush()
		if queued && flushed {
			return nil
		}
		if err := f.poll(polls); err != nil {
			return err
		}
	}
}

func (f *frameSide) recv() error {
	for polls := 1; !f.arrived; polls++ {
		if err := f.poll(polls); err != nil {
			return err
		}
	}
	length := f.length
	f.arrived, f.length = false, 0
	return f.in.read(0, length)
}

func frameLatency(s *side) (loop, error) {
	f, err := newFrameSide(s)
	if err != nil {
		return nil, err
	}
	return s.pingPong(func(options) error { return f.send() }, f.recv), nil
}

func frameBandwidth(s *side) (loop, error) {
	f, err := newFrameSide(s)
	if err != nil {
		return nil, err
	}
	return s.oneWay(func(options) error { return f.send() }, f.recv), nil
}
