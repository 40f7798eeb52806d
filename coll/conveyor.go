package coll

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// conveyor stages the collectives that are posted on CUDA streams. All their copies are
// queued on the caller's stream at once, between words of pinned memory, so the host needs
// nothing more of the driver, and a free or a lazy load cannot stall it. In round r:
//
//	stream: copy in round r+1, raise filled, wait for performed, copy out round r
//	host:   wait for filled, make a collective of the stage, raise performed
//
// Rounds count on from call to call, and take the two stages in turn.
type conveyor struct {
	*device
	memory                    *ucm.Allocation
	stages                    [2]stage
	filled, performed, passed flag

	// Comm.mu guards these two.
	issued uint32
	latest chan struct{} // the last ride's queued

	// These belong to the ride that is being queued.
	stream uintptr
	end    flag // of the last that was

	stuck bool // a failed call has waited in vain for its stream; it belongs to the runner
}

func (c *Comm) openConveyor(k *call) (*conveyor, error) {
	d, err := findDevice(k)
	if err == nil {
		err = d.open()
	}
	if err != nil {
		return nil, err
	}
	const wordsSize = 4096
	v, size := &conveyor{device: d, latest: closedChannel}, c.plan.Round
	if v.memory, err = ucm.Alloc(memtype.Host, wordsSize+4*size); err != nil {
		return nil, errors.Join(err, d.close(func() error { return nil }))
	}
	all := v.memory.Buffer()
	mapped, err := d.MapHost(all.Pointer(), all.Len())
	if err == nil {
		err = d.WaitValue(d.Stream(), mapped, 0) // not every driver can
	}
	if err != nil {
		return nil, errors.Join(err, v.close(nil))
	}
	for i, f := range []*flag{&v.filled, &v.performed, &v.passed} {
		f.word, f.device = shmem.Word32(all.Bytes()[i*cacheLine:]), mapped+uintptr(i*cacheLine)
	}
	for i := range v.stages {
		v.stages[i] = stage{all.Sub(wordsSize+2*i*size, size), all.Sub(wordsSize+(2*i+1)*size, size)}
	}
	return v, nil
}

// close accepts nil. Frozen peers may still write to the stages.
func (v *conveyor) close(busy busyBuffers) error {
	if v == nil {
		return nil
	}
	return v.device.close(func() error {
		for _, b := range busy {
			<-b.Released
		}
		return v.memory.Free()
	})
}

// ride is one call's rounds on the conveyor.
type ride struct {
	*conveyor
	cut
	factor           ucm.Buffer // empty unless the call has one on a GPU
	stream           uintptr
	first            uint32 // the rounds before its own
	rounds           int    // in which this rank has pieces, or else 1
	previous, queued chan struct{}

	broken atomic.Pointer[error] // not all was queued
	mu     sync.Mutex
	onGPU  bool // all was
	over   bool
}

// newRide returns nil if the call has to hold its stream instead. Ranks of one process
// have to: one's wait could keep another's copy from a hardware queue for good.
func (c *Comm) newRide(k *call) *ride {
	checked := *k
	if checked.check(c.rank, c.Size()) != nil || slices.ContainsFunc(c.members, func(m *member) bool { return m.rank != c.rank && m.isSibling() }) {
		return nil
	}
	if checked.oddBuffer(memtype.CUDA, memtype.CUDAManaged) != nil {
		return nil
	}
	v, err := c.conveyor.get(c.life.ctx, func() (*conveyor, error) { return c.openConveyor(&checked) })
	if err == nil {
		err = v.checkStream(&checked)
	}
	for b := range checked.buffers {
		if err == nil && b.Len() > 0 {
			_, err = v.locate(b)
		}
	}
	if err != nil {
		if checked.touchesGPU() {
			c.warnOnce("a staged collective holds its stream until the host has copied its buffers", err)
		}
		return nil
	}
	k.send, k.recv, k.factorBuffer = checked.send, checked.recv, checked.factorBuffer // with their types, for which the host would have to ask the driver
	// The runner resolves k's lists again, while the ride is being queued.
	checked.send.list, checked.recv.list = slices.Clone(checked.send.list), slices.Clone(checked.recv.list)
	d := &ride{conveyor: v, cut: c.newCut(&checked), factor: checked.deviceFactor(), stream: k.stream, queued: make(chan struct{})}
	d.rounds = d.ownRounds()
	return d
}

// board gives the ride its place. The caller holds Comm.mu.
func (d *ride) board() {
	d.first, d.previous = d.issued, d.latest
	d.issued, d.latest = d.first+uint32(d.rounds), d.queued
}

// after returns f as it is after so many of the ride's rounds.
func (d *ride) after(rounds int, f flag) flag {
	f.value = d.first + uint32(rounds)
	return f
}

func (d *ride) stage(round int) stage { return d.stages[(d.first+uint32(round))%2] }

// stagedFactor lies after the three words, and is filled with the ride's first round.
func (d *ride) stagedFactor() ucm.Buffer { return d.memory.Buffer().Sub(3*cacheLine, d.factor.Len()) }

// queue runs beside the host's part, since a stream's queue may fill up.
func (d *ride) queue() {
	<-d.previous
	defer close(d.queued)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.over {
		return
	}
	var err error
	order := func(queue func(stream, word uintptr, value uint32) error, f flag) {
		if err == nil {
			err = queue(d.stream, f.device, f.value)
		}
	}
	move := func(dst, src ucm.Buffer) {
		if err == nil {
			err = d.Copy(d.stream, dst.Pointer(), src.Pointer(), src.Len())
		}
	}
	if v := d.conveyor; (d.stream != v.stream || d.stream == accel.PerThreadStream) && !v.end.isUp() {
		order(d.WaitValue, v.end)
	}
	if d.factor.Len() > 0 {
		move(d.stagedFactor(), d.factor)
	}
	for round := range d.rounds + 1 {
		if round < d.rounds {
			d.copyIn(round, d.stage(round), move)
			order(d.WriteValue, d.after(round+1, d.filled))
		}
		if round > 0 {
			order(d.WaitValue, d.after(round, d.performed))
			d.copyOut(round-1, d.stage(round-1), move)
		}
	}
	order(d.WriteValue, d.after(d.rounds, d.passed))
	if err != nil {
		d.broken.Store(&err)
		return
	}
	d.onGPU, d.conveyor.stream, d.end = true, d.stream, d.after(d.rounds, d.passed)
}

// awaitRide waits for the ride's stream to raise f.
func (r *runner) awaitRide(d *ride, f flag) {
	start := time.Now()
	poll(r.c.origin.spin, func() bool {
		if f.isUp() {
			return true
		}
		if err := d.broken.Load(); err != nil {
			r.fail(*err)
		}
		r.fail(d.faulted(start))
		r.checkLife()
		return !r.ok()
	})
}

// finish returns the call's result. After a failure it lets the stream go, whose copies
// cannot be taken back, and so waits for them.
func (d *ride) finish(result error) error {
	if result == nil {
		return nil
	}
	d.after(d.rounds, d.performed).force()
	d.mu.Lock()
	d.over = true
	onGPU, end := d.onGPU, d.after(d.rounds, d.passed)
	d.mu.Unlock()
	if !onGPU || end.isUp() {
		return result
	}
	start, patience := time.Now(), busyAfter
	if d.stuck {
		patience = 0
	}
	var busy busyBuffers
	busy.note(d.awaitRelease(patience, func() {
		poll(0, func() bool { return end.isUp() || isClosed(d.drained) || d.faulted(start) != nil })
	}))
	d.stuck = d.stuck || busy != nil
	return busy.addTo(result)
}
