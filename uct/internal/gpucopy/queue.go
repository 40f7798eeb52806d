package gpucopy

import (
	"errors"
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
type queue struct {
	driver accel.Driver
	device int
	stream accel.Stream // nil until it is used

	running []*step // oldest first
	open    *step   // the batch that is gathering
	batch   []accel.Copy

	bursty    bool // the last batch had several users
	seenUsers int  // of the open one
	seenAt    time.Duration

	waiters, asks int
	spent         []*step
}

// step is copies that end together. It is the uct.Pending of each.
type step struct {
	queue *queue
	event accel.Event
	pin   *regcache.Entry[struct{}]
	users int // that have yet to hear of its end
	ended bool
	err   error
}

func (c *copier) queue(key queueKey) *queue {
	q := c.queues[key]
	if q == nil {
		q = &queue{driver: c.driver, device: key.device}
		c.queues[key] = q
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
		q.launch(s, w.copies, false)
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
	if q.batch = append(q.batch, w.copies...); len(q.batch) >= fullBatch {
		q.launchBatch()
	}
	return s
}

func (q *queue) newStep() *step {
	last := len(q.spent) - 1
	if last < 0 {
		return &step{queue: q}
	}
	s := q.spent[last]
	*s, q.spent = step{queue: q}, q.spent[:last]
	return s
}

func (q *queue) launchBatch() {
	q.bursty, q.seenUsers = q.open.users > 1, 0
	q.launch(q.open, q.batch, true)
	q.open, q.batch = nil, q.batch[:0]
}

func (q *queue) launch(s *step, copies []accel.Copy, batchable bool) {
	err := q.use(func(stream accel.Stream) (err error) {
		if err = enqueue(stream, copies, batchable); err == nil {
			s.event, err = stream.Record()
		}
		if err != nil {
			return errors.Join(err, stream.Synchronize()) // the callers take their buffers back
		}
		return nil
	})
	if err != nil {
		s.end(err)
	} else {
		q.running = append(q.running, s)
	}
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
	if s.ended, s.err = true, err; s.pin != nil {
		s.pin.Release()
	}
}

// Done asks the device once for each round of the queue's waiters.
func (s *step) Done() (bool, error) {
	q := s.queue
	if q.asks++; !s.ended && q.asks >= q.waiters {
		q.asks = 0
		q.advance()
	}
	if !s.ended {
		return false, nil
	}
	if q.waiters, s.users = q.waiters-1, s.users-1; s.users == 0 {
		q.spent = append(q.spent, s)
	}
	return true, s.err
}

func (q *queue) advance() {
	for len(q.running) > 0 {
		first := q.running[0]
		done, err := first.event.Done()
		if !done && err == nil {
			return
		}
		first.end(err)
		q.running = q.running[:copy(q.running, q.running[1:])]
	}
	if q.open != nil && (!q.bursty || q.burstIsOver()) {
		q.launchBatch()
	}
}

func (q *queue) burstIsOver() bool {
	now := time.Since(epoch)
	if q.open.users != q.seenUsers {
		q.seenUsers, q.seenAt = q.open.users, now
	}
	return now-q.seenAt >= lull
}

func (q *queue) close() error {
	if q.stream == nil {
		return nil
	}
	return q.stream.Close()
}
