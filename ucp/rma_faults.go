package ucp

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/weft/weft/internal/memfault"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// A region's memory can fault: its file was truncated, or its mapping is read-only. That
// fails one access, and leaves the Remote usable.
//
// A question learns of it from its answer. Puts and Apply have none, so the target counts
// those that faulted, and its answer to a flush carries the count. A notification carries
// the count that Flush had reported when its put was sent. The target drops it unless that is still
// the count, so a notification also tells that no write before it has failed unreported.

var (
	errRegionFault = fmt.Errorf("%w: the region's memory is read-only, not mapped, or beyond the end of its file", ErrAccess)
	errWriteFault  = fmt.Errorf("a put or atomic did not land: %w", errRegionFault)
)

func isFault(err error) bool { return errors.Is(err, syscall.EFAULT) }

// applyTo is op.Apply for memory that can fault.
func applyTo(op uct.Atomic, word []byte) (old uint64, err error) {
	if raceEnabled && !memfault.Writable(ucm.Bytes(word).Pointer()) { // the race detector's atomics cannot panic
		return 0, fmt.Errorf("%w: %w", errRegionFault, syscall.EFAULT)
	}
	if fault := memfault.Catch(func() { old, err = op.Apply(word) }); fault != nil {
		return 0, fmt.Errorf("%w: %w", ErrAccess, fault)
	}
	return old, err
}

// sendZcopy has the transport send a frame from r's memory, and reports whether there was room. An
// answer's frame may be padded, since its verdict follows. For other frames, a fault ends the connection.
func (e *Endpoint) sendZcopy(r *request, h uct.Header, payload ucm.Buffer) bool {
	if !e.messenger.(uct.ZeroCopier).SendZeroCopy(h, payload) {
		return false
	}
	padder, ok := e.messenger.(uct.Padder)
	if ok && r.op == opRMAReply {
		padder.PadOnFault(&r.access.padded)
	}
	return true
}

// A guard has an attachment's number in its low bits, and a count of faults above them.
const (
	conditionNumberBits = 40
	conditionMask       = 1<<63 - 1 // a frame has one bit less than a word for it
)

func notifyConditionOf(number, faults uint64) uint64 {
	return (number | faults<<conditionNumberBits) & conditionMask
}

// vouchesFor reports whether the writes before a notification with this guard have landed.
func (t *target) writesLanded(condition uint64) bool {
	a := t.attachments[condition&(1<<conditionNumberBits-1)]
	return a.status() == statusOK && condition == notifyConditionOf(a.number, a.writeFaults)
}

// takeWriteFault returns an error once for the writes that are known to have faulted.
func (r *Remote) takeWriteFault() error {
	if r.reportedFaults == r.writeFaults {
		return nil
	}
	r.reportedFaults = r.writeFaults
	return errWriteFault
}

// flushed takes the answer to a flush, which followed this many writes.
func (r *Remote) flushed(writes, faults uint64) {
	r.landed, r.writeFaults = max(r.landed, writes), faults
	for len(r.notifications) > 0 {
		h := r.notifications[0]
		if h.waitsToStart() && h.r.writesBeforeNotify > writes {
			return
		}
		r.notifications = r.notifications[1:]
		switch {
		case !h.waitsToStart():
		case h.r.notifyCondition == notifyConditionOf(r.number, faults):
			h.r.notifyCondition = 0
		default:
			h.r.finish(errWriteFault)
		}
	}
}

func (r Request) waitsToStart() bool { return r.live() && r.r.phase == phaseQueued }

// keepNotification remembers one that has a guard, and waits for credit or room.
func (r *Remote) keepNotification(h Request) {
	for len(r.notifications) > 0 && !r.notifications[0].waitsToStart() {
		r.notifications = r.notifications[1:]
	}
	r.notifications = append(r.notifications, h)
}

// endNotifications fails those that still have a guard. They would arrive after the
// attachment is gone, when the target cannot vouch for their puts.
func (r *Remote) endNotifications(cause error) {
	for _, h := range r.notifications {
		if h.waitsToStart() {
			h.r.finish(cause)
		}
	}
	r.notifications = nil
}
