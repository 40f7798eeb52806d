package peer

import (
	"sync"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
)

// watchdog ends the requests of launched calls, and aborts the kernels after a failure. It needs neither the driver
// nor the worker's lock for that, since a free can block both until a kernel has been aborted.
//
// Its goroutine runs while launches are pending. Once a call has been captured it keeps running, because
// the host does not see the launches of graphs. After a failure, it does the following:
//
//	at once                         sets Abort, so the kernels stop waiting and fill their outputs
//	when the StreamHold has ended   sets Resume, so their streams continue
//	after op.ReleaseTimeout         ends the requests whose streams have not reached their kernels
//	after giveUpTimeout             sets Gone for all ranks, in case one's GPU has stopped within a call
type watchdog struct {
	device  *gpu.Device
	monitor *fault.Monitor
	wake    chan struct{}
	aborted chan struct{}  // closes when Abort is set
	stopped chan struct{}  // closed by stop
	running sync.WaitGroup // its goroutine

	mu                  sync.Mutex
	words               *accel.PeerWords                  // after stop, a copy
	sharing             *sharing                          // nil without sharers, and after stop
	queues              [accel.PeerQueues + 1]launchQueue // indexed like words.Tickets
	pending             int                               // the launches in queues
	unconfirmed         int                               // the launches that are not confirmed, including captured ones
	unconfirmedCaptures int
	hasGraphs           bool
	idle                bool // the goroutine waits for wake

	progressed bool      // a launch has ended since progressAt
	progressAt time.Time // since then, the pending launches have made no progress
	checkedAt  time.Time
	waits      waitTracker

	abortedAt         time.Time       // zero until Abort is set
	resume            <-chan struct{} // see fault.StreamHold
	gaveUp            bool
	faulted           bool          // the GPU runs no more kernels
	executorDiagnoses bool          // see abortForExecutor
	diagnosed         chan struct{} // nil until a diagnosis has started; it closes when err is set
	err               error         // of the Comm
}

const (
	busyInterval  = time.Millisecond
	graphInterval = 10 * time.Millisecond // while no launch is pending
	giveUpTimeout = 3 * time.Second
)

func startWatchdog(d *gpu.Device, m *fault.Monitor, words *accel.PeerWords) *watchdog {
	w := &watchdog{device: d, monitor: m, words: words, wake: make(chan struct{}, 1), aborted: make(chan struct{}), stopped: make(chan struct{})}
	w.running.Go(w.run)
	return w
}

func (w *watchdog) setSharing(s *sharing) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sharing = s
}

func (w *watchdog) run() {
	timer := time.NewTimer(busyInterval)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-w.wake:
		case <-w.stopped:
			return
		}
		w.check()
		interval, sleeps := w.nextInterval()
		if !sleeps {
			timer.Reset(interval)
		}
	}
}

// nextInterval returns the time until the next check, unless the goroutine can sleep until the next launch.
func (w *watchdog) nextInterval() (_ time.Duration, sleeps bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.idle = w.pending == 0
	if !w.idle {
		return busyInterval, false
	}
	// A kernel that holds its stream is no longer pending.
	isReleased := w.gaveUp && w.words.Resume.Load() != 0
	return graphInterval, isReleased || !w.hasGraphs && w.abortedAt.IsZero() && w.words.Failure.Load() == 0
}

// check does all that is due.
func (w *watchdog) check() {
	w.mu.Lock()
	w.completeAllLocked()
	now := time.Now()
	if w.progressed {
		w.progressed = false
		w.progressAt = now
	}
	slow := w.trackWaitsLocked(now)
	w.detectFailureLocked(now)
	if !w.abortedAt.IsZero() {
		w.releaseLocked(now)
	}
	w.releaseFromSharersLocked()
	w.sharing.endGroupDelays(w.words, now)
	w.mu.Unlock()
	for _, s := range slow {
		w.monitor.LogSlowCall(s.call, s.waited, s.missing)
	}
}

// releaseLocked takes the steps that follow the abort.
func (w *watchdog) releaseLocked(now time.Time) {
	if w.resume == nil || op.IsClosed(w.resume) {
		w.words.Resume.Store(1)
	}
	elapsed := now.Sub(w.abortedAt)
	if elapsed > giveUpTimeout {
		w.gaveUp = true
		w.words.Gone.Store(1<<accel.MaxPeerRanks - 1)
	}
	if elapsed < op.ReleaseTimeout {
		return
	}
	for l := range w.allLaunches {
		if err := w.errorOfLocked(l); err != nil && l.isAwaited() && !w.hasEndedLocked(l.queue, l.ticket) {
			l.finishEarly(err)
		}
	}
}

// awaitKernels waits for the kernels that are pending now. It runs before Weft frees GPU memory. The driver
// would wait for them too, but meanwhile it would block the launches of the other ranks in this process.
func (w *watchdog) awaitKernels() {
	for queue := range len(w.queues) {
		last := w.lastTicket(queue)
		gpu.Poll(0, func() bool { return w.hasEnded(queue, last) })
	}
}

// awaitRequests waits until all requests have ended. All launches must be confirmed. It accepts a nil receiver.
func (w *watchdog) awaitRequests() {
	if w == nil {
		return
	}
	gpu.Poll(0, func() bool {
		w.check()
		return !w.hasLaunch((*Launch).isAwaited)
	})
	w.awaitDiagnosis()
}

// stop is called when all kernels have ended. After it, the memory of words may be freed. It accepts a nil receiver.
func (w *watchdog) stop() {
	if w == nil {
		return
	}
	close(w.stopped)
	w.running.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	last := new(accel.PeerWords)
	for queue := range w.queues {
		last.Tickets[queue].Ended.Store(w.queues[queue].lastTicket)
		last.Tickets[queue].Succeeded.Store(w.words.Tickets[queue].Succeeded.Load())
	}
	w.words = last
	w.sharing = nil
	w.completeAllLocked()
}
