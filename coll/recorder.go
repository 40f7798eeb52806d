package coll

import (
	"fmt"
	"strings"

	"github.com/weft/weft/internal/diag/commlog"
)

// Record is an entry of the flight recorder.
type Record struct {
	// Number counts the Comm's collectives, alike on all ranks. Join is 0.
	Number int64
	// Call is the collective and its arguments.
	Call string
	// Ended is false for a call that is running or queued on a GPU, which has no Algorithm or Err yet.
	Ended     bool
	Algorithm string
	Err       error
}

// String describes the record in one line.
func (r Record) String() string {
	state := "running"
	switch {
	case r.Err != nil:
		state = "failed: " + r.Err.Error()
	case r.Ended:
		state = "done by " + r.Algorithm
	}
	return fmt.Sprintf("call %d, %s: %s", r.Number, r.Call, state)
}

const recordedCalls = 64

// recorder is a ring of the latest calls. Comm.mu guards it.
type recorder struct{ entries [recordedCalls]entry }

type entry struct {
	signature signature
	ended     bool
	algorithm string
	err       error
	kernel    *request // of a call that was queued on a GPU; it takes the place of ended and err
}

func (r *recorder) record(number int64, s *signature) *entry {
	e := &r.entries[number%recordedCalls]
	e.signature, e.ended, e.kernel = *s, false, nil
	return e
}

func (r *recorder) recall(number int64) Record {
	e := &r.entries[number%recordedCalls]
	record := Record{Number: number, Call: e.signature.String()}
	switch {
	case e.ended:
		record.Ended, record.Algorithm, record.Err = true, e.algorithm, e.err
	case e.kernel != nil && isClosed(e.kernel.done):
		record.Ended, record.Algorithm, record.Err = true, gpuAlgorithm, e.kernel.err
	}
	return record
}

// Recent returns this rank's latest 64 collectives, oldest first. It works while a
// call hangs, and after Close.
func (c *Comm) Recent() []Record {
	c.gpu.Load().reap()
	c.mu.Lock()
	defer c.mu.Unlock()
	var records []Record
	for number := max(0, c.number-recordedCalls+1); number <= c.number; number++ {
		records = append(records, c.recall(number))
	}
	return records
}

func (c *Comm) describe() commlog.Comm {
	state := commlog.Comm{Size: c.Size(), Worker: strings.TrimPrefix(c.worker.String(), "weft worker ")}
	for _, r := range c.Recent() {
		state.Calls = append(state.Calls, commlog.Call{Number: r.Number, Text: r.Call, Ended: r.Ended, Algorithm: r.Algorithm, Err: r.Err})
	}
	for _, m := range c.members {
		if m.gone.Load() {
			state.Gone = append(state.Gone, m.rank)
		}
	}
	return state
}
