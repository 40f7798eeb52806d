// Package chrometrace is the Trace Event Format of Chrome, which Perfetto opens.
package chrometrace

import (
	"slices"
	"time"
)

// File is a trace.
type File struct {
	Events []Event `json:"traceEvents"`
	Other  Other   `json:"otherData"`
}

// Other is data that viewers ignore.
type Other struct {
	// Start is time 0 of the events. Microseconds since 1970 in a float64 would be too coarse for
	// a small message.
	Start time.Time `json:"start"`
	// Dropped counts the older events for which there was no room.
	Dropped int `json:"dropped"`
}

// The phases of an event.
const (
	Complete   = "X" // complete events of one thread must not overlap
	AsyncBegin = "b" // async events may overlap, and are paired by ID
	AsyncEnd   = "e"
	Metadata   = "M"
)

// Event is one entry. Its times are in microseconds.
type Event struct {
	Name     string  `json:"name"`
	Category string  `json:"cat,omitempty"`
	Phase    string  `json:"ph"`
	Time     float64 `json:"ts"`
	Duration float64 `json:"dur,omitempty"`
	PID      int     `json:"pid"`
	TID      int     `json:"tid"`
	ID       ID      `json:"id2,omitzero"`
	Args     Args    `json:"args,omitzero"`
}

// ID is unique within a process.
type ID struct {
	Local string `json:"local"`
}

// Args is what a viewer shows of a chosen event.
type Args struct {
	Name       string `json:"name,omitempty"` // of a process or a thread
	Bytes      int    `json:"bytes,omitempty"`
	Call       int64  `json:"call,omitempty"`
	Algorithm  string `json:"algorithm,omitempty"`
	Worker     string `json:"worker,omitempty"`
	Peer       string `json:"peer,omitempty"`
	Tag        string `json:"tag,omitempty"`
	Protocol   string `json:"protocol,omitempty"`
	Transports string `json:"transports,omitempty"`
	Error      string `json:"error,omitempty"`
	Unfinished bool   `json:"unfinished,omitempty"`
}

// Microseconds converts d to the unit of events.
func Microseconds(d time.Duration) float64 { return float64(d) / 1e3 }

// Merge puts the traces of several processes on one time line. It renumbers processes and threads,
// because those of different hosts may have the same id.
func Merge(files []File) (all File) {
	if len(files) > 0 {
		all.Other.Start = slices.MinFunc(files, func(a, b File) int { return a.Other.Start.Compare(b.Other.Start) }).Other.Start
	}
	all.Events = []Event{}
	ids := map[[2]int]int{}
	for i, f := range files {
		renumber := func(id int) int {
			if ids[[2]int{i, id}] == 0 {
				ids[[2]int{i, id}] = len(ids) + 1
			}
			return ids[[2]int{i, id}]
		}
		all.Other.Dropped += f.Other.Dropped
		for _, e := range f.Events {
			e.PID, e.TID = renumber(e.PID), renumber(e.TID)
			e.Time += Microseconds(f.Other.Start.Sub(all.Other.Start))
			all.Events = append(all.Events, e)
		}
	}
	return all
}
