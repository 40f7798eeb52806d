package coll

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucp"
)

// deriveAll has each rank derive a new Comm, and checks that the new Comm works.
func (g group) deriveAll(ctx context.Context, t *testing.T, derive func(*Comm) (*Comm, error)) group {
	t.Helper()
	next := make(group, len(g))
	require.NoError(t, errors.Join(inParallel(len(g), func(i int) (err error) {
		next[i], err = derive(g[i])
		if closeAtEnd(t, next[i]) == nil {
			return err
		}
		return checkSum(ctx, next[i])
	})...))
	return next
}

func (g group) shrink(ctx context.Context, t *testing.T, opts ...ShrinkOption) group {
	t.Helper()
	next := g.deriveAll(ctx, t, func(c *Comm) (*Comm, error) { return c.Shrink(ctx, opts...) })
	for rank, c := range next {
		require.Equal(t, [2]int{rank, len(g)}, [2]int{c.Rank(), c.Size()})
	}
	return next
}

// without aborts some ranks, and returns the rest.
func (g group) without(t *testing.T, ranks ...int) group {
	for _, rank := range ranks {
		require.NoError(t, g[rank].Abort())
	}
	return slices.DeleteFunc(slices.Clone(g), func(c *Comm) bool { return slices.Contains(ranks, c.Rank()) })
}

func TestSplit(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		ctx, g := testContext(t), joinGroup(t, 6, layout)
		colors, keys := []int{7, 0, 7, -1, 7, 0}, []int{5, 0, -2, 0, 5, 0}
		parts := g.deriveAll(ctx, t, func(c *Comm) (*Comm, error) { return c.Split(ctx, colors[c.Rank()], keys[c.Rank()]) })
		assert.Nil(t, parts[3])
		for old, want := range map[int][2]int{0: {1, 3}, 1: {0, 2}, 2: {0, 3}, 4: {2, 3}, 5: {1, 2}} {
			assert.Equal(t, want, [2]int{parts[old].Rank(), parts[old].Size()})
		}
		require.NoError(t, parts[0].Abort())
		g.succeed(t, func(c *Comm) error { return errors.Join(checkSum(ctx, c), c.Close()) })
		group{parts[1], parts[5]}.succeed(t, func(c *Comm) error { return checkSum(ctx, c) })
	})
}

func TestShrinkOutlivesRankZeroAndGrowReplacesIt(t *testing.T) {
	inEachLayout(t, func(t *testing.T, layout JoinOption) {
		ctx, job := testContext(t), rand.Text()
		g := joinRanks(t, job, 6, []int{0, 1, 2, 3, 4, 5}, layout).without(t, 0, 3)
		require.Error(t, g[2].Barrier(ctx)) // the others shrink without having failed
		g = g.shrink(ctx, t)
		g = g.without(t, 1).shrink(ctx, t)

		newcomer := inBackground(func() error {
			c, err := Join(ctx, WithJob(job), WithRank(3, 4))
			if closeAtEnd(t, c) == nil {
				return err
			}
			return checkSum(ctx, c)
		})
		grown := g.deriveAll(ctx, t, func(c *Comm) (*Comm, error) { return c.Grow(ctx, 1) })
		require.NoError(t, newcomer())
		assert.Equal(t, [2]int{2, 4}, [2]int{grown[2].Rank(), grown[2].Size()})
	})
}

func TestShrinkRefusesAMinority(t *testing.T) {
	ctx := testContext(t)
	refused := func(g group, dead ...int) {
		errs := g.each(func(c *Comm) error {
			_, err := c.Shrink(ctx)
			return err
		})
		requireBlame(t, RankError{Dead: dead}, errs...)
		assert.ErrorContains(t, errs[0], "AllowMinority")
		assert.ErrorIs(t, errs[0], ErrMinority)
	}
	g := joinGroup(t, 5).without(t, 1, 2, 4)
	refused(g, 1, 2, 4)
	g.shrink(ctx, t, AllowMinority())

	// Half may go on only where the other half cannot.
	joinGroup(t, 2).without(t, 0).shrink(ctx, t)
	joinGroup(t, 2, onHosts(2)).without(t, 1).shrink(ctx, t)
	refused(joinGroup(t, 2, onHosts(2)).without(t, 0), 0)
}

func TestShrinkWaitsForARankThatAnswersUnlessItIsExcluded(t *testing.T) {
	ctx, deadline, g := testContext(t), newExpiring(t), joinGroup(t, 3)
	waiting := inBackground(func() error {
		_, err := g[0].Shrink(deadline, Exclude(1))
		return err
	})
	requireBlame(t, RankError{Absent: []int{0}}, g[2].Barrier(ctx))
	deadline.expire()
	err := waiting()
	requireBlame(t, RankError{Absent: []int{2}}, err)
	assert.ErrorIs(t, err, context.DeadlineExceeded)

	group{g[0], g[2]}.shrink(ctx, t, Exclude(1))
	_, err = g[1].Shrink(ctx) // it was left behind, and must not wait for the others
	assert.ErrorIs(t, err, ErrExcluded)
	_, err = g[1].Shrink(ctx, Exclude(1))
	assert.ErrorIs(t, err, ErrExcluded)
}

func TestRanksAreLostDuringShrink(t *testing.T) {
	for _, victim := range unlessShort(3, 0) {
		ctx, g := testContext(t), joinGroup(t, 5, onHosts(3))
		// The victim calls Shrink, perhaps as the leader. It is gone before the last rank calls Shrink, and so before any decision.
		victimErr := inBackground(func() error {
			_, err := g[victim].Shrink(ctx)
			return err
		})
		require.Error(t, g[4].Barrier(ctx))
		rest := slices.Delete(slices.Clone(g), victim, victim+1)
		next := rest.deriveAll(ctx, t, func(c *Comm) (*Comm, error) {
			if c.Rank() == 4 {
				assert.NoError(t, g[victim].Abort())
			}
			return c.Shrink(ctx)
		})
		assert.Equal(t, 4, next[0].Size())
		assert.ErrorIs(t, victimErr(), ucp.ErrClosed)
	}
}
