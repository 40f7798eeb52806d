package commlog

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Event is a collective that has ended.
type Event struct {
	Comm          string
	Rank          int
	Number        int64
	Op, Algorithm string // each from a fixed set
	Bytes         int    // in a block
	Start         time.Time
	Duration      time.Duration
	Err           error
}

// The clock is read only while there is a watcher, because reading it would slow the smallest calls.
var (
	watchers   atomic.Pointer[[]*func(Event)] // nil if there is none; copied on write
	watchersMu sync.Mutex
	epoch      = time.Now()
)

// Watch calls notify for each collective that begins from now on, when the collective ends, on the
// goroutine that detects the end. One more call may come after stop has returned.
func Watch(notify func(Event)) (stop func()) {
	change := func(edit func([]*func(Event)) []*func(Event)) {
		watchersMu.Lock()
		defer watchersMu.Unlock()
		var list []*func(Event)
		if old := watchers.Load(); old != nil {
			list = slices.Clone(*old)
		}
		list = edit(list)
		if len(list) > 0 {
			watchers.Store(&list)
		} else {
			watchers.Store(nil)
		}
	}
	change(func(list []*func(Event)) []*func(Event) { return append(list, &notify) })
	return func() {
		change(func(list []*func(Event)) []*func(Event) {
			return slices.DeleteFunc(list, func(other *func(Event)) bool { return other == &notify })
		})
	}
}

type timing struct {
	started atomic.Int64 // since epoch; 0 unless a watched call is running on the host

	mu     sync.Mutex
	queued []*Queued // oldest first
}

// Begin notes that a collective begins.
func (l *Log) Begin() {
	if watchers.Load() != nil {
		l.started.Store(int64(time.Since(epoch)))
	}
}

// End notes that the collective has ended.
func (l *Log) End(number int64, op, algorithm string, bytes int, err error) {
	started := time.Duration(l.started.Load())
	if started == 0 {
		return
	}
	l.started.Store(0)
	report(Event{l.name, l.rank, number, op, algorithm, bytes, epoch.Add(started), time.Since(epoch) - started, err})
}

func report(event Event) {
	if list := watchers.Load(); list != nil {
		for _, notify := range *list {
			(*notify)(event)
		}
	}
}

// Queued is a collective that runs on a GPU, while later ones may begin.
type Queued struct {
	log   *Log
	event Event
}

// Queue is called instead of End for a collective that the host has queued on a GPU. It returns
// nil if there was no watcher when the collective began.
func (l *Log) Queue(number int64, op, algorithm string, bytes int) *Queued {
	started := time.Duration(l.started.Load())
	if started == 0 {
		return nil
	}
	q := &Queued{l, Event{Comm: l.name, Rank: l.rank, Number: number, Op: op, Algorithm: algorithm, Bytes: bytes, Start: epoch.Add(started)}}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued = append(l.queued, q)
	l.started.Store(0)
	return q
}

// End notes that the collective has ended. Call it once. It accepts nil.
func (q *Queued) End(err error) {
	if q == nil {
		return
	}
	l := q.log
	l.mu.Lock()
	i := slices.Index(l.queued, q)
	l.queued = slices.Delete(l.queued, i, i+1)
	l.mu.Unlock()
	event := q.event
	event.Duration = time.Since(event.Start)
	event.Err = err
	report(event)
}

// Running returns the age of the oldest collective that has not ended. It returns 0 if there is
// none, or if there was no watcher when that collective began.
func (l *Log) Running() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queued) > 0 {
		return time.Since(l.queued[0].event.Start)
	}
	if started := time.Duration(l.started.Load()); started != 0 {
		return time.Since(epoch) - started
	}
	return 0
}
