//go:build cgo

package coll

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/diag/cachestats"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

const (
	oneQueue           = "CUDA_DEVICE_MAX_CONNECTIONS=1"
	everyRankLeads     = settings.GPUDriver + "=" + shared.ModeEveryRank
	sharedKernels      = settings.GPUDriver + "=gpu"
	noKernels          = settings.GPUDriver + "=" + shared.ModeNone
	hostsVariable      = "COLL_TEST_HOSTS"
	streamHoldVariable = "COLL_TEST_STREAM_HOLD"
	twoHosts           = hostsVariable + "=2"
	plannedExitText    = "this rank dies as planned"
)

// inProcesses runs body as each rank of a job, in a process of its own, once for each
// list of variables. It must be all that a test does.
func inProcesses(t *testing.T, size int, body func(ctx context.Context, t *testing.T, c *Comm), envs ...string) {
	const identity = "COLL_TEST_PROCESS"
	var (
		job  string
		rank int
	)
	if _, err := fmt.Sscan(os.Getenv(identity), &job, &rank); err == nil {
		gputest.Require(t)
		opts := []JoinOption{withTransports("all"), recordWarnings}
		if hosts, err := strconv.Atoi(os.Getenv(hostsVariable)); err == nil {
			opts = append(opts, onHosts(hosts), tinySizes)
		}
		if limit, err := time.ParseDuration(os.Getenv(streamHoldVariable)); err == nil {
			opts = append(opts, WithStreamHold(limit))
		}
		body(testContext(t), t, joinRanks(t, job, size, []int{rank}, opts...)[0])
		return
	}
	gputest.Require(t)
	for _, env := range envs {
		job = rand.Text()
		for _, err := range inParallel(size, func(rank int) error {
			child := exec.CommandContext(testContext(t), "/proc/self/exe", "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
			child.Env = append(append(os.Environ(), fmt.Sprint(identity, "=", job, " ", rank), "GORACE=atexit_sleep_ms=0"), strings.Fields(env)...)
			output, err := child.CombinedOutput()
			if text := string(output); err == nil && strings.Contains(text, "--- PASS") || strings.HasSuffix(text, plannedExitText) {
				return nil
			}
			return fmt.Errorf("rank %d with %q: %w\n%s", rank, env, err, output)
		}) {
			assert.NoError(t, err)
		}
	}
}

// stall blocks the stream until resume is called, as a long kernel would.
func (a application) stall(t *testing.T) (resume func()) {
	release, err := gputest.Require(t).(accel.StreamOrderer).BlockStream(accel.PrimaryStream(a.Handle, 0), func(error) {})
	require.NoError(t, err)
	resume = sync.OnceFunc(func() { assert.NoError(t, release()) })
	t.Cleanup(resume)
	return resume
}

// sum posts a call on the stream, and work that uses its result.
func (a application) sum(c *Comm, value int) Request {
	a.produce(value)
	defer a.consume()
	return c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle))
}

// shift is sum for a send to the next rank, and a receive from the one before.
func (a application) shift(ctx context.Context, t *testing.T, c *Comm, value int) []Request {
	var g Group
	a.produce(value)
	defer a.consume()
	requests := []Request{
		c.PostSend(a.in, c.executor.runner.World.At(c.Rank()+1), g.OnStream(a.Handle)),
		c.PostRecv(a.out, c.executor.runner.World.At(c.Rank()-1), g.OnStream(a.Handle)),
	}
	assert.NoError(t, g.Start(ctx))
	return requests
}

// warmedUp returns an application whose Comm has loaded its kernels, which waits for the GPU.
func warmedUp(ctx context.Context, t *testing.T, c *Comm) application {
	a := newApplication(t)
	require.NoError(t, a.sum(c, 1).Wait(ctx))
	a.requireSeen(t, c.Size())
	return a
}

func TestEveryCollectiveAmongProcessesOnAGPU(t *testing.T) {
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		arena := allocate(t, memtype.CUDA, windowSize)
		if c.Rank() > 0 {
			addr, free, err := gputest.Require(t).(accel.Allocator).AllocAs(0, []accel.AllocMethod{1: accel.VirtualMemory, 2: accel.SharedPool}[c.Rank()], windowSize)
			require.NoError(t, err)
			defer func() { assert.NoError(t, free()) }()
			arena = ucm.Pointer(addr, windowSize)
		}
		runAllOnGPUs(t, group{c}, testCase{memory: inArenas(func(int) ucm.Buffer { return arena }), stream: newStreams(t, 1)}, 150)
		assert.NoError(t, c.Barrier(ctx))
	}, oneQueue, sharedKernels, everyRankLeads)
}

func TestMemoryThatChangesOrCannotBeShared(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		tc := testCase{kind: op.AllReduce, count: 99, inPlace: true, posted: true, stream: newStreams(t, 1)}
		for tc.dtype = range Int64 { // each has the address of the last
			memory, err := ucm.Alloc(memtype.CUDA, 2<<20)
			require.NoError(t, err)
			tc.memory = inArenas(func(int) ucm.Buffer { return memory.Buffer() })
			assert.Equal(t, shared.Algorithm, tc.run(ctx, t, group{c}))
			require.NoError(t, memory.Free())
		}
		pooled := ucm.Pointer(cudatest.Primary(t).AllocPooled(windowSize), windowSize)
		cudatest.Primary(t).DefaultStream().Synchronize()
		tc.memory = inArenas(func(int) ucm.Buffer { return pooled })
		algorithm := tc.run(ctx, t, group{c})
		if c.executor.peer.Ready() {
			assert.Equal(t, c.Rank() == 1, hasWarned(c, peer.OwnKernelWarning))
		} else {
			assert.NotEqual(t, shared.Algorithm, algorithm)
		}
	}, "", sharedKernels)
}

func TestAGPUWindowIsMappedWhenItIsRegistered(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		require.NoError(t, c.SetUpGPU(ctx, 0))
		arena, before := allocate(t, memtype.CUDA, windowSize), cachestats.Mapping.Misses.Load()
		require.NoError(t, c.Barrier(ctx))
		window, err := c.Register(ctx, arena)
		require.NoError(t, err)
		misses := cachestats.Mapping.Misses.Load()
		assert.Equal(t, uint64(1-c.Rank()), misses-before)
		tc := testCase{kind: op.AllReduce, dtype: BFloat16, count: 99, memory: inHalves([]ucm.Buffer{arena, arena})}
		assert.Equal(t, shared.Algorithm, tc.run(ctx, t, group{c}))
		assert.Equal(t, misses, cachestats.Mapping.Misses.Load())
		require.NoError(t, window.Deregister(ctx))

		_, err = c.Register(ctx, arena)
		require.NoError(t, err)
		b := arena.Sub(8*c.Rank(), 8)
		assert.ErrorIs(t, c.AllReduce(ctx, b, b, Float32, Sum), ErrMismatch)
	}, "", sharedKernels)
}

func TestPostingNeverWaitsForAStream(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		resume := a.stall(t)
		requests := append([]Request{a.sum(c, 2), a.sum(c, 3)}, a.shift(ctx, t, c, 4+c.Rank())...)
		requests = append(requests, a.shift(ctx, t, c, 6+c.Rank())...)
		for _, r := range requests {
			assert.False(t, r.Test())
		}
		resume()
		a.requireSeen(t, 7-c.Rank())
		assert.NoError(t, WaitAll(ctx, requests...))
	}, "", everyRankLeads, noKernels)
}

func TestAFactorIsReadWhenTheStreamGetsThere(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, apart := warmedUp(ctx, t, c), allocate(t, memtype.CUDA, 1)
		for _, factor := range []ucm.Buffer{apart, a.out.Sub(streamBytes/2, 1)} {
			var requests []Request
			resume := a.stall(t)
			a.produce(2)
			for _, value := range []int{5, 3 + c.Rank()} {
				a.Fill(factor.Pointer(), byte(value), 1)
				requests = append(requests, c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle), PremultiplyAt(factor.Pointer())))
			}
			a.consume()
			assert.False(t, requests[0].Test())
			resume()
			a.requireSeen(t, 2*3+2*4)
			assert.NoError(t, WaitAll(ctx, requests...))
		}
	}, "", everyRankLeads, noKernels)
}

// With one hardware queue, a call outside the pipeline could not block its stream, and would log that.
func TestAFactorInHostMemoryUsesTheStagingPipeline(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, factor := warmedUp(ctx, t, c), allocate(t, memtype.Host, 1)
		post := func() Request {
			return c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle), PremultiplyAt(factor.Pointer()))
		}
		require.NoError(t, post().Wait(ctx)) // pins the staging pipeline's memory, which a stalled stream would prevent
		require.False(t, hasWarned(c, cannotHoldWarning))
		resume := a.Block()
		request := post()
		a.consume()
		factor.Bytes()[0] = byte(3 + c.Rank())
		resume()
		cudatest.Primary(t).AllocAndFree()
		a.requireSeen(t, 3+4)
		assert.NoError(t, request.Wait(ctx))
	}, sharedKernels, sharedKernels+" "+oneQueue)
}

func TestCallsOnSeveralStreamsKeepTheirOrder(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		slow, fast := warmedUp(ctx, t, c), newApplication(t)
		for round, stalled := range []int{0, 1} {
			resume := func() {}
			if c.Rank() == stalled {
				resume = slow.stall(t)
			}
			first, second := slow.sum(c, 2+round), fast.sum(c, 5)
			for range 10 { // time for the second to overtake
				assert.False(t, fast.Idle())
				gpu.Sleep(time.Millisecond)
			}
			require.NoError(t, WaitAll(ctx, c.PostSend(noBuffer, 1-c.Rank()), c.PostRecv(noBuffer, 1-c.Rank())))
			resume()
			fast.requireSeen(t, 10)
			slow.requireSeen(t, 4+2*round)
			assert.NoError(t, WaitAll(ctx, first, second))
		}
	}, "", noKernels)
}

// Goroutines use two Comms, so the ranks queue their calls in different orders.
func TestTwoCommsWhileMemoryIsFreed(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		other, err := c.Split(ctx, 0, -c.Rank())
		require.NoError(t, err)
		comms := []*Comm{c, closeAtEnd(t, other)}
		apps := []application{warmedUp(ctx, t, c), warmedUp(ctx, t, other)}
		const rounds = 12
		inParallel(3, func(i int) error {
			var requests []Request
			for round := range rounds {
				if i == len(comms) {
					cudatest.Primary(t).AllocAndFree()
				} else {
					requests = append(append(requests, apps[i].shift(ctx, t, comms[i], round)...), apps[i].sum(comms[i], round+i))
				}
			}
			assert.NoError(t, WaitAll(ctx, requests...))
			return nil
		})
		for i, a := range apps {
			a.requireSeen(t, 2*(rounds-1+i))
		}
	}, oneQueue+" "+sharedKernels, oneQueue+" "+everyRankLeads)
}

func TestEveryStagedCollectiveOnStreams(t *testing.T) {
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		arena, stream := allocate(t, []memtype.Type{memtype.CUDA, memtype.CUDAManaged, memtype.CUDA}[c.Rank()], windowSize), newStreams(t, 1)
		for iteration, tc := range append(allCollectives(), allCollectives()...) {
			tc.dtype, tc.count, tc.root, tc.inPlace, tc.posted = []DType{Int64, Float16, Float32}[iteration%3], 27, iteration/2%3, iteration%2 == 0, true
			tc.reproducible, tc.premultiplied = true, tc.kind.Traits().Reduces
			if c.Rank() != iteration%5 { // that rank has host buffers, and must learn that the call is chunked
				tc.memory, tc.stream = inArenas(func(int) ucm.Buffer { return arena }), stream
			}
			tc.run(ctx, t, group{c})
		}
		assert.False(t, hasWarned(c, cannotHoldWarning), "with one hardware queue, a call outside the pipeline logs this")
		assert.NoError(t, c.PostBarrier(OnStream(stream(0))).Wait(ctx))
	}, twoHosts+" "+oneQueue+" "+noKernels, hostsVariable+"=1 "+noKernels)
}

// A free waits for the stream, and meanwhile keeps every copy from being queued.
func TestStagedCallsWithOneHardwareQueueAndAFree(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		requests := a.shift(ctx, t, c, 3+c.Rank())
		a.requireSeen(t, 4-c.Rank())
		if c.Rank() == 1 { // rank 0's Post has to return without this rank's
			require.NoError(t, c.Recv(ctx, noBuffer, 0))
		}
		requests = append(requests, a.sum(c, 5))
		if c.Rank() == 0 {
			require.NoError(t, c.Send(ctx, noBuffer, 1))
		}
		cudatest.Primary(t).AllocAndFree()
		a.requireSeen(t, 10)
		assert.NoError(t, WaitAll(ctx, requests...))
	}, oneQueue+" "+noKernels)
}

func TestOnlyOneEndOfASendIsOnAStream(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a, peer := newApplication(t), 1-c.Rank()
		for round := range 8 {
			var opts []CallOption
			a.produce(round)
			if round>>c.Rank()&1 == 1 {
				opts = append(opts, OnStream(a.Handle))
			} else {
				a.Synchronize()
			}
			if c.Rank() == round/4 {
				require.NoError(t, c.Send(ctx, a.in, peer, opts...))
				continue
			}
			require.NoError(t, c.Recv(ctx, a.out, peer, opts...))
			a.consume()
			a.requireSeen(t, round)
		}
	}, "")
}

// In each case, one rank's stream never reaches the call. The streams of the others must still continue.
func TestAFailedCallReleasesItsStreams(t *testing.T) {
	const failure = "COLL_TEST_FAILURE"
	t.Parallel()
	envs := []string{"kill,0,sum", "kill,2,sum " + everyRankLeads, "abort,1,sum", "deadline,2,sum", "abort,1,sum " + sharedKernels, "deadline,2,sum " + sharedKernels, "kill,1,shift", "kill,1,sum " + twoHosts, "abort,2,sum " + noKernels}
	if !gputest.Real() { // a real GPU would log a fault, which may count against its health
		envs = append(envs, "fault,0,sum", "fault,0,sum "+sharedKernels)
	}
	for i := range envs {
		envs[i] = failure + "=" + envs[i]
	}
	inProcesses(t, 3, func(ctx context.Context, t *testing.T, c *Comm) {
		var (
			how, call  string
			faultyRank int
		)
		_, err := fmt.Sscan(strings.ReplaceAll(os.Getenv(failure), ",", " "), &how, &faultyRank, &call)
		require.NoError(t, err)
		sideComm, err := c.Split(ctx, 0, 0)
		require.NoError(t, err)
		a, resume := warmedUp(ctx, t, c), func() {}
		closeAtEnd(t, sideComm)
		if c.Rank() == faultyRank {
			resume = a.stall(t)
		}
		if c.Rank() == faultyRank && how == "fault" {
			g := schedulerOf(c)
			faulting := &accel.Task{Inputs: 1, Outputs: 1, Rows: []uint64{8, 8, 8}}
			require.NoError(t, g.Launch(a.Handle, &accel.LaunchCounter{Words: g.Collectives.Counter.Words}, faulting))
		}
		var requests []Request
		for range 2 {
			if call == "shift" {
				requests = append(requests, a.shift(ctx, t, c, 3)...)
			}
			requests = append(requests, a.sum(c, 3))
		}
		if how == "deadline" && c.executor.peer.Ready() {
			c.queue.doLocally(func() {}) // a deadline that passed while the CPUs compared the calls would name no stream
		}
		require.NoError(t, sideComm.Barrier(ctx))

		switch {
		case c.Rank() == faultyRank && how == "kill":
			fmt.Print(plannedExitText)
			_, _ = endBy(syscall.SIGKILL)(ctx, c)
		case c.Rank() == faultyRank && how == "fault":
			resume()
			require.ErrorContains(t, WaitAll(ctx, requests...), "the GPU has failed")
			require.NoError(t, sideComm.Barrier(ctx))
			fmt.Print(plannedExitText) // after a fault, the process cannot free its GPU memory
			os.Exit(0)
		case c.Rank() == faultyRank && how == "abort":
			aborted := inBackground(c.Abort)
			err := WaitAll(ctx, requests...)
			assert.ErrorIs(t, err, fault.ErrClosed)
			busy, isBusy := errors.AsType[*ucp.BusyError](err) // its output cannot be filled yet
			require.True(t, isBusy)
			resume()
			<-busy.Released
			assert.NoError(t, aborted())
			return
		case c.Rank() == faultyRank:
			assert.ErrorIs(t, WaitAll(ctx, requests...), context.DeadlineExceeded)
			resume()
		case c.Rank() == 1 && how == "deadline":
			late := newExpiring(t)
			late.expire()
			assert.Regexp(t, `the GPU stream of rank [0-9,-]*2 had not reached the call`, WaitAll(late, requests...)) // others may be late too
		}
		a.requireSeen(t, oneBits)
		if how == "deadline" {
			assert.ErrorIs(t, c.Err(), context.DeadlineExceeded)
			assert.NoError(t, sideComm.Barrier(ctx)) // every stream has passed, and no kernel has run
			a.consume()
			a.requireSeen(t, oneBits)
			return
		}
		blame := RankError{Dead: []int{faultyRank}}
		if how == "fault" {
			blame = RankError{Absent: []int{faultyRank}}
			defer func() { assert.NoError(t, sideComm.Barrier(ctx)) }()
		}
		requireBlame(t, blame, c.Err(), WaitAll(ctx, requests...))
	}, envs...)
}
