package ucp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/internal/profile"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// Cost estimates are linear in the size, but CPU caches make real costs non-linear. So where a
// profile has measured a transfer, its ranking picks the protocol. Estimates then only pick among
// that protocol's plans, or decide when no measured protocol can run.

// tuning is a profile's ranges for one kind of transfer.
type tuning []profile.Range

func (w *Worker) openProfile() error {
	if w.settings.Profile == "" {
		return nil
	}
	p, err := profile.Load(w.settings.Profile)
	if err != nil {
		return fmt.Errorf("%s: %w", settings.Profile, err)
	}
	// A later release, or a program with other transports, may have written it.
	if names := unknownNames(p); len(names) > 0 {
		w.log.Warn("weft: part of a profile has no effect", "file", w.settings.Profile, "unknown", strings.Join(names, ", "))
	}
	w.profile = p.Rank()
	return nil
}

// unknownNames lists the transports, memory and protocols in p that no transfer can match.
func unknownNames(p profile.Profile) (names []string) {
	protocols := protocolNames()
	for _, m := range p {
		if _, ok := uct.Lookup(m.Transport); !ok {
			names = append(names, fmt.Sprintf("transport '%s'", m.Transport))
		}
		if !isClassName(m.Memory) {
			names = append(names, fmt.Sprintf("memory '%s'", m.Memory))
		}
		if !slices.Contains(protocols, m.Protocol) {
			names = append(names, fmt.Sprintf("protocol '%s'", m.Protocol))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func isClassName(name string) bool {
	for t := memtype.Host; t.Valid(); t++ {
		for _, class := range []ucm.Class{{Type: t}, {Type: t, Shared: true}, {Type: t, Scattered: true}} {
			if class.String() == name {
				return true
			}
		}
	}
	return false
}

func (p *path) tuningFor(t transfer) tuning {
	if p.distance > uct.SameHost || t.access != 0 || t.sync || t.send != t.recv {
		return nil
	}
	return p.local.profile[profile.Path{Transport: p.messageLane.name, Memory: t.send.String()}]
}

func (t tuning) at(size int) profile.Range {
	for _, r := range t {
		if size >= r.From && size <= r.To {
			return r
		}
	}
	return profile.Range{}
}

// measuredBest returns the plan that the profile prefers among those that usable accepts, or nil.
func (c *candidates) measuredBest(size int, usable func(*plan) bool) *plan {
	for _, rank := range c.tuning.at(size).Ranking {
		best := c.cheapestBatch(size, 1, func(p *plan) bool {
			return c.rejected[p.protocol] == nil && p.protocol.String() == rank.Protocol && usable(p)
		})
		if best != nil {
			return best
		}
	}
	return nil
}

// whyNot says why the profile prefers winner to loser. It returns "" if the profile did not make
// the choice.
func (t tuning) whyNot(loser, winner protocolID, size int) string {
	r := t.at(size)
	rankOf := func(id protocolID) int {
		return slices.IndexFunc(r.Ranking, func(rank profile.Rank) bool { return rank.Protocol == id.String() })
	}
	switch lost, won := rankOf(loser), rankOf(winner); {
	case won < 0:
		return ""
	case lost < 0:
		return fmt.Sprintf("%s does not have it at %d bytes", settings.Profile, r.Measured)
	default:
		return fmt.Sprintf("took up to %.2f times the best in %s, against %.2f, at %d bytes",
			r.Ranking[lost].Slowdown, settings.Profile, r.Ranking[won].Slowdown, r.Measured)
	}
}
