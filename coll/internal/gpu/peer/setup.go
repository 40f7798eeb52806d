package peer

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
)

// SetUp is part of a collective. It makes the backend ready on all ranks, or on none. d is this rank's GPU,
// unless declined says why it has none. If some rank cannot open its GPU, and isLastTry is false, a later SetUp
// tries again: a GPU cannot be opened while any stream of the process is blocked. The steps are:
//
//  1. the ranks name their GPUs, and agree that the backend suits them
//  2. all have loaded the kernels
//  3. each maps the scratch memory of all others
//  4. those that share a GPU map each other's pages
func (b *Backend) SetUp(d *gpu.Device, declined error, isLastTry bool) {
	r := b.runner
	if !b.NeedsSetUp() {
		return
	}
	if b.opened != nil {
		d = b.opened.Device
	}
	declined = cmp.Or(declined, b.pipelined.forbid())
	gpus, declined := b.exchangeGPUs(d, declined)
	if declined == nil && !b.suitsAllRanks(gpus) {
		b.declined.Store(true)
		return
	}
	multiprocessors, declined := b.openOnAllRanks(d, declined)
	if declined == nil {
		isLastTry = true
		declined = b.share(gpus, multiprocessors)
	}
	switch {
	case !r.OK():
	case declined != nil:
		b.declined.Store(isLastTry)
		b.pipelined.allow()
		r.Monitor.WarnOnce("the peer kernels could not be set up", declined)
	default:
		b.opened.reservations.update(func() { b.opened.reservations.ended = r.Monitor.CallNumber - 1 })
		b.ready.Store(b.opened)
	}
}

// uuid identifies a GPU.
type uuid = [16]byte

// exchangeGPUs is a step that returns the GPU of each rank, or else the reason of some rank to decline.
func (b *Backend) exchangeGPUs(d *gpu.Device, declined error) ([]uuid, error) {
	le := binary.LittleEndian
	var own uuid
	if declined == nil {
		own = d.UUID()
	}
	all, declined := b.runner.AllAccept(declined, int(le.Uint64(own[:])), int(le.Uint64(own[8:])))
	gpus := make([]uuid, len(all))
	for rank, words := range all {
		le.PutUint64(gpus[rank][:], uint64(words[1]))
		le.PutUint64(gpus[rank][8:], uint64(words[2]))
	}
	return gpus, declined
}

var errSharesProcessAndGPU = errors.New("two ranks share a process and a GPU")

// suitsAllRanks is a step. The streams of one process and GPU share a few hardware queues, in which the wait of one
// rank can block the work of another forever. So such ranks use the backend only in Mode.
func (b *Backend) suitsAllRanks(gpus []uuid) bool {
	m := b.runner.Monitor
	var declined error
	for _, p := range m.Peers {
		if !b.ownKernels && p.Rank != m.Rank && p.SameProcess && gpus[p.Rank] == gpus[m.Rank] {
			declined = errSharesProcessAndGPU
		}
	}
	_, declined = b.runner.AllAccept(declined)
	return declined == nil
}

// openOnAllRanks is a step. It returns the fewest multiprocessors that any GPU has.
func (b *Backend) openOnAllRanks(d *gpu.Device, declined error) (multiprocessors int, _ error) {
	r := b.runner
	if declined == nil && b.opened == nil {
		ctx, cancel := r.Monitor.CollScope.Merge(r.Ctx)
		defer cancel()
		b.opened, declined = open(ctx, d, r.Monitor)
		r.CheckAborted()
	}
	if declined == nil {
		multiprocessors = b.opened.kernels.Multiprocessors()
	}
	all, declined := r.AllAccept(declined, multiprocessors)
	for _, words := range all {
		multiprocessors = min(multiprocessors, words[1])
	}
	return multiprocessors, declined
}

// share takes the steps that map memory.
func (b *Backend) share(gpus []uuid, multiprocessors int) error {
	r, res := b.runner, b.opened
	mostOnOneGPU := 0
	for rank := range gpus {
		mostOnOneGPU = max(mostOnOneGPU, len(ranksOn(gpus, gpus[rank])))
	}
	res.hasLeaders = !b.ownKernels && mostOnOneGPU > 1
	res.chooseSizes(multiprocessors, mostOnOneGPU, r.Layout.Round)
	declined := res.allocateScratch()
	inaccessible := res.InaccessibleGPUs(r.Monitor.Worker)
	for _, other := range gpus {
		declined = cmp.Or(declined, inaccessible[other])
	}
	var own ucm.Buffer
	if declined == nil {
		own = res.scratch.Buffer()
	}
	res.scratchMapping, declined = b.mapOnAllRanks(own, declined, res.refScratchOf)
	res.comm.Scratch = res.scratchMapping.addresses
	if declined != nil || !res.hasLeaders {
		return declined
	}
	return b.setUpSharing(ranksOn(gpus, gpus[r.Rank()]))
}

func ranksOn(gpus []uuid, which uuid) (ranks []int) {
	for rank := range gpus {
		if gpus[rank] == which {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

const (
	// waitingBlocks leaves most multiprocessors to the other kernels of the process.
	waitingBlocks = 32
	maxSmallPiece = 16 << 10 // longer pieces gain less from flags than the doubled traffic costs
	minPartSize   = 64
	maxPartSize   = 128 << 10
)

// chooseSizes gives the same result on all ranks. The scratch memory takes about six times round bytes.
//
// Kernels that wait for each other must all be running. So the ranks on one GPU divide its multiprocessors.
// A leader's kernel takes all of them only if its blocks wait for nothing.
func (res *resources) chooseSizes(multiprocessors, ranksOnGPU, round int) {
	ranks := res.monitor.Size()
	available := max(multiprocessors/ranksOnGPU, 1)
	blocks := min(available, accel.MaxPeerBlocks)
	if ranksOnGPU == 1 || res.hasLeaders {
		blocks = max(min(waitingBlocks, multiprocessors/2)/ranksOnGPU, 1)
	}
	queues := 2 * ranks // of sends and receives, which one launch may all use
	channels := max(min(blocks/ranks, available/queues, accel.MaxPeerChannels), 1)
	partSize := func(total, parts int) uint32 {
		return uint32(min(max(total/parts, minPartSize), maxPartSize) / minPartSize * minPartSize)
	}

	c := &res.comm
	c.Rank = uint32(res.monitor.Rank)
	c.Ranks = uint32(ranks)
	c.Blocks = uint32(blocks)
	c.WideBlocks = uint32(available)
	c.Channels = uint32(channels)
	c.ChunkSize = partSize(4*round, 2*blocks*ranks)
	c.SlotSize = partSize(2*round, ranks*channels*accel.PeerSlots)
	c.LayOut()
	res.smallLimit = min(blocks*accel.PeerSmallBytes, maxSmallPiece, round)
}

// mapping is one buffer of each rank, at the addresses that this rank's kernels use.
type mapping struct {
	addresses [accel.MaxPeerRanks]uint64
	held      gpu.Op // only its Refs are used
}

func (m *mapping) close() { gpu.CloseRefs(m.held.Refs) }

// mapOnAllRanks takes the steps in which every rank maps the buffer of every other. All buffers have the
// same length. keepAlive is called for the buffer of each other rank of this process, which needs no
// mapping. The error is the reason of some rank to decline. The caller must close the mapping in any case.
//
//	payload = address, one key for each rank
func (b *Backend) mapOnAllRanks(own ucm.Buffer, declined error, keepAlive func(addr uintptr) error) (m mapping, _ error) {
	r := b.runner
	peers := r.Monitor.Peers
	out := wire.Writer(nil).Uint64(uint64(own.Pointer()))
	for i := 0; i < len(peers) && declined == nil; i++ {
		out, declined = m.held.Export(out, own, peers[i])
	}
	all := r.AllGatherBytes(out)
	_, declined = r.AllAccept(declined)
	for i := 0; i < len(all) && declined == nil; i++ {
		declined = b.mapOf(&m, peers[i], all[i], own.Len(), keepAlive)
	}
	_, declined = r.AllAccept(declined)
	return m, declined
}

func (b *Backend) mapOf(m *mapping, peer *fault.Peer, payload []byte, n int, keepAlive func(addr uintptr) error) error {
	in := wire.NewReader(payload)
	addr := uintptr(in.Uint64())
	var key []byte
	for range b.runner.Rank() + 1 {
		key = in.Bytes()
	}
	err := in.Err()
	if err == nil && peer.SameProcess && peer.Rank != b.runner.Rank() {
		err = keepAlive(addr)
	}
	if err != nil {
		return err
	}
	mapped, err := b.opened.Import(&m.held, peer, addr, n, key)
	m.addresses[peer.Rank] = uint64(mapped.Pointer())
	return err
}
