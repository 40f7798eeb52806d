package perftest

import (
	"fmt"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// framer sends and receives messages straight over a transport. It is the
// uct.Receiver of its own polls.
type framer struct {
	*side
	messenger uct.Messenger
	out       *outbox
	in        *inbox
	try       func() bool // queues a message if there is room

	arrived bool
	length  int // of the message so far, which may come in pieces
}

func newFramer(s *side) (f *framer, err error) {
	f = &framer{side: s, messenger: s.conn.(uct.Messenger)}
	if f.out, f.in, err = s.newBoxes(); err != nil {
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
		lender := s.conn.(uct.ZeroCopier)
		f.try = func() bool { return lender.SendZeroCopy(uct.Header{}, ucm.Bytes(payload)) }
	default:
		f.try = func() bool { return f.messenger.Send(uct.Header{}, payload) }
	}
	return f, nil
}

// Receive leaves the payload where it is, as ucx_perftest does, unless it is to be read.
func (f *framer) Receive(h uct.Header, payload []byte) {
	if f.in.rewrites {
		copy(f.Place(h, len(payload)).Bytes(), payload)
	}
	f.Placed(h, len(payload))
}

func (f *framer) Place(h uct.Header, n int) ucm.Buffer { return f.in.slots[0].Sub(int(h.Arg), n) }

func (f *framer) Placed(_ uct.Header, n int) {
	f.length += n
	f.arrived = f.length >= f.spec.Size
}

// poll is the polls'th of a wait.
func (f *framer) poll(polls int) error {
	if _, err := f.messenger.Poll(f); err != nil {
		return fmt.Errorf("lost the peer over %s: %w", f.spec.Transport, err)
	}
	if polls%pollsBeforeGivingWay == 0 {
		return f.giveWay()
	}
	return nil
}

func (f *framer) send() error {
	if err := f.out.write(0); err != nil {
		return err
	}
	for polls, queued := 1, false; ; polls++ {
		queued = queued || f.try()
		if f.messenger.Flush() && queued {
			return nil
		}
		if err := f.poll(polls); err != nil {
			return err
		}
	}
}

func (f *framer) recv() error {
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
	f, err := newFramer(s)
	if err != nil {
		return nil, err
	}
	return s.pingPong(func(options) error { return f.send() }, f.recv), nil
}

func frameBandwidth(s *side) (loop, error) {
	f, err := newFramer(s)
	if err != nil {
		return nil, err
	}
	return s.oneWay(func(options) error { return f.send() }, f.recv), nil
}
