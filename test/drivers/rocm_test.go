//go:build cgo

package drivers_test

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/hiptest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

const large = 1<<20 + 5

func TestROCmMemoryMeetsEveryOtherTypeOnEveryPath(t *testing.T) {
	hiptest.On(t, hiptest.SmallBAR, func() {
		for _, transports := range []string{"all", "^rocm_ipc", "tcp"} {
			p := newPair(t, transports)
			for _, other := range []memtype.Type{memtype.Host, memtype.ROCm, memtype.ROCmManaged, memtype.CUDA} {
				t.Run(transports+" "+other.String(), func(t *testing.T) {
					ours, theirs := buffer(t, memtype.ROCm, large), buffer(t, other, large)
					for _, n := range []int{8, 24 << 10, large} {
						assert.Contains(t, p.transfer(t, ours.Sub(0, n), theirs.Sub(0, n)), "rocm_copy")
						assert.Contains(t, p.transfer(t, theirs.Sub(0, n), ours.Sub(0, n)), "rocm_copy")
					}
				})
			}
			assert.Empty(t, p.log.String())
		}
	})
}

func TestSmallROCmMessagesGoThroughALargeBAR(t *testing.T) {
	hiptest.On(t, hiptest.LargeBAR, func() {
		p := newPair(t, "all")
		src, dst := buffer(t, memtype.ROCm, large), buffer(t, memtype.ROCm, large)
		assert.Contains(t, p.transfer(t, src.Sub(0, 8), dst.Sub(0, 8)), "rocm_gdr")
		assert.Equal(t, 1, hiptest.Call(t, "hip_double_take_hdp_flush"))
		assert.Contains(t, p.transfer(t, src, dst), "rocm_ipc")
		assert.Zero(t, hiptest.Call(t, "hip_double_take_hdp_flush"))
		assert.Empty(t, p.log.String())

		behindASmallOne := buffer(t, memtype.ROCm, 8, ucm.OnDevice(1))
		assert.Contains(t, p.transfer(t, src.Sub(0, 8), behindASmallOne), "rocm_copy")
		assert.Contains(t, p.log.String(), "Resizable BAR")
	})
}

func TestROCmTransfersKeepTheirPlaceOnAStream(t *testing.T) {
	hiptest.On(t, hiptest.SmallBAR, func() {
		p := newPair(t, "all")
		for _, n := range []int{8, large} {
			want := gputest.Noise(n, n)
			content, out := gputest.Alloc(t, memtype.ROCm, want), buffer(t, memtype.ROCm, n)
			src, dst := buffer(t, memtype.ROCm, n), buffer(t, memtype.ROCm, n)
			producer, consumer := hiptest.NewStream(t, ^uintptr(0)), hiptest.NewStream(t, 0)

			received := p.to.PostRecv(1, ucp.Exact, dst, ucp.OnStream(consumer))
			hiptest.QueueCopy(t, consumer, out.Pointer(), dst.Pointer(), n)
			require.NotZero(t, hiptest.Call(t, "hipStreamQuery", consumer))
			hiptest.QueueCopy(t, producer, src.Pointer(), content.Pointer(), n)
			require.NoError(t, p.from.Send(testContext(t), 1, src, ucp.OnStream(producer)))
			_, err := received.Wait(testContext(t))
			require.NoError(t, err)
			require.Zero(t, hiptest.Call(t, "hipStreamSynchronize", consumer))
			require.True(t, bytes.Equal(want, gputest.Read(t, out)))
		}
	})
}

func TestROCmMemoryCrossesProcesses(t *testing.T) {
	hiptest.On(t, hiptest.SmallBAR, func() { checkTwoProcesses(t) })
}

func TestROCmMemoryCrossesProcessesWithVersion5(t *testing.T) {
	hiptest.On(t, hiptest.Version5, func() { checkTwoProcesses(t) })
}

// checkTwoProcesses has a child send from new memory at one address, and at last from a pool.
func checkTwoProcesses(t *testing.T) {
	const parent, rounds = "DRIVERS_TEST_PARENT", 4
	log := new(warnings)
	w, ctx := newWorker(t, log, "all"), testContext(t)
	if text := os.Getenv(parent); text != "" {
		address, err := ucp.ParseAddress(text)
		require.NoError(t, err)
		e, err := w.Connect(ctx, address)
		require.NoError(t, err)
		for round, allocator := range [rounds]string{"hipMalloc", "hipMalloc", "hipMalloc", "hipMallocAsync"} {
			src := ucm.Pointer(hiptest.Make(t, allocator, large, 0), large)
			require.NoError(t, ucm.Copy(src, ucm.Bytes(gputest.Noise(round, large))))
			require.NoError(t, e.Send(ctx, 1, src))
			require.Zero(t, hiptest.Call(t, "hipFree", src.Pointer()))
		}
		return
	}

	var output bytes.Buffer
	child := exec.CommandContext(ctx, "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), parent+"="+addressOf(t, w).Encode()), &output, &output
	require.NoError(t, child.Start())
	defer func() { assert.NoError(t, child.Wait(), "%s", &output) }()
	dst := buffer(t, memtype.ROCm, large)
	for round := range rounds {
		var route ucp.Route
		_, err := w.Recv(ctx, 1, ucp.Exact, dst, ucp.ReportRoute(&route))
		require.NoError(t, err)
		assert.Equal(t, []string{"rocm_ipc", "rocm_copy"}, route.Transports, "round %d", round)
		assert.True(t, bytes.Equal(gputest.Noise(round, large), gputest.Read(t, dst)), "round %d", round)
	}
	assert.Empty(t, log.String())
}
