// Package launch starts the ranks of a job on this host and waits for all of them to exit.
package launch

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// MaxRanks bounds a job, so that a typing mistake cannot exhaust the host's processes.
const MaxRanks = 4096

// DefaultGrace is enough for a rank to close its endpoints with the default linger.
const DefaultGrace = 5 * time.Second

// Job is one program, run as several ranks.
type Job struct {
	Command   []string
	Ranks     int
	KeepGoing bool          // a failure does not end the other ranks
	Grace     time.Duration // from asking the ranks to end until killing them
}

// forwarded holds the signals that are passed on to the ranks. The value is true if the signal ends
// the job.
var forwarded = map[os.Signal]bool{
	syscall.SIGHUP: true, syscall.SIGINT: true, syscall.SIGQUIT: true, syscall.SIGTERM: true,
	syscall.SIGUSR1: false, syscall.SIGUSR2: false,
}

// Validate says what is wrong with j, if anything.
func (j Job) Validate() error {
	switch {
	case j.Ranks < 1 || j.Ranks > MaxRanks:
		return fmt.Errorf("the number of ranks must be from 1 to %d, not %d", MaxRanks, j.Ranks)
	case len(j.Command) == 0:
		return errors.New("name the program to run")
	case j.Grace < 0:
		return fmt.Errorf("the grace time %s is negative", j.Grace)
	}
	return nil
}

// Run returns when every rank has ended. If any failed, the error wraps the
// *RankError of the first.
func (j Job) Run() error {
	if err := j.Validate(); err != nil {
		return err
	}
	// The kernel kills a rank when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	signals := make(chan os.Signal, len(forwarded))
	for s := range forwarded {
		if !signal.Ignored(s) { // as under nohup, which the ranks should inherit
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)

	s := supervisor{job: j, running: map[*rank]bool{}, exits: make(chan *rank)}
	name := rand.Text()
	for i := range j.Ranks {
		r, failure := startRank(j, name, i)
		if failure != nil {
			s.failures = append(s.failures, failure)
			s.end(syscall.SIGKILL)
			break
		}
		defer r.killPipe.Close()
		s.watch(r)
	}
	return s.wait(signals)
}

// supervisor follows the ranks of a running job.
type supervisor struct {
	job      Job
	running  map[*rank]bool
	exits    chan *rank
	failures []*RankError
	deadline <-chan time.Time // nil until the job is asked to end
}

func (s *supervisor) watch(r *rank) {
	s.running[r] = true
	go func() {
		r.wait()
		s.exits <- r
	}()
}

func (s *supervisor) wait(signals <-chan os.Signal) error {
	for len(s.running) > 0 {
		select {
		case r := <-s.exits:
			delete(s.running, r)
			if r.failure != nil {
				s.fail(r.failure)
			}
		case received := <-signals:
			if forwarded[received] {
				s.end(received.(syscall.Signal))
			} else {
				s.signal(received.(syscall.Signal))
			}
		case <-s.deadline:
			s.signal(syscall.SIGKILL)
		}
	}
	switch {
	case len(s.failures) == 0:
		return nil
	case s.job.KeepGoing && s.deadline == nil:
		return fmt.Errorf("%d of %d ranks failed; first, %w", len(s.failures), s.job.Ranks, s.failures[0])
	}
	return s.failures[0]
}

func (s *supervisor) fail(f *RankError) {
	s.failures = append(s.failures, f)
	switch {
	case s.deadline != nil: // only a consequence of ending the job
	case s.job.KeepGoing:
		fmt.Fprintln(os.Stderr, "weft:", f)
	default:
		s.end(syscall.SIGTERM)
	}
}

func (s *supervisor) end(sig syscall.Signal) {
	s.signal(sig)
	if s.deadline == nil {
		s.deadline = time.After(s.job.Grace)
	}
}

func (s *supervisor) signal(sig syscall.Signal) {
	for r := range s.running {
		r.signal(sig)
	}
}
