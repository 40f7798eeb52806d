//go:build cgo

package coll

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// In these tests, peer kernels are mixed with calls that the executor runs.

func TestACallOnTheHostFollowsAnEarlierPeerKernel(t *testing.T) {
	for name, post := range map[string]func(c *Comm, in, out ucm.Buffer) Request{
		"staged": func(c *Comm, in, out ucm.Buffer) Request { return c.PostAllReduce(in, out, Uint8, Or) },
		"late":   func(c *Comm, in, out ucm.Buffer) Request { return c.PostAllReduce(in, out, Uint8, Max) },
	} {
		for _, kernelFollows := range []bool{false, true} {
			g, apps := readyPeers(t, 2)
			outputs := []ucm.Buffer{ucm.Bytes(make([]byte, streamBytes)), apps[1].seen}
			resume := apps[0].Block()
			var requests []Request
			for rank, a := range apps {
				a.produce(1)
				requests = append(requests, g[rank].PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle)), post(g[rank], a.out, outputs[rank]))
				if kernelFollows { // it writes the input of the call before it
					requests = append(requests, g[rank].PostAllReduce(a.out, a.out, Uint8, Sum, OnStream(a.Handle)))
				}
			}
			assert.Never(t, requests[1].Test, 20*time.Millisecond, time.Millisecond, name)
			resume()
			require.NoError(t, WaitAll(testContext(t), requests...), name)
			assert.Equal(t, bytes.Repeat([]byte{2}, streamBytes), outputs[0].Bytes(), name)
		}
	}
}

func TestThePeerKernelAfterTheSetUpFollowsThatCall(t *testing.T) {
	readyPeers(t, 1) // this loads the kernels, which would wait for the blocked stream
	g := joinPeers(t, 2)
	first := []application{newApplication(t), newApplication(t)}
	second := []application{newApplication(t), newApplication(t)}
	resume := first[0].Block()
	requests := make([]Request, len(g))
	g.succeed(t, func(c *Comm) error {
		a, b := first[c.Rank()], second[c.Rank()]
		a.sum(c, 1)
		requests[c.Rank()] = c.PostAllReduce(a.out, b.out, Uint8, Sum, OnStream(b.Handle))
		b.consume()
		return nil
	})
	require.True(t, g[0].executor.peer.Ready())
	assert.Never(t, requests[1].Test, 20*time.Millisecond, time.Millisecond)
	resume()
	require.NoError(t, WaitAll(testContext(t), requests...))
	second[0].requireSeen(t, 4)
}

// The graph is on the stream that the late call blocks, or on another.
func TestAGraphFollowsALatePeerKernel(t *testing.T) {
	for _, sameStream := range []bool{true, false} {
		g, apps := readyPeers(t, 2)
		onHost := ucm.Bytes(bytes.Repeat([]byte{5}, streamBytes))
		replays := []application{newApplication(t), newApplication(t)}
		var (
			graphs   [2]cudatest.Graph
			requests []Request
		)
		for rank := range g {
			a := &replays[rank]
			if sameStream {
				a.Stream = apps[rank].Stream
			}
			graphs[rank] = a.Capture(func() { a.sum(g[rank], 10) })
		}
		requests = append(requests, g[0].PostAllReduce(onHost, onHost, Uint8, Sum, OnStream(apps[0].Handle)))
		replays[0].Launch(graphs[0])
		requests = append(requests, apps[1].sum(g[1], 1))
		replays[1].Launch(graphs[1])
		require.NoError(t, WaitAll(testContext(t), requests...))
		apps[1].requireSeen(t, 6)
		replays[0].requireSeen(t, 20)
	}
}

func TestAGroupWithALatePeerKernelAndTransfers(t *testing.T) {
	g, apps := readyPeers(t, 2)
	sums := []ucm.Buffer{ucm.Bytes(make([]byte, streamBytes)), apps[1].seen}
	var requests []Request
	for rank, a := range apps {
		var calls Group
		c, on := g[rank], calls.OnStream(a.Handle)
		a.produce(1 + rank)
		requests = append(requests, c.PostBarrier(), c.PostRecv(a.out, 1-rank, on), c.PostAllReduce(a.in, sums[rank], Uint8, Sum, on), c.PostSend(a.in, 1-rank, on))
		require.NoError(t, calls.Start(testContext(t)))
	}
	require.NoError(t, WaitAll(testContext(t), requests...))
	assert.Equal(t, []byte{3, 2}, []byte{sums[0].Bytes()[0], gputest.Read(t, apps[0].out)[0]})
}

func TestAnAbortReleasesAPeerKernelBehindACallOnTheHost(t *testing.T) {
	g, apps := readyPeers(t, 2)
	requests := []Request{g[0].PostBarrier(), apps[0].sumInPlace(g[0])}
	assert.Never(t, apps[0].Idle, 20*time.Millisecond, time.Millisecond)
	require.NoError(t, g[0].Abort())
	apps[0].requireSeen(t, oneBits)
	assert.Error(t, awaitBuffers(testContext(t), requests...))
}

// With one hardware queue no stream may be blocked, so the Post waits for the barrier.
func TestAPeerKernelBehindACallOnTheHostWithOneQueue(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := warmedUp(ctx, t, c)
		time.Sleep(time.Duration(c.Rank()) * 30 * time.Millisecond)
		barrier := c.PostBarrier()
		sum := a.sum(c, 2)
		a.requireSeen(t, 4)
		assert.NoError(t, WaitAll(ctx, barrier, sum))
		assert.NoError(t, c.Barrier(ctx))
	}, peerKernels+" "+oneQueue)
}

func TestSendsFromSeveralGoroutinesAsPeerKernels(t *testing.T) {
	const senders, each = 4, 25
	g, apps := readyPeers(t, 2)
	streams := newStreams(t, senders)
	for _, err := range inParallel(senders+1, func(i int) (err error) {
		var requests []Request
		for range each {
			if i < senders {
				requests = append(requests, g[0].PostSend(apps[0].in.Sub(0, 8), 1, OnStream(streams(i))))
				continue
			}
			for range senders {
				requests = append(requests, g[1].PostRecv(apps[1].out.Sub(0, 8), 0, OnStream(apps[1].Handle)))
			}
		}
		return WaitAll(testContext(t), requests...)
	}) {
		assert.NoError(t, err)
	}
}

func TestClosingAfterAGraphFailsNoPeer(t *testing.T) {
	for range 10 {
		g, apps := readyPeers(t, 2)
		var received Request
		sends := apps[0].Capture(func() { g[0].PostSend(apps[0].in.Sub(0, 8), 1, OnStream(apps[0].Handle)) })
		apps[1].Capture(func() { received = g[1].PostRecv(apps[1].out.Sub(0, 8), 0, OnStream(apps[1].Handle)) })
		apps[0].Launch(sends)
		apps[0].Synchronize()
		require.NoError(t, g[0].Close())
		require.NoError(t, received.Wait(testContext(t)))
		require.NoError(t, g[1].Close())
	}
}

func TestTheSetUpOfPeerKernelsCanBeTriedAgain(t *testing.T) {
	g, a := joinPeers(t, 2), newApplication(t)
	setUp := func(c *Comm) error { return c.SetUpGPU(testContext(t), 0) }
	resume := a.stall(t)
	g.succeed(t, setUp)
	assert.False(t, g[0].HasPeerKernels())
	resume()
	g.succeed(t, setUp)
	assert.True(t, g[0].HasPeerKernels())
}

// randomChain makes calls that each read the output of the one before. It returns the last output, and the byte that it must hold.
// All ranks pass the same seed, from which the calls follow. Each rank picks its own memory and streams.
func randomChain(c *Comm, seed uint64, memory chainMemory) (requests []Request, last ucm.Buffer, want byte) {
	common, own := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, uint64(1+c.Rank())))
	last, want = memory.onGPU[0], 1
	for step := 1; step < len(memory.onGPU); step++ {
		stream := memory.streams[own.IntN(len(memory.streams))]
		var opts []CallOption
		if own.IntN(4) > 0 {
			opts = append(opts, OnStream(stream.Handle))
		}
		out := []ucm.Buffer{memory.onGPU[step], memory.onGPU[step], memory.onHost[step]}[own.IntN(3)]
		time.Sleep(time.Duration(own.IntN(3)) * 200 * time.Microsecond)
		switch common.IntN(5) {
		case 0:
			requests = append(requests, c.PostBarrier(opts...))
			continue
		case 1:
			requests = append(requests, c.PostAllReduce(last, out, Uint8, Or, opts...))
		case 2:
			out = memory.inGraph
			requests = append(requests, c.PostAllReduce(last, out, Uint8, Max, opts...))
			stream.Launch(memory.graph)
			want *= byte(c.Size())
		default:
			requests = append(requests, c.PostAllReduce(last, out, Uint8, Sum, opts...))
			want *= byte(c.Size())
		}
		last = out
	}
	return append(requests, c.PostBarrier(OnStream(memory.streams[0].Handle))), last, want
}

// chainMemory is what one rank needs for randomChain.
type chainMemory struct {
	onGPU, onHost []ucm.Buffer
	streams       []cudatest.Stream
	inGraph       ucm.Buffer
	graph         cudatest.Graph // sums inGraph in place
}

func newChainMemory(t *testing.T, c *Comm) (m chainMemory) {
	const steps, n = 12, 300
	all := gputest.Alloc(t, memtype.CUDA, bytes.Repeat([]byte{1}, (steps+1)*n))
	for step := range steps {
		m.onGPU = append(m.onGPU, all.Sub(step*n, n))
		m.onHost = append(m.onHost, ucm.Bytes(make([]byte, n)))
	}
	m.streams = []cudatest.Stream{cudatest.Primary(t).NewStream(), cudatest.Primary(t).NewStream()}
	m.inGraph = all.Sub(steps*n, n)
	m.graph = m.streams[0].Capture(func() { c.PostAllReduce(m.inGraph, m.inGraph, Uint8, Sum, OnStream(m.streams[0].Handle)) })
	return m
}

func TestRandomChainsOfPeerKernelsAndOtherCalls(t *testing.T) {
	for seed := range uint64(*chainSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			g, _ := readyPeers(t, 3, tinySizes)
			memory := []chainMemory{newChainMemory(t, g[0]), newChainMemory(t, g[1]), newChainMemory(t, g[2])}
			g.succeed(t, func(c *Comm) error { return runChain(t, c, seed, memory[c.Rank()]) })
		})
	}
}

// runChain checks a randomChain. With an odd seed, one rank cancels a call, and all calls and streams must still end.
func runChain(t *testing.T, c *Comm, seed uint64, memory chainMemory) error {
	requests, last, want := randomChain(c, seed, memory)
	cancels := seed%2 == 1
	if cancels && c.Rank() == int(seed)%3 {
		requests[int(seed)%len(requests)].Cancel()
	}
	err := awaitBuffers(testContext(t), requests...)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
	for _, stream := range memory.streams {
		stream.Synchronize()
	}
	if err == nil {
		assert.Equal(t, bytes.Repeat([]byte{want}, last.Len()), contentOf(t, last))
	}
	if cancels {
		return nil
	}
	return err
}

var chainSeeds = flag.Int("chain-seeds", 6, "the seeds of the tests of random chains")
