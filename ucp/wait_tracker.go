package ucp

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// minTracked is the length from which a slice costs more to scan than to track.
	minTracked = 64
	// scanTime is about what scanning one request costs before a sleep, including cache
	// misses.
	scanTime = 200 * time.Nanosecond
)

// tracker saves WaitAny from scanning a long slice in every call. One scan points the live
// requests at a tracker, and each request reports to it when it ends. Later calls find the
// tracker through any of those requests.
//
// The caller may change the slice between calls, so a report is only a hint, which is
// checked against the slice. WaitAny scans again before it sleeps or fails.
type tracker struct {
	mu      sync.Mutex // taken after a worker's lock
	workers []*Worker  // does not change after the scan
	reports []report   // oldest first
	last    int        // the index that was returned last
	// reportsLeft is how many more reports may be used before the next scan. That scan finds
	// the requests that the caller has added, so that the tracked ones cannot starve them.
	reportsLeft int
}

// report names a request that has ended, and the index that it had.
type report struct {
	request Request
	index   int
}

// tracked is the part of a request that ties it to a tracker.
type tracked struct {
	tracker      *tracker
	trackedIndex int
}

func (r *request) reportToTracker() {
	if r.tracker != nil {
		r.tracker.add(r)
	}
}

func (t *tracker) add(r *request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reports = append(t.reports, report{r.handle(), r.trackedIndex})
}

// track ties a live request to t. It runs under the lock of the request's worker.
func (t *tracker) track(index int, h Request) {
	r := h.r
	r.trackedIndex = index
	if r.tracker == t {
		return
	}
	r.tracker = t
	// Leave the fast path: completeInline makes no report, and freeInline does not
	// clear r.tracker.
	r.fastPathOK = false
	if r.completedInline {
		r.completedInline = false
		r.status = Status{r.tag, r.length, r.e}
	}
	if h.ended() {
		r.reportToTracker()
	}
}

// findTracked is findEnded for a long slice. It and the functions below run without a worker's
// lock.
func findTracked(ctx context.Context, requests []Request) (index int, pending bool) {
	t := trackerOf(requests)
	if t != nil {
		t.trackChanges(requests)
		t.awaitReport(ctx, time.Duration(len(requests))*scanTime)
		index = t.next(requests)
		if index >= 0 {
			return index, true
		}
	}
	t = newTracker(requests)
	return t.next(requests), len(t.workers) > 0
}

// trackerOf returns the tracker of one of the requests, or nil. It samples at random, since
// the live requests may be anywhere in the slice. While n requests end one by one, that takes
// about n ln n samples in all.
func trackerOf(requests []Request) (t *tracker) {
	const maxUntracked = 8
	untracked := 0
	for tries := len(requests); tries > 0 && t == nil && untracked < maxUntracked; tries -= 4 {
		i := rand.IntN(len(requests))
		eachLive(requests[i:i+1], func(_ int, r Request) bool {
			t = r.r.tracker
			untracked++
			return false
		})
	}
	return t
}

// newTracker returns a tracker for all the live requests.
func newTracker(requests []Request) *tracker {
	t := &tracker{reportsLeft: len(requests)}
	var workers []*Worker
	eachLive(requests, func(i int, r Request) bool {
		if !slices.Contains(workers, r.r.w) {
			workers = append(workers, r.r.w)
		}
		t.track(i, r)
		return true
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.workers = workers
	return t
}

// trackChanges tracks the two places where callers usually put a new request: the index that
// was returned last, and the end of the slice.
func (t *tracker) trackChanges(requests []Request) {
	t.mu.Lock()
	end := len(requests) - 1
	places := [...]int{min(t.last, end), end}
	t.mu.Unlock()
	for _, i := range places {
		eachLive(requests[i:i+1], func(_ int, r Request) bool {
			t.track(i, r)
			return false
		})
	}
}

// awaitReport makes progress on the workers until there is a report, for at most limit. The
// limit is the time of the scan that a report saves, so an untracked request is found at most
// that much later.
func (t *tracker) awaitReport(ctx context.Context, limit time.Duration) {
	workers, reported := t.state()
	if reported {
		return
	}
	for deadline := now() + limit; ctx.Err() == nil; runtime.Gosched() {
		for _, w := range workers {
			w.lock()
			w.stepUnlessPolled()
			w.unlock()
		}
		_, reported = t.state()
		if reported || now() > deadline {
			return
		}
	}
}

func (t *tracker) state() (workers []*Worker, reported bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.workers, len(t.reports) > 0
}

// next returns the index of the oldest reported request that is still live, or -1 if
// there is none or the slice no longer has it.
func (t *tracker) next(requests []Request) int {
	for {
		oldest, ok := t.pop()
		if !ok {
			return -1
		}
		live := false
		eachLive([]Request{oldest.request}, func(int, Request) bool {
			live = true
			return false
		})
		if !live {
			continue
		}
		i := oldest.index
		if i >= len(requests) || requests[i] != oldest.request {
			i = slices.Index(requests, oldest.request)
		}
		t.mu.Lock()
		t.last = max(i, 0)
		t.mu.Unlock()
		return i
	}
}

func (t *tracker) pop() (_ report, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.reports) == 0 || t.reportsLeft == 0 {
		return report{}, false
	}
	oldest := t.reports[0]
	t.reports = t.reports[1:]
	t.reportsLeft--
	return oldest, true
}
