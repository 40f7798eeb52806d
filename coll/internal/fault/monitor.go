package fault

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/vote"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucp"
)

// Monitor is one rank's view of a Comm: its connections, and whether the Comm has failed or closed.
type Monitor struct {
	Rank   int
	Peers  []*Peer // by rank, including this one
	Worker *ucp.Worker
	Log    *slog.Logger  // the worker's logger
	Spin   time.Duration // how long the worker polls before it sleeps
	Timing vote.Timing
	Hash   uint64 // is equal on all ranks, and differs among Comms
	// ParentRanks is nil unless Split or Shrink made the Comm. It is set before the first call.
	ParentRanks Numbering

	// Aborted is set once no collective can succeed. Setting it cancels CollScope.
	Aborted   atomic.Bool
	CollScope CancelScope
	// P2PScope is cancelled once a call has failed on any rank. That stops sends and receives.
	P2PScope CancelScope
	// CloseScope is cancelled by Close and Abort.
	CloseScope CancelScope

	// Users counts what Close must wait for besides collectives: sends, receives, Shrink and the
	// GPU watchdog. No call is added after the Comm is closed.
	Users sync.WaitGroup
	// helpers counts the goroutines that end when the worker closes.
	helpers sync.WaitGroup

	ShrinkVote ShrinkVote
	StreamHold StreamHold
	SlowCall   time.Duration // see WatchSlowCalls

	// sendMu keeps control messages in order while they are posted.
	sendMu       sync.Mutex
	lostPeers    chan *Peer // to the goroutine that runs receiveControl
	describeCall func(number int64) string
	warnings     sync.Map // the texts that WarnOnce has logged

	// Mu guards the fields below. It also guards the Comm's call queue, so that a call takes
	// only one lock when it begins, and one when it ends.
	Mu sync.Mutex
	// CallNumber is that of the latest collective to have begun. Join makes call 0. The running
	// call may read it without Mu.
	CallNumber  int64
	CallRunning bool

	awaited    ucp.Request       // the transfer that the running call waits for, or last waited for
	wakeCall   func()            // wakes the running call if it sleeps on shared memory; may be nil
	report     *Report           // about the earliest call that is known to fail
	callFailed bool              // a report says that a call has failed on some rank
	surveys    map[int64]*survey // those that are running, by call
	outbox     []outgoingMsg     // control messages that are not posted yet
	sent       int               // the number of control messages that were ever queued
	closed     bool
	suspended  bool
	err        error         // of the first call that failed on this rank
	changed    chan struct{} // closed and replaced by NotifyChangedLocked
}

// NewMonitor starts to receive control messages on the worker. describeCall returns the text of a
// recent collective for a survey or a log line, and is called with Mu held.
func NewMonitor(worker *ucp.Worker, rank int, peers []*Peer, describeCall func(number int64) string) *Monitor {
	m := &Monitor{
		Rank: rank, Peers: peers, Worker: worker, Log: ucphook.Logger(worker), Spin: ucphook.Spin(worker),
		CollScope: NewCancelScope(), P2PScope: NewCancelScope(), CloseScope: NewCancelScope(),
		lostPeers: make(chan *Peer, len(peers)), describeCall: describeCall,
		Timing: vote.TimingFor(len(peers)), surveys: map[int64]*survey{}, CallNumber: -1, changed: make(chan struct{}),
	}
	m.ShrinkVote.init(m)
	m.helpers.Go(m.receiveControl)
	return m
}

func (m *Monitor) Size() int { return len(m.Peers) }

// CallName names a collective in an error.
func (m *Monitor) CallName(operation string, number int64) string {
	return fmt.Sprintf("%s, call %d on rank %d", operation, number, m.Rank)
}

// WarnOnce logs that a slow path is taken, unless the same text was logged before.
func (m *Monitor) WarnOnce(text string, cause error) {
	if _, repeated := m.warnings.LoadOrStore(text, nil); !repeated {
		m.Log.Warn("weft: "+text, "rank", m.Rank, "cause", cause)
	}
}

// BeginCallLocked gives the next collective its number. If a report says that the call will
// fail, it interrupts the call at once.
func (m *Monitor) BeginCallLocked() {
	m.CallNumber++
	m.CallRunning = true
	if m.reportAppliesLocked(m.CallNumber) {
		m.interruptLocked()
	}
}

// Await waits for a transfer of the running collective. A failure of the Comm cancels the transfer.
func (m *Monitor) Await(ctx context.Context, request ucp.Request) (ucp.Status, error) {
	m.Mu.Lock()
	m.awaited = request
	m.Mu.Unlock()
	if m.Aborted.Load() {
		request.Cancel()
	}
	return request.Wait(ctx)
}

// SetWaker registers the function that wakes a call which sleeps on shared memory. It is called
// with Mu held, so after SetWaker(nil) the memory may be unmapped.
func (m *Monitor) SetWaker(wake func()) {
	m.Mu.Lock()
	defer m.Mu.Unlock()
	m.wakeCall = wake
}

// RefusalLocked returns why no call can start, or nil.
func (m *Monitor) RefusalLocked() error {
	if m.closed {
		return ErrClosed
	}
	if m.suspended && m.err == nil {
		return ErrSuspended
	}
	return m.err
}

// AddUser adds 1 to Users, unless no call can start. It reports whether it has.
func (m *Monitor) AddUser() bool {
	m.Mu.Lock()
	defer m.Mu.Unlock()
	if m.RefusalLocked() != nil {
		return false
	}
	m.Users.Add(1)
	return true
}

// ErrSuspended refuses a call without failing the Comm.
var ErrSuspended = errors.New("the Comm is suspended: call Resume first")

// SetSuspended starts or stops refusing calls, and returns the previous state.
func (m *Monitor) SetSuspended(suspended bool) (was bool) {
	m.Mu.Lock()
	defer m.Mu.Unlock()
	was, m.suspended = m.suspended, suspended
	return was
}

// Failure returns the error of the first call that failed on this rank, or nil.
func (m *Monitor) Failure() error {
	m.Mu.Lock()
	defer m.Mu.Unlock()
	return m.err
}

// Err is Failure, but returns ErrClosed if the Comm was closed before any call failed.
func (m *Monitor) Err() error {
	m.Mu.Lock()
	defer m.Mu.Unlock()
	if m.err == nil && m.closed {
		return ErrClosed
	}
	return m.err
}

// FailLocked records err if it is the Comm's first error, and stops all calls on this rank.
// It does not tell the other ranks.
func (m *Monitor) FailLocked(err error) {
	if m.err == nil {
		m.err = err
	}
	m.interruptLocked()
	m.P2PScope.Cancel(err)
}

// Fail is FailLocked for a caller that does not hold Mu.
func (m *Monitor) Fail(err error) {
	m.Mu.Lock()
	defer m.Mu.Unlock()
	m.FailLocked(err)
}

// interruptLocked makes the running collective stop waiting, and all later ones fail.
func (m *Monitor) interruptLocked() {
	if wasAborted := m.Aborted.Swap(true); !wasAborted {
		m.CollScope.Cancel(errInterrupted)
		m.helpers.Go(m.awaited.Cancel) // on another goroutine, since Cancel takes the worker's lock
	}
	m.NotifyChangedLocked()
}

// NotifyChangedLocked wakes all goroutines that wait for a change of the state that Mu guards.
func (m *Monitor) NotifyChangedLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
	if m.wakeCall != nil {
		m.wakeCall()
	}
}

// ChangedLocked returns a channel that the next NotifyChangedLocked closes.
func (m *Monitor) ChangedLocked() <-chan struct{} { return m.changed }

// WaitUntil waits until condition returns true or ctx ends, and returns its last result.
// It calls condition with Mu held.
func (m *Monitor) WaitUntil(ctx context.Context, condition func() bool) bool {
	for {
		m.Mu.Lock()
		met := condition()
		changed := m.changed
		m.Mu.Unlock()
		if met || ctx.Err() != nil {
			return met
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// IsClosing reports whether Close or Abort has begun. It takes no lock.
func (m *Monitor) IsClosing() bool { return m.CloseScope.Ctx.Err() != nil }

// ClosedLocked reports whether new calls are refused with ErrClosed.
func (m *Monitor) ClosedLocked() bool { return m.closed }

// StopCalls refuses new calls, interrupts the running ones, and waits for them. idle reports
// whether no collective is running or queued, and is called with Mu held.
func (m *Monitor) StopCalls(idle func() bool) {
	// This comes first, since it unblocks the GPU streams for which the holder of a lock may wait.
	m.CloseScope.Cancel(ErrClosed)
	m.Mu.Lock()
	m.closed = true
	m.interruptLocked()
	m.P2PScope.Cancel(ErrClosed)
	m.Mu.Unlock()
	m.WaitUntil(context.Background(), idle)
	m.Users.Wait()
	m.WaitUntil(context.Background(), idle) // a user may have queued a call that it had launched
	m.flushControl()
}

// AbortEndpoints drops all messages that this rank has not delivered yet.
func (m *Monitor) AbortEndpoints() {
	for _, p := range m.Peers {
		if e := p.Endpoint(); e != nil {
			_ = e.Abort() // the error only says what was dropped
		}
	}
}

// WaitForHelpers waits for the monitor's goroutines. The worker must be closed.
func (m *Monitor) WaitForHelpers() { m.helpers.Wait() }
