// Package commlog lets metrics and debugging see the communicators of the whole process.
package commlog

import (
	"slices"
	"sync"
)

// Comm is the state of one rank's communicator.
type Comm struct {
	Name       string // the same on all ranks; not secret
	Rank, Size int
	Worker     string // the name of this rank's worker
	Calls      []Call // the latest, oldest first
	Gone       []int  // ranks that have exited or left
}

// Call is a collective that this rank has begun.
type Call struct {
	Number    int64
	Text      string // its name and arguments
	Ended     bool
	Algorithm string
	Err       error
}

// Log is the record of one open communicator. Its calls begin one at a time, each after the
// previous call has ended or has been queued on a GPU.
type Log struct {
	name     string
	rank     int
	describe func() Comm
	timing
}

var open struct {
	sync.Mutex
	logs []*Log
}

// Open lists a communicator until Close. Any goroutine may call describe at any time, even after
// Close. describe need not set Name or Rank.
func Open(name string, rank int, describe func() Comm) *Log {
	l := &Log{name: name, rank: rank, describe: describe}
	open.Lock()
	defer open.Unlock()
	open.logs = append(open.logs, l)
	return l
}

// Close takes the communicator off the list.
func (l *Log) Close() {
	open.Lock()
	defer open.Unlock()
	open.logs = slices.DeleteFunc(open.logs, func(other *Log) bool { return other == l })
}

// Logs returns the logs of the open communicators, oldest first.
func Logs() []*Log {
	open.Lock()
	defer open.Unlock()
	return slices.Clone(open.logs)
}

// Describe returns the communicator's state now.
func (l *Log) Describe() Comm {
	c := l.describe()
	c.Name, c.Rank = l.name, l.rank
	return c
}
