package coll

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/weft/weft/internal/settings"
)

// applicant is what a rank tells the others in Split.
type applicant struct {
	Color, Key int
	Card       card
	rank       int // in the old Comm
}

// Split is a collective that makes a Comm of the ranks that pass the same color, in
// the order of their keys, and of their old ranks where keys are equal. A rank with
// a negative color gets nil. The new Comm shares nothing with c, so either can run,
// fail and close without the other. A [RankError] has the rank numbers of c.
func (c *Comm) Split(ctx context.Context, color, key int, opts ...CallOption) (*Comm, error) {
	worker, own, problem := c.origin.newWorker()
	comrades, err := c.gatherApplicants(ctx, applicant{Color: color, Key: key, Card: own}, problem, opts)
	if err != nil || color < 0 {
		if worker != nil {
			_ = worker.Close() // it has no peers to report
		}
		return nil, err
	}

	slices.SortStableFunc(comrades, func(a, b applicant) int { return cmp.Compare(a.Key, b.Key) })
	cards, oldRanks := make([]card, len(comrades)), make(numbering, len(comrades))
	for rank, a := range comrades {
		cards[rank], oldRanks[rank] = a.Card, a.rank
	}
	part := newComm(worker, c.origin, slices.Index(oldRanks, c.rank), cards)
	part.parentRanks = oldRanks
	if err := part.start(ctx); err != nil {
		return nil, fmt.Errorf("split on rank %d, among the ranks of color %d: %w", c.rank, color, errors.Join(err, part.Close()))
	}
	return part, nil
}

// gatherApplicants is the collective in Split. It returns the ranks that have this one's color.
// A problem on this rank fails the call on all.
func (c *Comm) gatherApplicants(ctx context.Context, own applicant, problem error, opts []CallOption) ([]applicant, error) {
	var sameColor []applicant
	err := c.do(ctx, &call{signature: signature{kind: splitting}, body: func(r *runner) {
		r.fail(problem)
		encoded, _ := json.Marshal(own) // it has no field that can fail
		for rank, theirs := range r.gatherBytes(encoded) {
			a := applicant{rank: rank}
			r.fail(json.Unmarshal(theirs, &a))
			if a.Color == own.Color {
				sameColor = append(sameColor, a)
			}
		}
	}}, opts)
	return sameColor, err
}

// Grow is a collective that makes a Comm with n more ranks, as after a Shrink it does
// with replacements. The old ranks keep their numbers. Each newcomer calls Join with
// the new size, and a rank from c.Size() on.
//
// They meet as c's ranks first did, unless the options say otherwise: they must if
// rank 0 is now on another host than WEFT_ROOT names, or c was made from an ID.
// c stays open, and usable if the newcomers do not come.
func (c *Comm) Grow(ctx context.Context, n int, opts ...JoinOption) (*Comm, error) {
	err := c.do(ctx, &call{signature: signature{kind: growing, count: n}, body: func(*runner) {}}, nil)
	if err != nil {
		return nil, err
	}
	if n < 0 || n > settings.MaxRanks-c.Size() {
		return nil, fmt.Errorf("grow: a Comm of size %d cannot grow by %d", c.Size(), n)
	}
	inherit := func(config *joinConfig) {
		*config = c.origin.config
		config.overrides, config.worker = maps.Clone(config.overrides), slices.Clip(config.worker)
		config.overrides[settings.Job], config.id = c.origin.job, nil
		config.host = func(int) string { return c.origin.host }
		if c.origin.meetsOnHost() {
			config.local = true
		} else {
			config.overrides[settings.Root] = c.origin.root
		}
	}
	return Join(ctx, slices.Concat([]JoinOption{inherit}, opts, []JoinOption{WithRank(c.rank, c.Size()+n)})...)
}
