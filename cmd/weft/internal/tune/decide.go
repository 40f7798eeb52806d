package tune

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft/weft/internal/profile"
)

// On a virtual machine whose cores are moved by the hypervisor, the ratio between two protocols'
// times can change severalfold from one run to the next. So a protocol replaces the built-in choice
// only if it wins repeatedly.

const (
	// margin is the ratio below which two times count as equal.
	margin = 1.15
	// FewestRounds is the minimum number of rounds in which a difference must appear.
	FewestRounds = 3
)

// cell is a path and a message size. One protocol is chosen for each cell.
type cell struct {
	profile.Path
	bytes int
}

// series is one protocol's times in a cell, in microseconds, by workload and then by round.
type series map[string][]float64

// cellTimes holds all measurements of a cell.
type cellTimes struct {
	builtIn     series // with no protocol forced
	builtInName string
	forced      map[string]series // by protocol
}

// results collects the rounds.
type results map[cell]*cellTimes

func (r results) add(m profile.Measurement) {
	key := cell{m.Path, m.Bytes}
	if r[key] == nil {
		r[key] = &cellTimes{builtIn: series{}, forced: map[string]series{}}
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

// beats reports whether s is clearly faster than base. Two things must hold, both by the margin: s
// was not slower in any round of any workload, and in some workload the slowest round of s was
// faster than the fastest round of base.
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
