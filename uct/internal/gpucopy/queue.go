package gpucopy

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/internal/regcache"
)

const (
	// fullBatch is the number of copies that are worth a launch even behind another.
	fullBatch = 64
	// lull ends a burst of copies. It is a little more than a sender takes for one.
	lull = 700 * time.Nanosecond
)

var epoch = time.Now()

type queueKey struct {
	device int
	engine engine
}

// queue runs one engine's copies on one device. Small ones gather in a batch while the
// device is busy or a burst lasts, or else until somebody asks for their end.
//
// Queuing a copy can block in the driver, so launch.go does that without the worker's lock.
type queue struct {
	driver accel.Driver
	device int
	stream accel.Stream // nil until it is used

	due     []*step // complete, and waiting for a launch
	overdue int     // the rounds of asks for which they have waited
	// While launching is set, the launch owns stream, and its steps' event and launchErr.
	// Its store of false publishes them.
	launching atomic.Bool
	launched  []*step // those of the latest launch
	launch    func()  // launchSteps

	running []*step // given to a launch, oldest first
	open    *step   // the batch that is gathering

	bursty    bool // the last batch had several users
	seenUsers int  // of the open one
	seenAt    time.Duration

	waiters, asks int
	spent         []*step
}

// step is copies that end together. It is the uct.Pending of each.
type step struct {
	queue     *queue
	copies    []accel.Copy
	batchable bool
	event     accel.Event // nil if launchErr says why
	launchErr error

	pin   *regcache.Entry[struct{}]
	users int // that have yet to hear of its end
	ended bool
	err   error
}

func (c *copier) queue(key queueKey) *queue {
	q := c.queues[key]
	if q == nil {
		q = &queue{driver: c.driver, device: key.device}
		q.launch = q.launchSteps
		c.queues[key] = q
		c.all = append(c.all, q)
	}
	return q
}

func (q *queue) use(queueWork func(accel.Stream) error) (err error) {
	if q.stream == nil {
		if q.stream, err = q.driver.NewStream(q.device); err != nil {
			return err
		}
	}
	return queueWork(q.stream)
}

// run returns when the work has been done.
func (c *copier) run(w work) error {
	if pin := c.pins.use(w.device, w.host); pin != nil {
		defer pin.Release()
	}
	return c.queue(w.queueKey).use(func(stream accel.Stream) error {
		return errors.Join(enqueue(stream, w.copies, w.batchable), stream.Synchronize())
	})
}

func (c *copier) start(w work) uct.Pending {
	q := c.queue(w.queueKey)
	q.waiters++
	if !w.batchable {
		s := q.newStep()
		s.users, s.pin = 1, c.pins.use(w.device, w.host)
		s.copies = append(s.copies, w.copies...)
		q.due = append(q.due, s)
		return s
	}
	if q.open == nil {
		q.open = q.newStep()
	}
	s := q.open
	s.users++
	if w.follows == nil || w.follows == q {
		c.gathering = q
	}
	s.copies, s.batchable = append(s.copies, w.copies...), true
	if len(s.copies) >= fullBatch {
		q.closeBatch()
	}
	return s
}

func (q *queue) newStep() *step {
	last := len(q.spent) - 1
	if last < 0 {
		return &step{queue: q}
	}
	s := q.spent[last]
	*s, q.spent = step{queue: q, copies: s.copies[:0]}, q.spent[:last]
	return s
}

func (q *queue) closeBatch() {
	q.bursty, q.seenUsers = q.open.users > 1, 0
	q.due, q.open = append(q.due, q.open), nil
}

func enqueue(stream accel.Stream, copies []accel.Copy, batchable bool) error {
	if batcher, ok := stream.(accel.Batcher); ok && batchable {
		return batcher.CopyBatch(copies)
	}
	for _, c := range copies {
		if err := stream.Copy(c.Dst, c.Src, c.Len); err != nil {
			return err
		}
	}
	return nil
}

func (s *step) end(err error) {
	s.ended, s.err = true, err
	if s.pin != nil {
		s.pin.Release()
	}
}

// Done asks the device once for each round of the queue's waiters.
func (s *step) Done() (bool, error) {
	q := s.queue
	q.asks++
	if !s.ended && q.asks >= q.waiters {
		q.asks = 0
		q.advance()
	}
	if !s.ended {
		return false, nil
	}
	q.waiters, s.users = q.waiters-1, s.users-1
	if s.users == 0 {
		q.spent = append(q.spent, s)
	}
	return true, s.err
}

func (q *queue) advance() {
	if q.launching.Load() {
		return
	}
	for len(q.running) > 0 && q.running[0].poll() {
		q.running = q.running[:copy(q.running, q.running[1:])]
	}
	switch {
	case len(q.due) > 0:
		q.launchIfOverdue()
	case len(q.running) == 0 && q.open != nil && (!q.bursty || q.burstIsOver()):
		q.closeBatch()
	}
}

// poll reports whether a step that was launched has ended.
func (s *step) poll() bool {
	if s.event == nil {
		s.end(s.launchErr)
		return true
	}
	done, err := s.event.Done()
	if done || err != nil {
		s.end(err)
	}
	return s.ended
}

func (q *queue) burstIsOver() bool {
	now := time.Since(epoch)
	if q.open.users != q.seenUsers {
		q.seenUsers, q.seenAt = q.open.users, now
	}
	return now-q.seenAt >= lull
}

func (q *queue) close() error {
	for q.launching.Load() { // only if a caller has not waited for its copy
		runtime.Gosched()
	}
	if q.stream == nil {
		return nil
	}
	return q.stream.Close()
}
