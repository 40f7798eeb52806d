package tune

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft/weft/internal/profile"
)

// Where a hypervisor moves the cores, two protocols trade places from one run to the next by
// several times. So a protocol replaces the built-in choice only on evidence that repeats.

const (
	// margin is the ratio below which two times count as equal.
	margin = 1.15
	// FewestRounds is how often a difference must show.
	FewestRounds = 3
)

// cell is what one choice of protocol holds for.
type cell struct {
	profile.Path
	bytes int
}

// series is one protocol's times in a cell, in microseconds, by workload and then by round.
type series map[string][]float64

// contest is all that was measured in a cell.
type contest struct {
	builtIn     series // with no protocol forced
	builtInName string
	forced      map[string]series // by protocol
}

// results collects the rounds.
type results map[cell]*contest

func (r results) add(m profile.Measurement) {
	key := cell{m.Path, m.Bytes}
	if r[key] == nil {
		r[key] = &contest{builtIn: series{}, forced: map[string]series{}}
	}
	c := r[key]
	if m.BuiltIn {
		c.builtInName = m.Protocol
		c.builtIn[m.Workload] = append(c.builtIn[m.Workload], m.Microseconds)
		return
	}
	if c.forced[m.Protocol] == nil {
		c.forced[m.Protocol] = series{}
	}
	times := c.forced[m.Protocol]
	times[m.Workload] = append(times[m.Workload], m.Microseconds)
}

// decide returns the times of the built-in choice, and of the protocols that beat it.
func (r results) decide() profile.Profile {
	var p profile.Profile
	for key, c := range r {
		p = append(p, c.builtIn.means(key, c.builtInName, true)...)
		for protocol, times := range c.forced {
			if protocol != c.builtInName && times.beats(c.builtIn) {
				p = append(p, times.means(key, protocol, false)...)
			}
		}
	}
	slices.SortFunc(p, func(a, b profile.Measurement) int {
		return cmp.Or(cmp.Compare(a.Memory, b.Memory), cmp.Compare(a.Bytes, b.Bytes),
			cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Microseconds, b.Microseconds))
	})
	return p
}

// beats reports whether s lost no round of any workload to base, and in one workload
// even its slowest round was faster than the fastest of base, both by the margin.
func (s series) beats(base series) bool {
	won := false
	for workload, theirs := range base {
		ours := s[workload]
		if len(theirs) < FewestRounds || len(ours) != len(theirs) {
			return false
		}
		for round := range ours {
			if ours[round] > margin*theirs[round] {
				return false
			}
		}
		won = won || margin*slices.Max(ours) < slices.Min(theirs)
	}
	return won
}

// means returns the geometric mean of each workload's rounds.
func (s series) means(key cell, protocol string, builtIn bool) profile.Profile {
	var p profile.Profile
	for workload, times := range s {
		mean := 1.0
		for _, took := range times {
			mean *= math.Pow(took, 1/float64(len(times)))
		}
		p = append(p, profile.Measurement{
			Path: key.Path, Workload: workload, Bytes: key.bytes, Protocol: protocol, Microseconds: mean, BuiltIn: builtIn,
		})
	}
	return p
}
