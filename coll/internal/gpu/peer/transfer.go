package peer

import (
	"cmp"
	"slices"
	"sync"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucs/memtype"
)

// Transfer is a send or a receive.
type Transfer struct {
	Call   *op.Call // Call.Send.Whole is the resolved buffer, in either direction
	Rank   int      // of the other end
	IsRecv bool
	Number int64   // counts all sends to that rank, or all receives from it, that have no tag
	Launch *Launch // set by LaunchTransfers, if it has launched the transfer

	capturing bool
}

func (t *Transfer) queue() int {
	if t.IsRecv {
		return accel.PeerReceives + t.Rank
	}
	return accel.PeerSends + t.Rank
}

// transferLauncher launches one kernel of transfers at a time.
type transferLauncher struct {
	mu sync.Mutex
}

// accepts reports whether a transfer is to run as a kernel. It must at both ends or at neither. A call that
// is captured has no other way to run, so it needs no agreement by TakeTransfers.
func (b *Backend) accepts(t *Transfer) bool {
	res, k := b.resources(), t.Call
	if !k.Stream.Ordered || !isOnGPU(k) {
		return false
	}
	err := k.CheckMemory(memtype.CUDA, memtype.CUDAManaged)
	if err == nil {
		_, t.capturing, err = res.streamOf(k)
	}
	if !t.capturing && !b.TakesTransfers() {
		return false
	}
	if err := cmp.Or(err, res.CheckAccess(k)); err != nil {
		res.monitor.WarnOnce(notLaunchedWarning, err)
		return false
	}
	return true
}

// LaunchTransfers launches those of the transfers that can run as kernels. The backend must be ready.
// The transfers on one stream share a kernel, so they do not wait for one another, except within a queue.
// Each launched transfer must then be confirmed. assignNumbers is called first, under the lock that orders the launches.
func (b *Backend) LaunchTransfers(transfers []*Transfer, assignNumbers func()) {
	res := b.resources()
	res.transfers.mu.Lock()
	defer res.transfers.mu.Unlock()
	assignNumbers()
	var queues [accel.PeerQueues][]*Transfer
	for _, t := range transfers {
		if b.accepts(t) {
			queues[t.queue()] = append(queues[t.queue()], t)
		}
	}
	// This is the same on all ranks. So if the nth send of a Group matches the nth receive of another, both
	// are in the same kernel of their ranks, and neither waits behind the other.
	rounds := accel.MaxPeerTransfers / (2 * int(res.comm.Ranks))
	for {
		taken := takeForOneKernel(&queues, rounds)
		if len(taken) == 0 {
			return
		}
		if err := res.launchTransfers(taken); err != nil {
			res.monitor.WarnOnce(notLaunchedWarning, err)
			return
		}
	}
}

// takeForOneKernel removes transfers of one stream from the heads of the queues, and returns them sorted
// by queue. It takes at most rounds transfers from each queue.
func takeForOneKernel(queues *[accel.PeerQueues][]*Transfer, rounds int) (taken []*Transfer) {
	first := slices.IndexFunc(queues[:], func(queue []*Transfer) bool { return len(queue) > 0 })
	if first < 0 {
		return nil
	}
	stream := queues[first][0].Call.Stream.Handle
	for range rounds {
		for i, queue := range queues {
			if len(queue) > 0 && queue[0].Call.Stream.Handle == stream {
				taken = append(taken, queue[0])
				queues[i] = queue[1:]
			}
		}
	}
	slices.SortStableFunc(taken, func(a, b *Transfer) int { return a.queue() - b.queue() })
	return taken
}

// launchTransfers launches one kernel for the result of takeForOneKernel.
func (res *resources) launchTransfers(transfers []*Transfer) error {
	var (
		batches []accel.PeerBatch
		tickets [accel.PeerQueues]uint32
	)
	for i, t := range transfers {
		queue := t.queue()
		if i == 0 || queue != transfers[i-1].queue() {
			tickets[queue] = res.watchdog.beforeLaunch(queue, t.capturing)
			batches = append(batches, accel.PeerBatch{Queue: queue, Ticket: tickets[queue], Holds: t.Call.Stream.Posted})
		}
		batch := &batches[len(batches)-1]
		signature := hashSignature(t.Call.TransferSignature(), position{t.Number, t.capturing})
		batch.Transfers = append(batch.Transfers, accel.PeerTransfer{PeerSpan: spanOf(t.Call.Send.Whole), Signature: signature})
	}
	stream := transfers[0].Call.Stream.Handle
	for i := range batches {
		if receiver := res.sharing.serverOf(batches[i].Queue); receiver != nil {
			batches[i].Request = res.requestSends(receiver, &batches[i], stream)
		}
	}
	if err := res.kernels.LaunchTransfers(stream, &res.comm, batches); err != nil {
		return err
	}
	for _, t := range transfers {
		t.Launch = res.watchdog.add(t.queue(), tickets[t.queue()])
	}
	return nil
}
