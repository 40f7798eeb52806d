package rdma

import (
	"bytes"
	"io"
	"runtime/debug"
	"runtime/pprof"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

var onlyRDMA = ucp.WithTransports("rdma")

func TestManyGoroutinesUnderTheProfilerAndTheCollector(t *testing.T) {
	s := newFixture(t)
	p := s.connect(s.worker(onlyRDMA), s.worker(onlyRDMA))
	defer debug.SetGCPercent(debug.SetGCPercent(1))
	if pprof.StartCPUProfile(io.Discard) == nil { // it fails if profiling is already on
		defer pprof.StopCPUProfile()
	}
	var all sync.WaitGroup
	for tag := range ucp.Tag(64) {
		all.Go(func() {
			for _, size := range []int{8, 3000, 300_000} {
				want, got := gputest.Noise(int(tag), size), make([]byte, size)
				assert.NoError(t, ucp.WaitAll(s.ctx, p.near.PostSend(tag, ucm.Bytes(want)), p.far.PostRecv(tag, ucp.Exact, ucm.Bytes(got))))
				assert.True(t, bytes.Equal(want, got), "%d bytes with tag %d", size, tag)
			}
		})
	}
	all.Wait()
}

func TestASleepingReceiverHoldsNoMoreThanItsCaps(t *testing.T) {
	const capBytes, capMessages, count, size = 64 << 10, 100, 300, 4 << 10
	s := newFixture(t)
	p := s.connect(s.worker(onlyRDMA), s.worker(onlyRDMA, ucp.WithUnmatchedBytes(capBytes), ucp.WithUnmatchedMessages(capMessages)))
	var sends []ucp.Request
	for i := range count {
		sends = append(sends, p.near.PostSend(0, noise(i, size)))
	}
	s.awaitLog("WEFT_UNMATCHED_MESSAGES", 1)
	s.await("the cap", func() bool { return ucp.ReadStats().UnmatchedMessages == capMessages })
	require.LessOrEqual(t, ucp.ReadStats().UnmatchedBytes, capBytes)

	_, err := p.attach(ucm.Slice(make([]uint64, 1))).FetchAdd64(s.ctx, 0, 1) // while the messages are stalled
	require.NoError(t, err)
	got := ucm.Bytes(make([]byte, size))
	for i := range count {
		_, err := p.far.Recv(s.ctx, 0, ucp.Exact, got)
		require.NoError(t, err)
		s.requireSame(noise(i, size), got)
	}
	require.NoError(t, ucp.WaitAll(s.ctx, sends...))
}
