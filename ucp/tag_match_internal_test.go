package ucp

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// maskCounts are below and above the limits on tables and indexes.
var maskCounts = []int{1, 3, maxIndexes + 4, 4 * maxPostedMasks}

// randomMask returns one of count masks. The first is Exact.
func randomMask(random *rand.Rand, count int) Tag { return ^Tag(random.IntN(count)) }

func TestPostedQueueAgreesWithAList(t *testing.T) {
	for _, masks := range maskCounts {
		random := rand.New(rand.NewPCG(1, uint64(masks)))
		var (
			q     postedQueue
			model []*request
		)
		for step := range 10_000 {
			tag := Tag(random.IntN(4096))
			growing := step%2000 < 1000
			switch {
			case len(model) == 0 || growing && random.IntN(3) > 0:
				r := &request{requestHead: requestHead{tag: tag, mask: randomMask(random, masks), postedAt: uint64(step)}}
				q.add(r)
				model = append(model, r)
				continue
			case random.IntN(4) > 0:
				tag = model[random.IntN(len(model))].tag
			}
			i := slices.IndexFunc(model, func(r *request) bool { return r.tag&r.mask == tag&r.mask })
			if i < 0 {
				require.Nil(t, q.find(tag, nil))
				continue
			}
			require.Same(t, model[i], q.find(tag, nil))
			model[i].link.Remove()
			model = slices.Delete(model, i, i+1)
			require.Equal(t, len(model) == 0, q.empty())
			require.LessOrEqual(t, len(q.tables)+len(q.spare), maxPostedMasks)
		}
	}
}

func TestUnmatchedQueuesAgreeWithAList(t *testing.T) {
	byArrival := func(a, b *recvDesc) int { return cmp.Compare(a.arrival, b.arrival) }
	for _, masks := range maskCounts {
		random := rand.New(rand.NewPCG(2, uint64(masks)))
		var (
			queues       [2]unmatchedQueue
			model, taken []*recvDesc
		)
		for step := range 10_000 {
			tag, mask := Tag(random.IntN(300)), randomMask(random, masks)
			growing := step%1000 < 500
			switch {
			case growing && random.IntN(3) > 0:
				m := &recvDesc{tag: tag, arrival: uint64(step)}
				queues[0].add(&m.inEndpoint, m)
				queues[1].add(&m.inWorker, m)
				model = append(model, m)
				continue
			case len(taken) > 0 && random.IntN(8) == 0:
				i := random.IntN(len(taken))
				m := taken[i]
				taken = slices.Delete(taken, i, i+1)
				queues[0].restore(&m.inEndpoint, m)
				queues[1].restore(&m.inWorker, m)
				model = append(model, m)
				slices.SortFunc(model, byArrival)
				continue
			case len(model) > 0 && random.IntN(4) > 0:
				tag = model[random.IntN(len(model))].tag
			}
			got := queues[random.IntN(2)].find(tag, mask)
			i := slices.IndexFunc(model, func(m *recvDesc) bool { return m.tag&mask == tag&mask })
			if i < 0 {
				require.Nil(t, got)
				continue
			}
			require.Same(t, model[i], got)
			got.inEndpoint.remove()
			got.inWorker.remove()
			model = slices.Delete(model, i, i+1)
			taken = append(taken, got)
		}
		require.LessOrEqual(t, len(queues[0].indexes), maxIndexes)
	}
}

func TestASearchPassesAMaskedReceiveOnce(t *testing.T) {
	const n = 1000
	var q postedQueue
	for i := range n {
		q.add(&request{requestHead: requestHead{tag: Tag(i), mask: Exact >> (i % 5), postedAt: uint64(i)}})
	}
	require.Equal(t, Tag(n-1), q.find(n-1, nil).tag)
	require.Len(t, slices.Collect(q.listed.All()), 1)
	require.Len(t, q.tables, 5)
}

func TestANewMaskGetsAnIndexAfterManyOthers(t *testing.T) {
	const n = 1000
	var q unmatchedQueue
	for i := range n {
		m := &recvDesc{tag: Tag(i), arrival: uint64(i)}
		q.add(&m.inEndpoint, m)
	}
	for i := range maxIndexes {
		require.Nil(t, q.find(n, Exact>>i))
	}
	require.Zero(t, q.passed)
	passed := 0
	for i := n - 1; i >= 0; i-- {
		before := q.passed
		m := q.find(Tag(i), 0xffff)
		passed += max(q.passed-before, 0)
		require.Equal(t, Tag(i), m.tag)
		m.inEndpoint.remove()
	}
	require.Less(t, passed, (indexCost+1)*n)
}
