package ucp_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucp/internal/memcopy"
)

// moreThanAllStages needs each host stage more than once.
const moreThanAllStages = 9<<20 + 7

func TestStagesCarryEverySize(t *testing.T) {
	gputest.Require(t)
	for _, c := range []struct {
		protocol, via string
		from, to      ucm.Class
		longest       int
	}{
		{"rndv_stage_host", "shm", device, device, moreThanAllStages},
		{"rndv_stage_host", "shm", heap, device, large},
		{"rndv_stage_host", "shm", managed, heap, large},
		{"rndv_stage_device", "cuda_ipc", device, device, 16<<20 + 1},
		{"rndv_stage_device", "cuda_ipc", managed, managed, large},
	} {
		t.Run(fmt.Sprintf("%s from %s to %s", c.protocol, c.from, c.to), func(t *testing.T) {
			p := newPair(t, "all", ucp.WithProtocols(c.protocol))
			for i, size := range []int{1, 1<<20 - 1, 1 << 20, 1<<20 + 1, c.longest} {
				want := ucp.Route{Protocol: c.protocol, Transports: []string{c.via, "cuda_copy"}}
				require.Equal(t, want, p.transfer(t, c.from, c.to, size, i%2 == 0), "%d bytes", size)
			}
			require.Empty(t, p.log.String())
		})
	}
}

// With more than two processors, goroutines copy between the heap and the stages.
func TestStagesAreCopiedOnSeveralCores(t *testing.T) {
	gputest.Require(t)
	setProcessors(t, 4)
	p := newPair(t, "all")
	require.Equal(t, "rndv_stage_host", p.transfer(t, heap, device, moreThanAllStages, false).Protocol)
	require.Equal(t, "rndv_stage_host", p.transfer(t, device, heap, moreThanAllStages, true).Protocol)

	src, dst := bufferOf(t, device, noise(1, moreThanAllStages)), make([]byte, moreThanAllStages)
	sent, received := p.a.PostSend(1, src), p.b.PostRecv(1, ucp.Exact, ucm.Bytes(dst))
	for !p.workerB.IsCopying() && !received.Test() {
		runtime.Gosched()
	}
	received.Cancel()
	_, recvErr := received.Wait(t.Context())
	clear(dst)
	_, sendErr := sent.Wait(t.Context())
	require.Equal(t, recvErr == nil, sendErr == nil, "the receive: %v; the send: %v", recvErr, sendErr)
	eventually(t, func() bool { return !p.workerB.IsCopying() })
	requireSame(t, make([]byte, len(dst)), dst)
}

func TestStagesAreBoundedAndGoWhenIdle(t *testing.T) {
	gputest.Require(t)
	p := newPair(t, "^cuda_ipc")
	want := noise(1, large)
	src := bufferOf(t, device, want)
	var requests []ucp.Request
	var dsts []ucm.Buffer
	for range 5 {
		dsts = append(dsts, bufferOf(t, device, make([]byte, large)))
		requests = append(requests, p.a.PostSend(1, src), p.b.PostRecv(1, ucp.Exact, dsts[len(dsts)-1]))
	}
	for _, r := range requests {
		wait(t, r)
	}
	made, idle := p.workerB.Stages()
	require.LessOrEqual(t, made, memcopy.HostStageWindow)
	require.Equal(t, made, idle)
	for _, dst := range dsts {
		requireSame(t, want, contentOf(t, dst))
	}
	eventually(t, func() bool {
		made, _ := p.workerB.Stages()
		return made == 0 && p.workerB.Idle()
	})
}

func TestWithoutStagesFramesTakeOver(t *testing.T) {
	gputest.Require(t)
	p := newPair(t, "^cuda_ipc")
	release := p.workerB.ExhaustStages()
	require.Equal(t, "rndv_pipeline", p.transfer(t, device, device, large, false).Protocol)
	require.Equal(t, 2, p.log.count("all 128 stages in host memory are in use"))
	release()
	require.Equal(t, "rndv_stage_host", p.transfer(t, device, device, large, false).Protocol)
}

// A frozen sender holds only stages, so the receive ends at once, and what it writes
// later harms neither that buffer nor the next message.
func TestAFrozenSenderCannotHoldAStagedReceive(t *testing.T) {
	gputest.Require(t)
	p := newPair(t, "^cuda_ipc")
	old := noise(2, large)
	dst := bufferOf(t, device, old)
	sent := p.a.PostSend(1, bufferOf(t, device, noise(1, large)))
	p.awaitDelivery(t)
	thaw := p.workerA.Freeze()
	received := p.b.PostRecv(1, ucp.Exact, dst)
	received.Cancel()
	err := failure(t, received)
	made, idle := p.workerB.Stages()
	thaw()
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, err, &ucp.BusyError{})
	require.Equal(t, []int{4, 0}, []int{made, idle})

	require.ErrorIs(t, failure(t, sent), ucp.ErrAborted)
	p.transfer(t, device, device, moreThanAllStages, false)
	requireSame(t, old, contentOf(t, dst))
}

func TestStagesThatALostPeerHadAreNotUsedAgain(t *testing.T) {
	gputest.Require(t)
	p := newPair(t, "^cuda_ipc")
	sent := p.a.PostSend(1, bufferOf(t, device, noise(1, large)))
	p.awaitDelivery(t)
	dst := bufferOf(t, device, noise(2, large))
	thaw := p.workerA.Freeze()
	received := p.b.PostRecv(1, ucp.Exact, dst)
	err := p.b.Abort()
	made, _ := p.workerB.Stages()
	thaw()
	require.NoError(t, err)
	require.Zero(t, made)
	require.ErrorIs(t, failure(t, received), ucp.ErrClosed)
	require.ErrorIs(t, failure(t, sent), ucp.ErrPeerLost)
}

func TestGPUMemoryUsesBounceBuffersOverTCP(t *testing.T) {
	gputest.Require(t)
	p := newPair(t, "tcp")
	ctx := testContext(t)
	for i, size := range []int{256<<10 - 1, 256 << 10, 1<<20 + 1, large} {
		p.transfer(t, device, device, size, i%2 == 0)
		p.transfer(t, heap, device, size, i%2 == 1)
	}
	target := bufferOf(t, device, make([]byte, large))
	region, err := p.workerB.Expose(target, ucp.Read|ucp.Write)
	require.NoError(t, err)
	remote, err := p.a.Attach(ctx, region.Key())
	require.NoError(t, err)
	want, back := noise(3, large), bufferOf(t, device, make([]byte, large))
	require.NoError(t, remote.Put(ctx, 0, bufferOf(t, device, want)))
	require.NoError(t, remote.Get(ctx, 0, back))
	requireSame(t, want, contentOf(t, target))
	requireSame(t, want, contentOf(t, back))
	for _, w := range []*ucp.Worker{p.workerA, p.workerB} {
		eventually(t, func() bool {
			made, idle := w.Stages()
			return made == idle
		})
	}
	require.Empty(t, p.log.String())
}

func TestOneSideIssuesEveryCopyOnASharedGPU(t *testing.T) {
	gputest.Require(t)
	for _, dialerFirst := range []bool{false, true} {
		p := newPair(t, "all") // a has dialed
		if dialerFirst {
			p.a, p.b = p.b, p.a
		}
		p.transfer(t, device, device, large, false)
		pair{a: p.b, b: p.a}.transfer(t, device, device, large, false)
		for _, size := range []int{8, 4 << 10, 1 << 20, 1 << 30} {
			receiver, sender := p.b.Copiers(device, device, size)
			require.Equal(t, []bool{true, false}, []bool{receiver, sender}, "%d bytes to the first receiver", size)
			receiver, sender = p.a.Copiers(device, device, size)
			require.Equal(t, []bool{false, true}, []bool{receiver, sender}, "%d bytes from it", size)
		}
	}
	// With one GPU buffer, its owner copies, and the other process needs no context.
	p := newPair(t, "all")
	for _, e := range []*ucp.Endpoint{p.a, p.b} {
		receiver, sender := e.Copiers(shared, device, large)
		require.Equal(t, []bool{true, false}, []bool{receiver, sender})
		receiver, sender = e.Copiers(device, shared, large)
		require.Equal(t, []bool{false, true}, []bool{receiver, sender})
	}
}

func TestManySmallGPUMessagesEachArriveWhole(t *testing.T) {
	gputest.Require(t)
	const count, pitch = 300, 1000
	p := newPair(t, "all", ucp.WithProtocols("rndv_mapped"))
	content, want := noise(1, count*pitch), noise(2, count*pitch)
	src, dst := bufferOf(t, device, content), bufferOf(t, device, want)
	var requests []ucp.Request
	for i := range count {
		n := 1 + 3*i
		copy(want[i*pitch+i%7:], content[i*pitch:][:n])
		requests = append(requests, p.a.PostSend(1, src.Sub(i*pitch, n)), p.b.PostRecv(1, ucp.Exact, dst.Sub(i*pitch+i%7, n)))
	}
	for _, r := range requests {
		wait(t, r)
	}
	requireSame(t, want, contentOf(t, dst))
}

func TestALaterPieceOfAGPUBatchWins(t *testing.T) {
	gputest.Require(t)
	p := newPair(t, "all")
	ctx := testContext(t)
	const count, n = 40, 4096
	content := noise(1, 2*count*n)
	src, target := bufferOf(t, device, content), bufferOf(t, device, make([]byte, n+count))
	region, err := p.workerB.Expose(target, ucp.Write)
	require.NoError(t, err)
	remote, err := p.a.Attach(ctx, region.Key())
	require.NoError(t, err)
	want := make([]byte, n+count)
	var pieces []ucp.Piece
	for i := range count {
		pieces = append(pieces, ucp.Piece{Offset: count - i, Buffer: src.Sub(2*i*n, n)})
		copy(want[count-i:], content[2*i*n:][:n])
	}
	require.NoError(t, remote.PutBatch(ctx, pieces))
	require.NoError(t, remote.Flush(ctx))
	requireSame(t, want, contentOf(t, target))
}
