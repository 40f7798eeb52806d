package uct

import "github.com/weft/weft/ucm"

// Header travels with each message. A transport carries it unread, except as
// ZeroCopier says.
type Header struct {
	Kind, Flags uint8
	Key, Arg    uint64
}

// Receiver takes the messages that Poll finds. It may send on any Conn, but does
// not poll or close one.
type Receiver interface {
	// Receive takes a message. The payload is valid until it returns.
	Receive(h Header, payload []byte)
	// Place asks where up to n bytes of a zero-copy message should go. It returns
	// exactly n bytes of host memory in any layout, valid until Poll returns, or an
	// empty buffer to have them received.
	Place(h Header, n int) ucm.Buffer
	// Placed says that the first n > 0 bytes of that place were filled.
	Placed(h Header, n int)
}

// Wait says which readiness of a descriptor ends a sleep.
type Wait uint8

// The results of Messenger.Arm.
const (
	NoWait        Wait = iota // there is work: poll again
	WaitRead                  // sleep until FD is readable
	WaitReadWrite             // sleep until FD is readable or writable
)

// Messenger carries messages reliably and in order. A full connection refuses a
// message, and has room again once the peer has polled and this side has flushed.
// A failure is reported by Poll alone; until then, sends may be dropped.
type Messenger interface {
	Conn

	// Send queues a short message, or reports that there is no room.
	Send(h Header, payload []byte) bool
	// Reserve returns room for a payload of n > 0 bytes, or nil. Commit queues
	// that payload; any other call in between gives the room up.
	Reserve(n int) []byte
	Commit(h Header)
	// Flush pushes queued messages toward the peer, and wakes it. It reports
	// whether all are gone, so that delivery needs no more calls on this side.
	Flush() bool

	// Poll hands r at most one message or piece, and reports whether it got
	// anywhere. It fails only when all that arrived has been handed over: with
	// io.EOF if the peer closed or exited.
	Poll(r Receiver) (bool, error)

	// Arm prepares to stop polling. FD then becomes ready when a message arrives
	// or the peer goes away, when Flush can get further, and when there may be
	// room for a message that was refused. Any other call may end that state.
	Arm() Wait
	// FD is a descriptor for epoll that stays the same until Close, or -1 if
	// only this side's own calls can make work.
	FD() int
	// Notify says that FD was found ready, armed or not. With the polls that
	// follow, it consumes the cause. Without it Poll may miss a peer's exit.
	Notify()
}

// SendQueue is a Messenger that keeps messages in this process until a kernel or a device
// has room for them. Those are lost if the process exits. Any other Messenger passes
// each message on when it takes it.
type SendQueue interface {
	Messenger

	// Room returns the longest payload that the next Flush would pass on whole, without
	// waiting for the peer. If that is 0, it counts as a refused message for Arm.
	Room() int
	// Outstanding returns the bytes that were queued, and that the peer's host has not
	// acknowledged.
	Outstanding() int
}

// ZeroCopier is a Messenger that can send without copying.
type ZeroCopier interface {
	Messenger

	// SendZeroCopy queues a message and borrows its payload until Flush reports
	// true, or Detach or Close is called. The payload is host memory in any layout,
	// and not empty. The message may arrive in pieces: each has h, with the piece's
	// offset added to h.Arg.
	SendZeroCopy(h Header, payload ucm.Buffer) bool
	// Detach ends the loan by copying what is still to be sent.
	Detach()
}

// Padder is a ZeroCopier whose connection can outlive a payload that it cannot read,
// such as a mapping of a file that was truncated.
type Padder interface {
	ZeroCopier

	// PadOnFault applies to the message of the last SendZeroCopy, until its loan ends. If the
	// payload faults, the rest of the message is zeros, and *padded is set.
	PadOnFault(padded *bool)
}
