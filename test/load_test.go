package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

const (
	floodCount, floodSize = 300, 4 << 10
	busyGoroutines        = 64
)

func init() {
	roles["send a flood"] = func(ctx context.Context, e *ucp.Endpoint) error {
		var sends []ucp.Request
		for i := range floodCount {
			sends = append(sends, e.PostSend(tagData, ucm.Bytes(gputest.Noise(i, floodSize))))
		}
		remote, err := attachNext(ctx, e)
		if err == nil {
			_, err = remote.FetchAdd64(ctx, 0, 1)
		}
		fmt.Println("remote access ended with", err)
		return errors.Join(ucp.WaitAll(ctx, sends...), roles["echo"](ctx, e))
	}
	roles["echo on every tag"] = underProfiling(func(ctx context.Context, e *ucp.Endpoint, tag ucp.Tag) error {
		for b := ucm.Bytes(make([]byte, 1<<20)); ; {
			status, err := e.Recv(ctx, tag, ucp.Exact, b)
			if err == nil {
				err = e.Send(ctx, tag, b.Sub(0, status.Len))
			}
			if err != nil {
				return err
			}
		}
	})
}

// underProfiling runs work on many goroutines, which the profiler's signals and the
// collector keep interrupting.
func underProfiling(work func(context.Context, *ucp.Endpoint, ucp.Tag) error) func(context.Context, *ucp.Endpoint) error {
	return func(ctx context.Context, e *ucp.Endpoint) error {
		defer debug.SetGCPercent(debug.SetGCPercent(1))
		if pprof.StartCPUProfile(io.Discard) == nil { // it fails if profiling is already on
			defer pprof.StopCPUProfile()
		}
		var all sync.WaitGroup
		errs := make([]error, busyGoroutines)
		for i := range errs {
			all.Go(func() { errs[i] = work(ctx, e, ucp.Tag(i)) })
		}
		all.Wait()
		return errors.Join(errs...)
	}
}

func (p *peer) awaitOutput(text string) {
	p.host.t.Helper()
	require.Eventually(p.host.t, func() bool { return strings.Contains(p.output.String(), text) }, testTimeout, time.Millisecond)
}

func onEveryPath(t *testing.T, test func(t *testing.T, path string)) {
	for _, path := range everyPath {
		t.Run(path, func(t *testing.T) { test(t, path) })
	}
}

func TestManyGoroutinesUnderTheProfilerAndTheCollector(t *testing.T) {
	onEveryPath(t, func(t *testing.T, path string) {
		h := newHost(t)
		p := h.start("echo on every tag", path)
		require.NoError(t, underProfiling(func(ctx context.Context, e *ucp.Endpoint, tag ucp.Tag) error {
			for _, size := range []int{8, 3000, 40_000, 300_000} {
				want, got := gputest.Noise(int(tag), size), make([]byte, size)
				if err := ucp.WaitAll(ctx, e.PostSend(tag, ucm.Bytes(want)), e.PostRecv(tag, ucp.Exact, ucm.Bytes(got))); err != nil {
					return err
				}
				assert.True(t, bytes.Equal(want, got), "%d bytes with tag %d", size, tag)
			}
			return nil
		})(h.ctx, p.Endpoint))
		require.NotContains(t, p.output.String(), "DATA RACE")
	})
}

func TestASleepingReceiverHoldsNoMoreThanItsCaps(t *testing.T) {
	const capBytes, capMessages = 64 << 10, 100
	onEveryPath(t, func(t *testing.T, path string) {
		h := newHost(t, ucp.WithUnmatchedBytes(capBytes), ucp.WithUnmatchedMessages(capMessages))
		region, err := h.Expose(ucm.Slice(make([]uint64, 1)), ucp.Atomic)
		require.NoError(t, err)
		senders := []*peer{h.start("send a flood", path), h.start("send a flood", path)}
		for _, p := range senders {
			p.awaitOutput("WEFT_UNMATCHED_MESSAGES")
		}
		require.Eventually(t, func() bool { return ucp.ReadStats().UnmatchedMessages == 2*capMessages }, testTimeout, time.Millisecond)
		require.LessOrEqual(t, ucp.ReadStats().UnmatchedBytes, 2*capBytes)

		got := make([]byte, floodSize)
		for _, p := range senders {
			require.NoError(t, p.Send(h.ctx, tagControl, ucm.Bytes([]byte(region.Key().Encode()))))
			p.awaitOutput("remote access ended with <nil>") // while its messages are stalled
			for i := range floodCount {
				_, err := p.Recv(h.ctx, tagData, ucp.Exact, ucm.Bytes(got))
				require.NoError(t, err)
				require.True(t, bytes.Equal(gputest.Noise(i, floodSize), got), "message %d", i)
			}
		}
	})
}

// cpuTime returns what all threads of a process have used.
func cpuTime(t *testing.T, pid int) (total time.Duration) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	require.NoError(t, err)
	for _, thread := range threads {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, thread.Name()))
		if err != nil {
			t.Skip("the kernel does not count a thread's time:", err)
		}
		var nanoseconds int64
		_, err = fmt.Sscan(string(text), &nanoseconds)
		require.NoError(t, err)
		total += time.Duration(nanoseconds)
	}
	return total
}

func TestAnIdlePeerUsesLittleCPUAndMissesNoPing(t *testing.T) {
	onEveryPath(t, func(t *testing.T, path string) {
		t.Parallel()
		p := newHost(t).start("echo", path)
		p.roundTrip(memtype.Unknown, 0, large)
		const window = time.Second
		used := window
		for try := 0; try < 10 && used >= window/100; try++ { // the first window may include the time before the peer goes idle
			before := cpuTime(t, p.Process.Pid)
			time.Sleep(window)
			used = cpuTime(t, p.Process.Pid) - before
		}
		require.Less(t, used, window/100)
		for i := range 500 { // the gaps are around the spin time and the background goroutine's sleep
			time.Sleep(rand.N(time.Microsecond << rand.N(13)))
			p.roundTrip(memtype.Unknown, i, 8)
		}
	})
}
