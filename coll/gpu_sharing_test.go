//go:build cgo

package coll

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// These tests have default settings, and processes that share a GPU. So rank 0 is their leader.

// lastRankUnmappable gives the last rank memory that no other process can map, so that it launches its own kernels.
const lastRankUnmappable = "COLL_TEST_UNMAPPABLE=1"

func isUnmappable(c *Comm) bool {
	return os.Getenv("COLL_TEST_UNMAPPABLE") != "" && c.Rank() == c.Size()-1
}

func sharingMemory(t *testing.T, c *Comm, n int) ucm.Buffer {
	if !isUnmappable(c) {
		return allocate(t, memtype.CUDA, n)
	}
	return ucm.Pointer(cudatest.Primary(t).AllocVirtual(op.CeilDiv(n, cudatest.VirtualChunk)), n).As(memtype.CUDA)
}

// sharingApplication calls SetUpGPU.
func sharingApplication(ctx context.Context, t *testing.T, c *Comm) application {
	a, memory := newApplication(t), sharingMemory(t, c, 2*streamBytes)
	a.in, a.out = memory.Sub(0, streamBytes), memory.Sub(streamBytes, streamBytes)
	require.NoError(t, c.SetUpGPU(ctx, 0))
	require.True(t, c.HasPeerKernels())
	return a
}

func TestEveryCollectiveThroughALeader(t *testing.T) {
	t.Parallel()
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		arena := sharingMemory(t, c, windowSize)
		require.NoError(t, c.SetUpGPU(ctx, 0))
		runAllBy(t, group{c}, gpu.Algorithm, testCase{memory: inArenas(func(int) ucm.Buffer { return arena }), stream: newStreams(t, 1)}, 0, 150)
		assert.Equal(t, isUnmappable(c), hasWarned(c, peer.OwnKernelWarning))
		assert.NoError(t, c.Barrier(ctx))
	}, "", lastRankUnmappable)
}

// The buffers are aligned, and long enough for tiles on a real GPU too.
func TestLongSumsAndCopiesThroughALeader(t *testing.T) {
	t.Parallel()
	count := 3001
	if gputest.Real() {
		count = 1_000_003
	}
	inProcesses(t, 4, func(ctx context.Context, t *testing.T, c *Comm) {
		arena := allocate(t, memtype.CUDA, 40*count)
		aligned := func(_ *testing.T, _ int, output bool, n int) ucm.Buffer {
			at := 16 - len(guardBytes)
			if output {
				at += arena.Len() / 32 * 16
			}
			return arena.Sub(at, n)
		}
		for _, tc := range []testCase{
			{kind: op.AllReduce, dtype: Float32, op: Sum},
			{kind: op.AllReduce, dtype: BFloat16, op: Avg, inPlace: true},
			{kind: op.Reduce, dtype: Float16, op: Avg, root: 2},
			{kind: op.Broadcast, dtype: Int32, root: 1},
		} {
			tc.count, tc.memory, tc.reproducible = count, aligned, true
			assert.Equal(t, gpu.Algorithm, tc.run(ctx, t, group{c}), tc.name())
		}
		assert.True(t, c.executor.peer.Ready())
	}, "")
}

func TestTwoGPUsThatAreEachShared(t *testing.T) {
	if len(gputest.Require(t).Devices()) < 2 {
		t.Skip("needs two GPUs")
	}
	t.Parallel()
	inProcesses(t, 5, func(ctx context.Context, t *testing.T, c *Comm) {
		device := c.Rank() % 2
		arena := gputest.Alloc(t, memtype.CUDA, make([]byte, windowSize), ucm.OnDevice(device))
		require.NoError(t, c.SetUpGPU(ctx, device))
		runAllBy(t, group{c}, gpu.Algorithm, testCase{memory: inArenas(func(int) ucm.Buffer { return arena })}, 150)
		assert.False(t, hasWarned(c, peer.OwnKernelWarning))
		assert.NoError(t, c.Barrier(ctx))
	}, "")
}

// takeTurns runs post on the rank first, and only then on the other one.
func takeTurns(ctx context.Context, t *testing.T, c *Comm, first int, post func()) {
	if c.Rank() != first {
		_, err := c.RecvTagged(ctx, noBuffer, first, 1)
		require.NoError(t, err)
	}
	post()
	if c.Rank() == first {
		require.NoError(t, c.SendTagged(ctx, noBuffer, 1-first, 1))
	}
}

func TestPostingOnASharedGPUWaitsForNoCall(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := sharingApplication(ctx, t, c)
		for first := range 2 {
			var requests []Request
			takeTurns(ctx, t, c, first, func() {
				requests = append(a.shift(ctx, t, c, 9), a.sum(c, 1), a.sum(c, 2+first))
				assert.False(t, c.Rank() == first && requests[2].Test())
			})
			a.requireSeen(t, 4+2*first)
			require.NoError(t, WaitAll(ctx, requests...))
		}
	}, "", lastRankUnmappable)
}

// A blocked stream would stall the free, and fail the call.
func TestTheCallThatSetsUpIsAKernelToo(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		var calls Group
		a := newApplication(t)
		a.produce(3)
		on := calls.OnStream(a.Handle)
		requests := []Request{c.PostAllReduce(a.in, a.in, Uint8, Sum, on), c.PostAllReduce(a.in, a.out, Uint8, Sum, on)}
		require.NoError(t, calls.Start(ctx))
		a.consume()
		cudatest.Primary(t).AllocAndFree()
		a.requireSeen(t, 12)
		assert.NoError(t, WaitAll(ctx, requests...))
		assert.True(t, c.executor.peer.Ready())
	}, oneQueue)
}

func TestAPostDoesNotWaitForAStoppedLeader(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := sharingApplication(ctx, t, c)
		var request Request
		takeTurns(ctx, t, c, 1, func() {
			if c.Rank() == 1 {
				pid := c.monitor.Peers[0].Endpoint().Peer().PID
				require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
				defer func() { require.NoError(t, syscall.Kill(pid, syscall.SIGCONT)) }()
			}
			request = a.sum(c, 5)
		})
		a.requireSeen(t, 10)
		assert.NoError(t, request.Wait(ctx))
	}, "")
}

// The sends of one Group are received by calls that are grouped in another way.
func TestSendsOnASharedGPUInAnyGrouping(t *testing.T) {
	t.Parallel()
	const count, stride = 7, 40_000
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		a := sharingApplication(ctx, t, c)
		receiving := cudatest.Primary(t).NewStream()
		outbox, inbox := sharingMemory(t, c, count*stride), allocate(t, memtype.CUDA, count*stride)
		partOf := func(b ucm.Buffer, i int) ucm.Buffer { return b.Sub(i*stride+i, i*i*1000) }
		from := (c.Rank() + 2) % 3
		for _, perGroup := range []int{1, 3, count} {
			var (
				sends, receives Group
				requests        []Request
			)
			want := ucm.Bytes(make([]byte, inbox.Len()))
			receiving.Fill(inbox.Pointer(), 0, inbox.Len())
			for i := range count {
				a.Fill(outbox.Pointer()+uintptr(i*stride), byte(10*c.Rank()+i+perGroup), stride)
				copy(partOf(want, i).Bytes(), bytes.Repeat([]byte{byte(10*from + i + perGroup)}, stride))
				requests = append(requests, c.PostSend(partOf(outbox, i), (c.Rank()+1)%3, sends.OnStream(a.Handle)))
				if i == 4 || i == count-1 {
					require.NoError(t, sends.Start(ctx))
				}
			}
			for i := range count {
				requests = append(requests, c.PostRecv(partOf(inbox, i), from, receives.OnStream(receiving.Handle)))
				if (i+1)%perGroup == 0 || i == count-1 {
					require.NoError(t, receives.Start(ctx))
				}
			}
			require.NoError(t, WaitAll(ctx, requests...))
			assert.True(t, bytes.Equal(want.Bytes(), gputest.Read(t, inbox)), "%d receives in a Group", perGroup)
		}
		assert.Equal(t, isUnmappable(c), hasWarned(c, peer.OwnKernelWarning))
		assert.NoError(t, c.Barrier(ctx))
	}, "", lastRankUnmappable)
}

func TestManagedMemoryIsAKernelAfterTheSetUp(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := sharingApplication(ctx, t, c)
		if c.Rank() == 1 {
			a.in, a.out = allocate(t, memtype.CUDAManaged, streamBytes), allocate(t, memtype.CUDAManaged, streamBytes)
		}
		requests := a.shift(ctx, t, c, 5+c.Rank())
		a.requireSeen(t, 6-c.Rank())
		requests = append(requests, a.sum(c, 4))
		cudatest.Primary(t).AllocAndFree()
		a.requireSeen(t, 8)
		assert.NoError(t, WaitAll(ctx, requests...))
	}, "")
}

// The driver's allocation is longer than the one that ucm.Alloc has returned.
func TestTheLeaderMapsAnAllocationOfAnOddSize(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		b := allocate(t, memtype.CUDA, 2<<20+512).Sub(2<<20, 512)
		require.NoError(t, c.SetUpGPU(ctx, 0))
		for range 2 {
			require.NoError(t, c.AllReduce(ctx, b, b, Uint8, Sum))
		}
		assert.False(t, hasWarned(c, peer.OwnKernelWarning))
	}, "")
}

// Rank 2 sends only when rank 1's send has ended. So rank 0 must not wait for both before it receives either.
func TestAGroupOnASharedGPUReceivesFromRanksThatDependOnEachOther(t *testing.T) {
	t.Parallel()
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		a := sharingApplication(ctx, t, c)
		if c.Rank() == 0 {
			var g Group
			requests := []Request{c.PostRecv(a.in, 1, g.OnStream(a.Handle)), c.PostRecv(a.out, 2, g.OnStream(a.Handle))}
			require.NoError(t, g.Start(ctx))
			require.NoError(t, WaitAll(ctx, requests...))
			assert.Equal(t, bytes.Repeat([]byte{1}, streamBytes), gputest.Read(t, a.in))
			assert.Equal(t, bytes.Repeat([]byte{2}, streamBytes), gputest.Read(t, a.out))
			return
		}
		a.produce(c.Rank())
		if c.Rank() == 2 {
			_, err := c.RecvTagged(ctx, noBuffer, 1, 1)
			require.NoError(t, err)
		}
		require.NoError(t, c.PostSend(a.in, 0, OnStream(a.Handle)).Wait(ctx))
		if c.Rank() == 1 {
			require.NoError(t, c.SendTagged(ctx, noBuffer, 2, 1))
		}
	}, "")
}

func TestTheLeaderLetsFreedMemoryGo(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		memory, err := ucm.Alloc(memtype.CUDA, 2<<20)
		require.NoError(t, err)
		b := memory.Buffer().Sub(0, 8)
		require.NoError(t, c.SetUpGPU(ctx, 0))
		require.NoError(t, c.AllReduce(ctx, b, b, Uint8, Sum))
		mapped := func() int { return c.executor.peer.MappedForSharers() }
		if c.Rank() == 0 {
			require.Eventually(t, func() bool { return mapped() == 1 }, time.Minute, time.Millisecond)
		}
		require.NoError(t, c.Barrier(ctx))
		require.NoError(t, memory.Free())
		assert.Eventually(t, func() bool { return mapped() == 0 }, time.Minute, time.Millisecond)
		assert.NoError(t, c.Barrier(ctx))
	}, "")
}

func TestRandomChainsOnASharedGPU(t *testing.T) {
	t.Parallel()
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, root *Comm) {
		for seed := range uint64(*chainSeeds) {
			c, err := root.Split(ctx, 0, (root.Rank()+int(seed))%3)
			require.NoError(t, err)
			require.NoError(t, c.SetUpGPU(ctx, 0))
			memory := newChainMemory(t, c)
			require.NoError(t, root.Barrier(ctx))
			assert.NoError(t, runChain(t, c, seed, memory), "seed %d", seed)
			require.NoError(t, root.Barrier(ctx))
			assert.NoError(t, c.Close())
		}
	}, "")
}

func TestADeathOnASharedGPUFillsTheOutputs(t *testing.T) {
	t.Parallel()
	const leaderDies, inGraph = "COLL_TEST_LEADER_DIES", "COLL_TEST_IN_GRAPH"
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, root *Comm) {
		order := root.Rank()
		if os.Getenv(leaderDies) != "" {
			order = -order
		}
		c, err := root.Split(ctx, 0, order)
		require.NoError(t, err)
		closeAtEnd(t, c)
		a, received := sharingApplication(ctx, t, c), newApplication(t)
		dead := c.Size() - 1
		if os.Getenv(leaderDies) != "" {
			dead = 0
		}
		post := func() {
			a.sumInPlace(c)
			if c.Rank() != dead {
				c.PostSend(a.in, dead, OnStream(a.Handle))
				c.PostRecv(received.out, dead, OnStream(a.Handle))
			}
		}
		if os.Getenv(inGraph) != "" {
			graph := a.Capture(post)
			post = func() { a.Launch(graph) }
		}
		if c.Rank() == dead {
			a.Block()
		}
		post()
		post()
		require.NoError(t, root.Barrier(ctx))
		if c.Rank() == dead {
			fmt.Print(plannedExitText)
			_, _ = endBy(syscall.SIGKILL)(ctx, c)
		}
		if os.Getenv(streamHoldVariable) != "" {
			assert.Never(t, a.Idle, 400*time.Millisecond, 5*time.Millisecond)
			c.ReleaseStreams()
		}
		a.requireSeen(t, oneBits)
		received.consume()
		received.requireSeen(t, oneBits)
		requireBlame(t, RankError{Dead: []int{dead}}, c.Err())
	}, "", leaderDies+"=1 "+streamHoldVariable+"=1h", inGraph+"=1 "+streamHoldVariable+"=1h", leaderDies+"=1 "+inGraph+"=1 "+lastRankUnmappable)
}

func TestGraphsInDifferentOrdersFailOnASharedGPU(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := sharingApplication(ctx, t, c)
		var graphs []cudatest.Graph
		for _, reduction := range []Op{Sum, Max} {
			graphs = append(graphs, a.Capture(func() { c.PostAllReduce(a.in, a.out, Uint8, reduction, OnStream(a.Handle)) }))
		}
		a.produce(1)
		a.Launch(graphs[c.Rank()])
		a.consume()
		a.requireSeen(t, oneBits)
		assert.ErrorIs(t, c.Err(), ErrMismatch)
	}, "", lastRankUnmappable)
}

func TestASlowGraphOnASharedGPULogsWhoIsLate(t *testing.T) {
	t.Parallel()
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, root *Comm) {
		var log slowCallLog
		c := joinRanks(t, fmt.Sprint("slow", root.Hash()), 3, []int{root.Rank()}, append(log.options(), withTransports("all"))...)[0]
		a := sharingApplication(ctx, t, c)
		graph := a.Capture(func() { a.sum(c, 2) })
		if c.Rank() != 1 {
			a.Launch(graph)
			log.await(t, `missing="the GPU stream of rank 1 had not reached the call"`)
		}
		require.NoError(t, root.Barrier(ctx))
		if c.Rank() == 1 {
			a.Launch(graph)
		}
		a.requireSeen(t, 6)
		assert.NoError(t, c.Barrier(ctx))
	}, "")
}

// The first round also sets the kernels up.
func TestAGroupMayListItsCommsInAnyOrder(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		other, err := c.Split(ctx, 0, 0)
		require.NoError(t, err)
		comms, peer := []*Comm{c, closeAtEnd(t, other)}, 1-c.Rank()
		a, b := newApplication(t), newApplication(t)
		b.Stream = a.Stream
		apps := []application{a, b}
		for round := range 3 {
			var (
				calls    Group
				requests []Request
				on       = calls.OnStream(a.Handle)
			)
			a.produce(1)
			b.produce(2)
			for _, i := range []int{c.Rank(), peer} {
				if round < 2 {
					requests = append(requests, comms[i].PostAllReduce(apps[i].in, apps[i].out, Uint8, Sum, on))
				} else {
					requests = append(requests, comms[i].PostSend(apps[i].in, peer, on), comms[i].PostRecv(apps[i].out, peer, on))
				}
			}
			require.NoError(t, calls.Start(ctx))
			for i, each := range apps {
				each.consume()
				each.requireSeen(t, (1+i)*(2-round/2))
			}
			require.NoError(t, WaitAll(ctx, requests...))
			if round == 1 {
				require.NoError(t, errors.Join(c.SetUpGPU(ctx, 0), other.SetUpGPU(ctx, 0)))
			}
		}
	}, "")
}

func TestAStagedCallAheadOfAKernelInAGroup(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		var calls Group
		a := sharingApplication(ctx, t, c)
		a.produce(1 + c.Rank())
		on := calls.OnStream(a.Handle)
		requests := []Request{c.PostAllReduce(a.in, a.in, Uint8, Xor, on), c.PostAllReduce(a.in, a.out, Uint8, Sum, on)}
		require.NoError(t, calls.Start(ctx))
		a.consume()
		a.requireSeen(t, 6)
		assert.NoError(t, WaitAll(ctx, requests...))
	}, "")
}

// The late rank outlasts the time after which a stalled driver would fail the call.
func TestAFreeMayWaitForAKernelBehindACallOnTheHost(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := sharingApplication(ctx, t, c)
		require.NoError(t, a.sum(c, 1).Wait(ctx))
		time.Sleep(time.Duration(c.Rank()) * 4 * time.Second)
		requests := []Request{c.PostBarrier(), a.sum(c, 2)}
		cudatest.Primary(t).AllocAndFree()
		a.requireSeen(t, 4)
		assert.NoError(t, WaitAll(ctx, requests...))
	}, "")
}

func TestAGraphFollowsVirtualMemoryThatIsMappedAgain(t *testing.T) {
	t.Parallel()
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, segment := sharingApplication(ctx, t, c), cudatest.Primary(t).NewSegment(1)
		segment.Map(0, true)
		defer segment.Unmap(0)
		a.in = ucm.Pointer(segment.Base, streamBytes)
		graph := a.Capture(func() { c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle)) })
		rounds := 2
		if !gputest.Real() { // the double fixes a kernel's memory when it is captured
			rounds = 1
		}
		for round := range rounds {
			a.produce(3 + round)
			a.Launch(graph)
			a.consume()
			a.requireSeen(t, 6+2*round)
			require.NoError(t, c.Barrier(ctx))
			segment.Unmap(0)
			segment.Map(0, true)
		}
		assert.Equal(t, c.Rank() == 1, hasWarned(c, peer.OwnKernelWarning))
	}, "")
}
