//go:build cgo

package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/gputest"
)

var methods = map[string]accel.AllocMethod{"virtual": accel.VirtualMemory, "shared pool": accel.SharedPool, "default pool": accel.DefaultPool}

func TestEachMethodGivesMemoryThatChunksCover(t *testing.T) {
	d := gputest.Require(t)
	for name, how := range methods {
		for _, n := range []int{1, 7<<20 + 1} {
			addr, free, err := d.(accel.Allocator).AllocAs(0, how, n)
			require.NoError(t, err, name)
			assert.NoError(t, roundTrip(d, addr, gputest.Noise(n, n)), name)
			assert.False(t, query(t, d, addr).Exportable, name)

			chunks, err := d.(accel.FileSharer).Chunks(nil, 0, addr, n)
			require.NoError(t, err, name)
			end := addr
			for _, c := range chunks {
				assert.Equal(t, end, c.Base, "%s: %+v", name, chunks)
				assert.Equal(t, how != accel.DefaultPool, c.Exportable, "%s: %+v", name, c)
				assert.Equal(t, how != accel.VirtualMemory, c.Pool != 0, "%s: %+v", name, c)
				end += uintptr(c.Size)
			}
			assert.GreaterOrEqual(t, int(end-addr), n, name)
			assert.Equal(t, how == accel.VirtualMemory && n > 1, len(chunks) > 1, "%s: %+v", name, chunks)
			assert.NoError(t, free(), name)
		}
	}
}

func TestChunksStopAtAGap(t *testing.T) {
	d := gputest.Require(t)
	addr, free, err := d.(accel.Allocator).AllocAs(0, accel.VirtualMemory, 200<<20)
	require.NoError(t, err)
	chunks, err := d.(accel.FileSharer).Chunks(nil, 0, addr+1, 200<<20-1)
	require.NoError(t, err)
	assert.Len(t, chunks, 10)
	_, err = d.(accel.FileSharer).Chunks(nil, 0, addr+1, 200<<20)
	assert.Error(t, err)
	assert.NoError(t, free())
}

func TestAllocAsFailures(t *testing.T) {
	a := gputest.Require(t).(accel.Allocator)
	for name, how := range methods {
		_, _, err := a.AllocAs(0, how, 0)
		assert.ErrorContains(t, err, "cannot allocate 0 bytes", name)
		_, _, err = a.AllocAs(99, how, 1)
		assert.ErrorContains(t, err, "no device 99", name)
	}
	_, _, err := a.AllocAs(0, 99, 1)
	assert.ErrorContains(t, err, "no method")
}

// Peers drop a mapping when its chunk no longer reads the same.
func TestChunkAttributes(t *testing.T) {
	d := gputest.Require(t)
	const n = 5 << 20
	for name, how := range methods {
		for range 2 {
			addr, free, err := d.(accel.Allocator).AllocAs(0, how, n)
			require.NoError(t, err, name)
			report := func(when string) {
				chunks, chunksErr := d.(accel.FileSharer).Chunks(nil, 0, addr, n)
				a, err := d.Query(addr + n - 1)
				t.Logf("%s at %d, %s: chunks %+v (%v), allocation %+v (%v)", name, addr, when, chunks, chunksErr, a, err)
			}
			report("live")
			require.NoError(t, free(), name)
			report("freed")
		}
	}
}

func BenchmarkChunks(b *testing.B) {
	d := gputest.Require(b)
	for name, how := range methods {
		b.Run(name, func(b *testing.B) {
			addr, free, err := d.(accel.Allocator).AllocAs(0, how, 64<<20)
			require.NoError(b, err)
			var chunks []accel.Chunk
			for b.Loop() {
				chunks, err = d.(accel.FileSharer).Chunks(chunks[:0], 0, addr, 64<<20)
			}
			require.NoError(b, err)
			require.NoError(b, free())
		})
	}
}
