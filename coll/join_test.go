package coll

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/bootstrap"
	"github.com/weft/weft/coll/internal/host"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

func joinAndClose(ctx context.Context, opts ...JoinOption) error {
	c, err := Join(ctx, opts...)
	if err != nil {
		return err
	}
	return errors.Join(c.Barrier(ctx), c.Close())
}

// freeRoot returns a loopback address that nothing listens on.
func freeRoot(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}

func withToken(token string) JoinOption { return WithWorkerOptions(ucp.WithToken(token)) }

func TestJoinNumbersTheRanks(t *testing.T) {
	for name, opts := range map[string][]JoinOption{
		"on one host": nil,
		"at a root":   {WithRoot(freeRoot(t)), withToken(rand.Text())},
	} {
		for rank, c := range joinGroup(t, 3, opts...) {
			assert.Equal(t, [3]int{rank, 3, rank}, [3]int{c.Rank(), c.Size(), c.LocalRank()}, name)
		}
	}
}

func TestRanksStartInAnyOrderAndJoinAgain(t *testing.T) {
	ctx, job := testContext(t), WithJob(rand.Text())
	require.NoError(t, errors.Join(inParallel(3, func(rank int) error {
		for round := range 6 {
			if rank == round%3 {
				time.Sleep(20 * time.Millisecond) // each is last in some round
			}
			if err := joinAndClose(ctx, job, WithRank(rank, 3)); err != nil {
				return err
			}
		}
		return nil
	})...))
}

func TestCommsOfOneJobAreIndependent(t *testing.T) {
	ctx, job := testContext(t), rand.Text()
	first, second := joinRanks(t, job, 2, []int{0, 1}), joinRanks(t, job, 2, []int{0, 1})
	waiting := inBackground(func() error { return first[0].Barrier(ctx) })
	second.succeed(t, func(c *Comm) error { return errors.Join(sumZeros(ctx, c, 4), c.Close()) })
	require.NoError(t, errors.Join(first[1].Barrier(ctx), waiting()))
}

func TestJoinSaysWhoIsMissing(t *testing.T) {
	for name, early := range map[string]int{"rank 0's deadline": 0, "another rank's deadline": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := WithJob(rand.Text())
			// Joins of the same ranks are retried until all arrived before the deadline.
			for wait := 100 * time.Millisecond; ; wait *= 2 {
				errs := inParallel(2, func(rank int) error {
					limit := 4 * wait
					if rank == early {
						limit = wait
					}
					ctx, cancel := context.WithTimeout(t.Context(), limit)
					defer cancel()
					return joinAndClose(ctx, job, WithRank(rank, 4))
				})
				if blame, ok := errors.AsType[*RankError](errs[early]); ok && len(blame.Absent) != 2 && wait < 5*time.Second {
					continue
				}
				requireBlame(t, RankError{Absent: []int{2, 3}}, errs...)
				assert.ErrorIs(t, errs[0], context.DeadlineExceeded)
				assert.ErrorIs(t, errs[1], context.DeadlineExceeded)
				return
			}
		})
	}
}

func TestJoinWithoutRankZero(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	err := joinAndClose(ctx, WithJob(rand.Text()), WithRank(1, 2))
	requireBlame(t, RankError{Absent: []int{0}}, err)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "WEFT_ROOT")
}

func TestJoinSaysWhoIsInConflict(t *testing.T) {
	type claimed struct{ rank, size int }
	for want, claims := range map[string][]claimed{
		"rank 1 is claimed twice.*rank 2 is absent":   {{0, 3}, {1, 3}, {1, 3}},
		"rank 0 is claimed twice.*rank 1 is absent":   {{0, 2}, {0, 2}},
		"rank 4 .* has size 5, but rank 0 has size 2": {{0, 2}, {4, 5}},
		"rank 1 .* has size 2, but rank 0 has size 3": {{0, 3}, {1, 2}}, // and nobody else comes
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			ctx, job := testContext(t), WithJob(rand.Text())
			for _, err := range inParallel(len(claims), func(i int) error {
				return joinAndClose(ctx, job, WithRank(claims[i].rank, claims[i].size))
			}) {
				require.ErrorIs(t, err, ErrMismatch)
				assert.Regexp(t, want, err.Error())
			}
		})
	}
}

func TestOutsidersDoNotDisturbJoin(t *testing.T) {
	ctx, root, token := testContext(t), freeRoot(t), withToken(rand.Text())
	join := func(rank int, job string, token JoinOption) error {
		return joinAndClose(ctx, WithRoot(root), WithRank(rank, 2), WithJob(job), token)
	}
	host := inBackground(func() error { return join(0, "ours", token) })
	assert.ErrorContains(t, join(1, "theirs", token), `the root belongs to job "ours", not "theirs"`)
	assert.ErrorIs(t, join(1, "ours", withToken(rand.Text())), ucp.ErrAuth)
	require.NoError(t, errors.Join(join(1, "ours", token), host()))
}

func TestRootPortIsTaken(t *testing.T) {
	t.Parallel()
	other, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer other.Close()
	err = joinAndClose(testContext(t), WithRoot(other.Addr().String()), WithRank(0, 2), withToken(rand.Text()))
	assert.ErrorContains(t, err, "address already in use")
}

func TestJoinNamesASettingThatDiffers(t *testing.T) {
	ctx, job := testContext(t), WithJob(rand.Text())
	for _, err := range inParallel(2, func(rank int) error {
		return joinAndClose(ctx, job, WithRank(rank, 2), WithAlgorithm([]string{"auto", "Ring"}[rank]))
	}) {
		require.ErrorIs(t, err, ErrMismatch)
		assert.ErrorContains(t, err, `has WEFT_ALGO="ring"`)
	}
	assert.ErrorContains(t, joinAndClose(ctx, WithRank(0, 1), WithAlgorithm("spiral")), `WEFT_ALGO: unknown algorithm "spiral"`)
}

func TestJoinLocalIsDrivenByOneGoroutine(t *testing.T) {
	ctx := testContext(t)
	t.Setenv(settings.Root, "127.0.0.1:1") // it is another job's
	comms, err := JoinLocal(ctx, 3)
	require.NoError(t, err)
	var requests []Request
	data := []int32{1, 20, 300}
	for rank, c := range comms {
		own := ucm.Slice(data[rank:][:1])
		requests = append(requests, closeAtEnd(t, c).PostAllReduce(own, own, Int32, Sum))
	}
	require.NoError(t, WaitAll(ctx, requests...))
	assert.Equal(t, []int32{321, 321, 321}, data)

	_, err = JoinLocal(ctx, 0)
	assert.ErrorContains(t, err, "cannot have 0 ranks")
}

func TestJoinByID(t *testing.T) {
	ctx := testContext(t)
	id, err := NewID()
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprintf("%v %#v %s", id, id, id), id.Encode())
	join := func(rank int) error {
		parsed, err := ParseID(id.Encode())
		return errors.Join(err, joinAndClose(ctx, WithID(parsed), WithRank(rank, 3), WithJob(rand.Text())))
	}
	require.NoError(t, errors.Join(inParallel(3, join)...))
	assert.ErrorIs(t, join(0), bootstrap.ErrForeignID)
	assert.ErrorContains(t, join(1), "the ID has been used")

	id, err = NewID()
	require.NoError(t, err)
	require.NoError(t, id.Discard())
	assert.ErrorIs(t, join(0), bootstrap.ErrForeignID)
	_, err = ParseID("weft")
	assert.Error(t, err)
}

func TestConnectionsToOtherHostsGrowWithTheLogarithm(t *testing.T) {
	if testing.Short() {
		t.Skip("needs many ranks")
	}
	const size, depth = 14, 4
	ctx, g := testContext(t), joinGroup(t, size, layouts["a host each"])
	for kind := range op.Scatter + 1 {
		for _, a := range []*host.Algorithm{nil, &host.Ring, &host.Tree, &host.Halving} {
			g.force(a)
			if kind != op.Barrier && kind != op.AllToAll {
				testCase{kind: kind, dtype: Int64, count: 3, root: 5}.run(ctx, t, g)
			}
		}
	}
	for _, c := range g {
		connected := 0
		for _, m := range c.monitor.Peers {
			if m.Endpoint() != nil {
				connected++
			}
		}
		assert.LessOrEqual(t, connected, 2*depth)
	}
}
