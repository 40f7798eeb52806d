package jobstate

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

// rank is a process whose last call has run for so many seconds, or has ended.
func rank(comm string, rank, size int, call int64, running float64) Process {
	worker := fmt.Sprint(comm, rank)
	return Process{Address: fmt.Sprint("p", rank), Workers: []Worker{{Name: worker}}, Comms: []Comm{{
		Name: comm, Rank: rank, Size: size, Worker: worker, Running: running, Calls: []Call{{Number: call, Text: "Barrier()", Ended: running == 0}},
	}}}
}

func (p Process) receivingFrom(worker string) Process {
	p.Workers[0].Endpoints = []Endpoint{{PeerWorker: worker, Pending: []Operation{{Op: "receive", Blocked: 9}}}}
	return p
}

func (p Process) and(other Process) Process {
	p.Comms, p.Workers = append(p.Comms, other.Comms...), append(p.Workers, other.Workers...)
	return p
}

func TestExplain(t *testing.T) {
	survivor := rank("a", 0, 5, 7, 9)
	survivor.Comms[0].Gone = []int{2}
	for name, c := range map[string]struct {
		job      []Process
		has, not string
	}{
		"a straggler, whomever the algorithm asks": {
			[]Process{rank("a", 0, 3, 7, 9).receivingFrom("a1"), rank("a", 1, 3, 7, 9).receivingFrom("a0"), rank("a", 2, 3, 6, 0)},
			"  p0, p1 -> p2\nLook first at: p2\n", "deadlock",
		},
		"a running job": {[]Process{rank("a", 0, 2, 7, 0.001), rank("a", 1, 2, 3, 0)}, "Nobody has waited", "->"},
		"all are in the call": {
			[]Process{rank("a", 0, 2, 7, 9).receivingFrom("a1"), rank("a", 1, 2, 7, 9)}, "  p0 -> p1\nLook first at: p1\n", "deadlock",
		},
		"two communicators in crossed order": {
			[]Process{rank("a", 0, 2, 7, 9).and(rank("b", 0, 2, 3, 0)), rank("a", 1, 2, 6, 0).and(rank("b", 1, 2, 4, 9))},
			"breaks it: p0 -> p1 -> p0\n", "Look first",
		},
		"missing ranks":                {[]Process{survivor}, "  ranks 1,3-4: not asked, or no answer\n  rank 2: gone\n", "deadlock"},
		"two goroutines":               {[]Process{rank("a", 0, 2, 7, 9).and(rank("a", 1, 2, 6, 0))}, "p0 -> p0", "deadlock"},
		"nonsense, and terminal codes": {[]Process{{Error: "\x1b[2J", Comms: []Comm{{Rank: -5, Size: 1 << 60}}}}, "rank -5: no call yet", "\x1b"},
	} {
		text := Explain(c.job)
		assert.Contains(t, text, c.has, name)
		assert.NotContains(t, text, c.not, name)
	}
}
