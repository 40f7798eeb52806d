package perftest

import "github.com/weft/weft/ucm"

// remote is the peer's memory, accessed through the worker or directly over a transport. The
// one-sided tests are written once for both.
type remote interface {
	// puts and gets return operations that copy between the local slots and the peer's slots.
	puts(local *buffers, peer slotLayout) operation
	gets(local *buffers, peer slotLayout) operation
	// atomics advances the peer's first word as c does.
	atomics(c *counter) operation
	// flush returns once the peer can see every operation that has ended.
	flush() error
	// progressFunc returns the function that a side must call while it polls its own memory, so
	// that the peer's operations complete. It returns nil if they complete without the target.
	progressFunc() func()
}

// exposeAndAttach exposes ours to the peer, unless it is empty. It returns the memory that the peer
// exposes, or nil if this side initiates no operations.
func (s *side) exposeAndAttach(ours ucm.Buffer) (remote, error) {
	if s.test.isUCT() {
		return s.exposeAndAttachUCT(ours)
	}
	return s.exposeAndAttachUCP(ours)
}

// attach is exposeAndAttach for a side that exposes nothing.
func (s *side) attach() (remote, error) { return s.exposeAndAttach(ucm.Buffer{}) }

// flushAndSignal flushes the operations on r, and then signals the peer.
func (s *side) flushAndSignal(r remote) error {
	if err := r.flush(); err != nil {
		return err
	}
	return s.signal()
}

// initiates reports whether this side of a one-sided test reaches the other's memory.
func (s *side) initiates() bool { return s.role == client || s.test.shape == pingPong }
