package nccl

import (
	"math"

	"github.com/weft/weft/ucm"
)

// Register checks a buffer or a window, and returns its handle, or 0 if it is empty.
//
// Peers map an allocation at its first use and keep the mapping, so there is nothing to prepare.
// Register creates no coll.Window, because deregistering a coll.Window is a collective, whereas
// NCCL programs deregister on each rank independently, in any order, and after a failure.
func (c *Comm) Register(addr uintptr, n uint64) (Handle, error) {
	if _, _, err := c.checkReady(false); err != nil || addr == 0 || n == 0 {
		return 0, err
	}
	if _, err := ucm.Pointer(addr, int(min(n, math.MaxInt))).Resolve(); err != nil {
		return 0, badArgument("%d bytes at %#x: %w", n, addr, err)
	}
	h := newHandle()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.registrations[h] = struct{}{}
	return h, nil
}

// Deregister releases a handle from Register. It works in every state of the communicator.
func (c *Comm) Deregister(h Handle) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.registrations[h]; !ok && h != 0 {
		return badUsage("%#x is not registered with this communicator", h)
	}
	delete(c.registrations, h)
	return nil
}
