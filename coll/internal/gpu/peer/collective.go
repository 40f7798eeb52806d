package peer

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"sync"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucs/memtype"
)

// collectiveLauncher launches one collective at a time.
type collectiveLauncher struct {
	mu     sync.Mutex // guards the fields down to windows
	kernel accel.PeerCollective
	// lastNumber is that of the latest call that was launched or captured ahead of the executor. lastUnlaunched
	// is that of the latest call before it that was not.
	lastNumber, lastUnlaunched int64
	lastSerial                 uint32    // of the latest reservation
	windows                    []*window // only the executor changes it, so that reads it without the lock
	// retired have ended, but a queued kernel may still use their mappings. They belong to the executor.
	retired []*window
}

// Accepts reports whether a checked collective has buffers for a kernel. If it does on any rank, all run it as one.
func (b *Backend) Accepts(k *op.Call) bool {
	if !b.Ready() || k.Body != nil || !isOnGPU(k) {
		return false
	}
	err := cmp.Or(gpu.CheckFactor(k), k.CheckMemory(memtype.CUDA, memtype.CUDAManaged))
	if k.Reduction.Bitwise() {
		err = fmt.Errorf("no kernel has the reduction %s", k.Reduction)
	}
	if err != nil {
		b.runner.Monitor.WarnOnce(notLaunchedWarning, err)
	}
	return err == nil
}

// isOnGPU reports whether a call has a buffer in CUDA memory, or else has no data and a stream.
func isOnGPU(k *op.Call) bool {
	for b := range k.Buffers {
		if b.Type() == memtype.CUDA || b.Type() == memtype.CUDAManaged {
			return true
		}
	}
	return k.Stream.Ordered && k.FirstBuffer().Len() == 0
}

// LaunchCollective launches a collective that Accepts has accepted, and reports whether it could. nextNumber
// returns the number that the next collective of the Comm will get. After the launch, and before any
// other, it calls enqueue, which must add the call to the Comm's queue to be confirmed.
func (b *Backend) LaunchCollective(ctx context.Context, k *op.Call, nextNumber func() int64, enqueue func(*Launch)) bool {
	res := b.resources()
	c := &res.collectives
	c.mu.Lock()
	defer c.mu.Unlock()
	number, ok := res.followUnlaunched(ctx, nextNumber)
	if !ok {
		return false
	}
	stream, capturing, err := res.streamOf(k)
	if err == nil {
		err = res.describeCollective(&c.kernel, k, position{number, capturing})
	}
	var l *Launch
	if err == nil {
		l, err = res.launchDescribed(&c.kernel, k, stream, accel.PeerCollectives, capturing)
	}
	if err != nil {
		res.monitor.WarnOnce(notLaunchedWarning, err)
		return false
	}
	c.lastNumber = number
	enqueue(l)
	return true
}

// followUnlaunched makes the next kernel wait for the calls that the executor has yet to run without having
// launched them. It returns the number of the next call, and false if a later one has been launched already, or ctx
// has ended. It may release collectiveLauncher.mu meanwhile.
func (res *resources) followUnlaunched(ctx context.Context, nextNumber func() int64) (number int64, ok bool) {
	c := &res.collectives
	for {
		number = nextNumber()
		if number <= c.lastNumber {
			return number, false
		}
		if number-1 > c.lastNumber {
			c.lastUnlaunched = number - 1
		}
		upTo := c.lastUnlaunched
		err := res.reserve(upTo)
		if err == nil {
			return number, true
		}
		res.monitor.WarnOnce("a collective on GPU buffers is posted only when the calls before it have ended", err)
		c.mu.Unlock()
		gpu.Poll(res.monitor.Spin, func() bool { return res.reservations.covers(upTo) || ctx.Err() != nil })
		c.mu.Lock()
		if ctx.Err() != nil {
			return number, false
		}
	}
}

// describeCollective sets c. The caller holds collectiveLauncher.mu, or owns the executor.
func (res *resources) describeCollective(c *accel.PeerCollective, k *op.Call, at position) error {
	*c = accel.PeerCollective{}
	send, recv := res.collectives.findInWindows(k)
	var err error
	if isChecked := send.isMapped() && recv.isMapped() && !k.Factor.Stored; !isChecked { // by MapWindow
		err = res.CheckAccess(k)
	}
	if err := cmp.Or(err, describeReduction(c, k)); err != nil {
		return err
	}
	c.Signature = hashSignature(k.Signature, at, send, recv)
	p := planner{c, k, &res.comm, send, recv, res.hasLeaders}
	p.describeData(res.smallLimit)
	if k.Stream.Posted {
		c.Flags |= accel.PeerHolds
	}
	return nil
}

// launchDescribed needs collectiveLauncher.mu held, unless c is Unordered. tickets is the index in accel.PeerWords.Tickets.
func (res *resources) launchDescribed(c *accel.PeerCollective, k *op.Call, stream uintptr, tickets int, capturing bool) (*Launch, error) {
	c.Late = tickets == accel.PeerLate
	c.Ticket = res.watchdog.beforeLaunch(tickets, capturing)
	if leader := res.sharing.leader(); leader != nil {
		c.Request = res.requestCollective(leader, &c.PeerCall, k, usage{stream, tickets, c.Ticket, capturing})
	}
	if err := res.kernels.LaunchCollective(stream, &res.comm, c); err != nil {
		return nil, err
	}
	return res.watchdog.add(tickets, c.Ticket), nil
}

// LastProtocol returns the protocol of the latest collective. The backend must be ready.
func (b *Backend) LastProtocol() accel.PeerProtocol {
	c := &b.resources().collectives
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kernel.Protocol
}

func describeReduction(c *accel.PeerCollective, k *op.Call) error {
	if !k.Traits().Reduces {
		return nil
	}
	job := k.Job()
	c.Reduces = true
	c.Type = job.Type
	c.Op = job.Op
	c.Divisor = job.Divisor
	switch {
	case k.Factor.Stored:
		c.Flags |= accel.PeerScaled | accel.PeerStoredFactor
		c.Factor = uint64(k.FactorBuffer.Pointer())
	case k.Has(op.Premultiplied):
		c.Flags |= accel.PeerScaled
		factor, err := k.Factor.Scalar(k.DType)
		c.Factor = uint64(factor)
		return err
	}
	return nil
}

// position is the place of a call in its queue. Kernels compare it, so that the kernel of one call never
// meets that of another. A graph may be launched at any time, so all captured calls have the same position.
type position struct {
	number   int64
	captured bool
}

// hashSignature returns the number that kernels compare.
func hashSignature(s op.Signature, at position, offsets ...windowOffset) uint64 {
	var (
		header op.Header
		room   [5 * 8]byte
	)
	s.Flags &^= op.Windowed | op.OnPeerKernel // a call gets these at a different time on each rank
	header.Encode(&s)
	if at.captured {
		at.number = -1
	}
	encoded := wire.Writer(room[:0]).Uint64(uint64(at.number))
	for _, o := range offsets {
		if o.window != nil {
			encoded = encoded.Uint64(uint64(o.window.number)).Uint64(o.offset)
		} else {
			encoded = encoded.Uint64(0).Uint64(0)
		}
	}
	hash := fnv.New64a()
	hash.Write(header[:])
	hash.Write(encoded)
	return hash.Sum64()
}
