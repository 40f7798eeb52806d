//go:build cgo

package cuda_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

const batchSpace = 32 << 20

// checkBatches copies pieces of every alignment between two ranges of batchSpace bytes.
func checkBatches(t *testing.T, dst, src uintptr) {
	s, random := newStream(t, gputest.Require(t)), rand.New(rand.NewPCG(1, 2))
	content, want := gputest.Noise(1, batchSpace), gputest.Noise(2, batchSpace)
	require.NoError(t, ucm.Copy(ucm.Pointer(src, batchSpace), ucm.Bytes(content)))
	require.NoError(t, ucm.Copy(ucm.Pointer(dst, batchSpace), ucm.Bytes(want)))
	for _, shape := range []struct{ count, longest int }{{0, 1}, {1, 9}, {8, 900_000}, {9, 40}, {32, 128}, {33, 128}, {20, 300}, {128, 60_000}, {129, 5000}, {1000, 70}, {3, 8 << 20}, {2, 15 << 20}} {
		var copies []accel.Copy
		for to := 0; len(copies) < shape.count; {
			to += random.IntN(17)
			from, n := random.IntN(4<<20), random.IntN(shape.longest+1)
			if random.IntN(2) == 0 {
				from = from&^15 | to&15
			}
			copies = append(copies, accel.Copy{Dst: dst + uintptr(to), Src: src + uintptr(from), Len: n})
			to += copy(want[to:], content[from:from+n])
		}
		require.NoError(t, errors.Join(s.(accel.Batcher).CopyBatch(copies), await(s.Record())))
		require.True(t, bytes.Equal(want, gputest.Read(t, ucm.Pointer(dst, batchSpace))), "%+v", shape)
	}
}

func TestABatchCopiesItsRangesAndNoMore(t *testing.T) {
	d := gputest.Require(t)
	checkBatches(t, alloc(t, d, accel.DeviceMemory, batchSpace), alloc(t, d, accel.ManagedMemory, batchSpace))
}

func TestABatchReachesPoolsAndOtherContexts(t *testing.T) {
	d := gputest.Require(t)
	theirs, ours := cudatest.NewContext(t), alloc(t, d, accel.DeviceMemory, batchSpace)
	checkBatches(t, ours, theirs.Alloc(batchSpace))
	checkBatches(t, theirs.AllocPooled(batchSpace), ours)
}

func TestABatchNeedsNoKernel(t *testing.T) {
	gputest.InNewProcess(t, func() {
		t.Setenv("CUDA_DISABLE_PTX_JIT", "1")
		d := gputest.Require(t)
		checkBatches(t, alloc(t, d, accel.DeviceMemory, batchSpace), alloc(t, d, accel.DeviceMemory, batchSpace))
	})
}

func TestEachOfManyStreamsSignalsItsOwnBatches(t *testing.T) {
	d := gputest.Require(t)
	const streams, n = 300, 10_000 // more than there are signals
	content := gputest.Noise(1, n)
	src, dst := gputest.Alloc(t, memtype.CUDA, content), gputest.Alloc(t, memtype.CUDA, make([]byte, 2*streams*n))
	var events []accel.Event
	for i := range streams {
		s := newStream(t, d)
		for _, slot := range []int{2 * i, 2*i + 1} {
			require.NoError(t, s.(accel.Batcher).CopyBatch([]accel.Copy{{Dst: dst.Pointer() + uintptr(slot*n), Src: src.Pointer(), Len: n}}))
			event, err := s.Record()
			require.NoError(t, err)
			events = append(events, event)
		}
	}
	for slot, event := range events {
		require.NoError(t, await(event, nil))
		require.True(t, bytes.Equal(content, gputest.Read(t, dst.Sub(slot*n, n))), "batch %d", slot)
	}
}

func TestABatchPastItsAllocationIsRefused(t *testing.T) {
	d := gputest.Require(t)
	s, device := newStream(t, d), alloc(t, d, accel.DeviceMemory, 2<<20)
	assertOneLine(t, s.(accel.Batcher).CopyBatch([]accel.Copy{{Dst: device + 2<<20 - 8, Src: device, Len: 16}}), "CUDA_ERROR_INVALID_VALUE")
	assert.NoError(t, s.Synchronize())
}

func smallCopies(t testing.TB, count, n int) []accel.Copy {
	device := gputest.Alloc(t, memtype.CUDA, make([]byte, (count+1)*n)).Pointer()
	copies := make([]accel.Copy, count)
	for i := range copies {
		copies[i] = accel.Copy{Dst: device + uintptr((i+1)*n), Src: device, Len: n}
	}
	return copies
}

func TestABatchDoesNotAllocate(t *testing.T) {
	s, copies := newStream(t, gputest.Require(t)), smallCopies(t, 200, 8)
	assert.Zero(t, testing.AllocsPerRun(20, func() {
		if err := errors.Join(s.(accel.Batcher).CopyBatch(copies), s.Synchronize()); err != nil {
			t.Fatal(err)
		}
	}))
}

func BenchmarkCopyBatch(b *testing.B) {
	s := newStream(b, gputest.Require(b))
	for _, n := range []int{8, 256 << 10} {
		for _, count := range []int{1, 8, 128} {
			copies := smallCopies(b, count, n)
			b.Run(fmt.Sprintf("%dx%d/batch", count, n), func(b *testing.B) {
				for b.Loop() {
					require.NoError(b, errors.Join(s.(accel.Batcher).CopyBatch(copies), s.Synchronize()))
				}
			})
			b.Run(fmt.Sprintf("%dx%d/plain", count, n), func(b *testing.B) {
				for b.Loop() {
					for _, c := range copies {
						require.NoError(b, s.Copy(c.Dst, c.Src, c.Len))
					}
					require.NoError(b, s.Synchronize())
				}
			})
		}
	}
}
