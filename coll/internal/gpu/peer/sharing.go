package peer

import (
	"context"
	"errors"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/internal/accel"
)

// A GPU takes milliseconds to switch between two processes whose kernels wait for each other. So a rank leaves its calls
// to a server on its GPU: its collectives to the leader, which is the lowest rank there, and its sends to their receiver.
// Its own stream only stores and waits for a word, which needs no switch. accel.PeerRequest shows that exchange.
//
//	file             job
//	mappings.go      gets the addresses that the server has for this rank's buffers
//	request.go       describes a call to its server
//	descriptors.go   keeps each description until its launch has ended, or its graph is gone
//	end_requests.go  fills the outputs and releases the streams after a failure
//
// If a buffer cannot be mapped, or not in time, the rank launches its own kernel. That is slow, but needs nothing from the
// server's host.

// sharing is the state of a rank whose GPU has other ranks of the Comm. Its methods accept a nil receiver.
type sharing struct {
	rank        int
	sharers     []*sharer // the other ranks on the GPU, in ascending order
	descriptors descriptors

	ctx     context.Context // ends when stop is called
	cancel  context.CancelFunc
	running sync.WaitGroup // the goroutines, which end with ctx
}

// sharer is another rank on this GPU.
type sharer struct {
	*fault.Peer
	page         *accel.PeerPage // a mapping that lasts until close
	mappings     mappings
	delayingWait delayingWait // watchdog.mu guards it
}

// setUpSharing is a step. It takes the ranks that are on this rank's GPU, and returns the reason of some rank to decline.
func (b *Backend) setUpSharing(ranksOnGPU []int) error {
	r, res := b.runner, b.opened
	pages := r.MapOnHost(res.pageMemory.Buffer(), nil, "collectives on a shared GPU")
	if pages == nil {
		return errors.New("the ranks cannot share their pages of host memory")
	}
	var declined error
	if len(ranksOnGPU) > 1 {
		declined = res.startSharing(ranksOnGPU, pages.Memory)
	}
	_, declined = r.AllAccept(errors.Join(declined, pages.Close()))
	return declined
}

// startSharing takes the memory of all ranks' pages, which it maps again.
func (res *resources) startSharing(ranksOnGPU []int, pages [][]byte) error {
	s := &sharing{rank: res.monitor.Rank}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	res.sharing = s
	for _, rank := range ranksOnGPU {
		if rank == s.rank {
			continue
		}
		memory, err := gpu.MapAgain(pages[rank])
		if err != nil {
			return err
		}
		other := &sharer{Peer: res.monitor.Peers[rank], page: (*accel.PeerPage)(memory)}
		s.sharers = append(s.sharers, other)
		addr, err := res.MapHost(uintptr(memory), pageBytes)
		if err != nil {
			return err
		}
		res.comm.Sharers |= 1 << rank
		res.comm.SharerWords[rank] = uint64(addr)
		s.running.Go(func() { res.serveMappings(other) })
	}
	s.running.Go(res.endRequestsAfterAbort)
	res.watchdog.setSharing(s)
	return nil
}

func (s *sharing) all() []*sharer {
	if s == nil {
		return nil
	}
	return s.sharers
}

// find returns nil if that rank is no sharer.
func (s *sharing) find(rank int) *sharer {
	for _, other := range s.all() {
		if other.Rank == rank {
			return other
		}
	}
	return nil
}

// leader returns nil if this rank launches its own collectives.
func (s *sharing) leader() *sharer {
	if s == nil || s.rank < s.sharers[0].Rank {
		return nil
	}
	return s.sharers[0]
}

// serverOf returns the rank that serves a queue of this rank, or nil.
func (s *sharing) serverOf(queue int) *sharer {
	switch {
	case queue == accel.PeerCollectives:
		return s.leader()
	case queue < accel.PeerReceives:
		return s.find(queue - accel.PeerSends)
	}
	return nil
}

// stop is called when no stream waits for a request any more.
func (s *sharing) stop() {
	if s != nil {
		s.cancel()
		s.running.Wait()
	}
}

// close follows stop. The pages must be unpinned.
func (s *sharing) close() (err error) {
	for _, other := range s.all() {
		other.mappings.close()
		err = errors.Join(err, unix.MunmapPtr(unsafe.Pointer(other.page), uintptr(pageBytes)))
	}
	return err
}
