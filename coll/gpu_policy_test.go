//go:build cgo

package coll

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/peer"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucs/memtype"
)

func TestOneRankWithoutKernelsMakesAllStage(t *testing.T) {
	gputest.Require(t)
	stream, onGPU := newStreams(t, 3), inMemory(func(int, bool) memtype.Type { return memtype.CUDA })
	for _, tc := range []testCase{{}, {posted: true, stream: stream}} {
		ctx, job, g := testContext(t), rand.Text(), make(group, 3)
		inParallel(len(g), func(rank int) error {
			driver := withSetting(settings.GPUDriver, []string{shared.ModeAuto, shared.ModeNone, shared.ModeAuto}[rank])
			g[rank] = joinRanks(t, job, len(g), []int{rank}, withTransports("all"), driver, recordWarnings)[0]
			return nil
		})
		tc.kind, tc.count, tc.memory = op.AllReduce, 9, onGPU
		assert.NotEqual(t, shared.Algorithm, tc.run(ctx, t, g))
		for rank, c := range g {
			assert.Equal(t, rank != 1, hasWarned(c, gpu.StagedWarning))
			assert.False(t, c.executor.kernels.CollectivesEnabled())
			assert.Nil(t, schedulerOf(c))
		}
		assert.ErrorContains(t, g[2].executor.kernels.Policy.KernelsOff, "rank 1 has WEFT_GPU_DRIVER=none")
	}
}

func TestGPUsThatCannotReachEachOtherStage(t *testing.T) {
	if gputest.Real() {
		t.Skip("needs the double")
	}
	gputest.InNewProcess(t, func() {
		t.Setenv("CUDA_DOUBLE_NO_PEERS", "1")
		gputest.Require(t)
		tc := testCase{kind: op.AllReduce, count: 9, inPlace: true, memory: onGPUs(t, 2, func(rank int) int { return rank })}
		assert.NotEqual(t, shared.Algorithm, tc.run(testContext(t), t, joinGroup(t, 2)))
	})
}

// twoSockets is a topology with the first two GPUs of the CUDA double on different sockets.
const twoSockets = `{"version":1,"nodes":[{"id":0,"socket":0,"cpus":"0"},{"id":1,"socket":1,"cpus":"1"}],
"bridges":[{"id":"pci0000:00"},{"id":"pci0000:80"}],"gpus":[
{"vendor":"nvidia","pci":"0000:3b:00.0","numa":0,"parent":"pci0000:00"},
{"vendor":"nvidia","pci":"0000:af:00.0","numa":1,"parent":"pci0000:80"}]}`

func TestKernelsAvoidAGPUThatTransfersAvoid(t *testing.T) {
	gputest.Require(t)
	if gputest.Real() {
		t.Skip("needs the double")
	}
	apart := filepath.Join(t.TempDir(), "topology.json")
	require.NoError(t, os.WriteFile(apart, []byte(twoSockets), 0o600))
	for _, c := range []struct {
		topology, transports string
		direct               bool
	}{{"", "all", true}, {apart, "all", false}, {"", "^cuda_ipc", false}} {
		t.Setenv(settings.TopologyFile, c.topology)
		tc := testCase{kind: op.AllReduce, count: 9, memory: onGPUs(t, 2, func(rank int) int { return rank })}
		ctx, g := testContext(t), joinGroup(t, 2, withTransports(c.transports))
		direct := []string{shared.Algorithm, peer.Algorithm}
		assert.Equal(t, c.direct, slices.Contains(direct, tc.run(ctx, t, g)), c)

		var calls Group
		from, to := tc.memory(t, 0, false, 8), tc.memory(t, 1, true, 8)
		streams := []uintptr{schedulerOf(g[0]).Stream(), schedulerOf(g[1]).Stream()}
		sent, received := g[0].PostSend(from, 1, calls.OnStream(streams[0])), g[1].PostRecv(to, 0, calls.OnStream(streams[1]))
		require.NoError(t, calls.Start(ctx))
		require.NoError(t, WaitAll(ctx, sent, received))
		assert.Equal(t, c.direct, schedulerOf(g[1]).RecvQueue(0).Counter.Launched == 1, c)
	}
}

func TestAFirstCallDoesNotWaitForItsStream(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, t *testing.T, c *Comm) {
		a := newApplication(t)
		resume := a.Block()
		first := a.sum(c, 2)
		require.NoError(t, WaitAll(ctx, c.PostSend(noBuffer, 1-c.Rank()), c.PostRecv(noBuffer, 1-c.Rank())))
		resume()
		a.requireSeen(t, 4)
		require.NoError(t, first.Wait(ctx))
		assert.Nil(t, schedulerOf(c))

		var algorithm string
		require.NoError(t, c.PostAllReduce(a.in, a.out, Uint8, Sum, OnStream(a.Handle), ReportAlgorithm(&algorithm)).Wait(ctx))
		assert.Equal(t, shared.Algorithm, algorithm)
	}, "")
}
