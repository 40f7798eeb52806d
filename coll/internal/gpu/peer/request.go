package peer

import (
	"errors"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
)

// OwnKernelWarning is logged once if a call cannot be left to its server.
const OwnKernelWarning = "a call on a shared GPU launches a kernel in each process, which takes milliseconds"

var (
	errNoDescriptors = errors.New("too many calls are queued or captured")
	errAborted       = errors.New("the rank has aborted")
)

// ownKernelRequest returns the request for calls that cannot be described.
func (res *resources) ownKernelRequest(count int, cause error, u usage) accel.PeerRequestState {
	happensOnce := errors.Is(cause, errMappingLate) && !u.captured
	if !happensOnce && !errors.Is(cause, errAborted) {
		res.monitor.WarnOnce(OwnKernelWarning, cause)
	}
	return accel.OwnKernelRequest(count)
}

// takeDescriptors appends count indexes to room.
func (res *resources) takeDescriptors(room []uint16, count int, use descriptorUse) (_ []uint16, err error) {
	if res.monitor.P2PScope.Ctx.Err() != nil { // a kernel fills its output also when the host cannot
		return nil, errAborted
	}
	if use.captured {
		use.isGraphGone, err = res.WatchGraph(use.stream)
		if err != nil {
			return nil, err
		}
	}
	taken := res.sharing.descriptors.take(room, count, use, res.watchdog)
	if taken == nil {
		return nil, errNoDescriptors
	}
	return taken, nil
}

// requestCollective returns the request for a call, whose description with this rank's addresses is own.
func (res *resources) requestCollective(leader *sharer, own *accel.PeerCall, k *op.Call, u usage) accel.PeerRequestState {
	described := accel.PeerDescriptor{Ticket: u.ticket, TicketIndex: uint16(u.tickets), PeerCall: *own}
	var err error
	for b := range k.Buffers {
		if b.Len() == 0 {
			continue
		}
		var addr uint64
		addr, err = res.addressOn(leader, b, u)
		if err != nil {
			break
		}
		relocate(&described.PeerCall, own, int(res.comm.Ranks), spanOf(b), addr)
	}
	var room [1]uint16
	taken := room[:0]
	if err == nil {
		taken, err = res.takeDescriptors(taken, 1, descriptorUse{usage: u, output: k.Stream.Output(), holds: k.Stream.Posted})
	}
	if err != nil {
		return res.ownKernelRequest(1, err, u)
	}
	res.page.Descriptors[taken[0]] = described
	return accel.DescribedRequest(taken[0], 1)
}

// relocate finds the addresses of own that lie within a buffer. In described, it sets them as if that buffer began at addr.
func relocate(described, own *accel.PeerCall, ranks int, buffer accel.PeerSpan, addr uint64) {
	move := func(to *uint64, from uint64) {
		if offset := from - buffer.Address; offset < buffer.Length {
			*to = addr + offset
		}
	}
	for rank := range ranks {
		move(&described.Pieces[rank].Send.Address, own.Pieces[rank].Send.Address)
		move(&described.Pieces[rank].Recv.Address, own.Pieces[rank].Recv.Address)
	}
	if own.Flags&accel.PeerStoredFactor != 0 {
		move(&described.Factor, own.Factor)
	}
}

// requestSends returns the request for a batch of sends.
func (res *resources) requestSends(receiver *sharer, batch *accel.PeerBatch, stream uintptr) accel.PeerRequestState {
	count := len(batch.Transfers)
	u := usage{stream, batch.Queue, batch.Ticket, batch.Ticket == 0}
	addresses := make([]uint64, count)
	var err error
	for i, t := range batch.Transfers {
		if err == nil && t.Length > 0 {
			addresses[i], err = res.addressOn(receiver, ucm.Pointer(uintptr(t.Address), int(t.Length)), u)
		}
	}
	var taken []uint16
	if err == nil {
		taken, err = res.takeDescriptors(nil, count, descriptorUse{usage: u, holds: batch.Holds})
	}
	if err != nil {
		return res.ownKernelRequest(count, err, u)
	}
	for i, index := range taken {
		d := &res.page.Descriptors[index]
		d.Ticket = batch.Ticket
		d.Next = taken[(i+1)%count]
		d.Signature = batch.Transfers[i].Signature
		d.Pieces[0].Send.Address = addresses[i]
	}
	return accel.DescribedRequest(taken[0], count)
}
