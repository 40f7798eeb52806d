//go:build cgo

package gpu

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucp"
)

func (p *pair) checkReuse(t *testing.T, kind string) {
	other := p.mapper.alloc(t, malloc, large)
	seen, reused := map[uintptr]bool{}, false
	for _, n := range []int{large, large, 2 << 20, large} {
		owned := p.owner.alloc(t, kind, n)
		p.exchange(t, owned, other.sub(0, n), mapped)
		p.owner.free(t, owned)
		reused = reused || seen[owned.Addr]
		seen[owned.Addr] = true
	}
	if kind == malloc || kind == sharedPool && !gputest.Real() {
		assert.True(t, reused, "no address was used again")
	}
}

func TestThePeerSeesNewDataAtAReusedAddress(t *testing.T) {
	p := newPair(t, nil)
	for _, kind := range []string{malloc, virtual, sharedPool} {
		t.Run(kind, func(t *testing.T) { p.checkReuse(t, kind) })
	}
	t.Run("a pool that lives on", func(t *testing.T) {
		neighbour, other := p.owner.alloc(t, sharedPool, 1<<20), p.mapper.alloc(t, malloc, 1<<20)
		p.exchange(t, neighbour, other, mapped)
		p.checkReuse(t, sharedPool)
		p.exchange(t, neighbour, other, mapped)
	})
	p.assertQuiet(t)
}

// checkReturn checks that freed memory returns to the GPU after the function use has made the
// mapper map it. The endpoint is kept busy, because an idle endpoint drops its mappings anyway.
func (p *pair) checkReturn(t *testing.T, kind string, use func(owned, other Memory)) {
	n := large
	if gputest.Real() {
		n = 64 << 20
	}
	held := func() int { return callPeer[int](t, p.mapper, "Held", true) }
	owned, other := p.owner.alloc(t, kind, n), p.mapper.alloc(t, malloc, n)
	ping, pong := p.owner.alloc(t, pinned, 8), p.mapper.alloc(t, pinned, 8)
	goal := held()
	use(owned, other)
	if gputest.Real() {
		goal = held() - n*9/10
	}
	p.owner.free(t, owned)
	freed := time.Now()
	for now := held(); now > goal; now = held() {
		require.Less(t, time.Since(freed), testTimeout()/4, "%d is held, and at most %d should be", now, goal)
		p.exchange(t, ping, pong, "")
		time.Sleep(10 * time.Millisecond)
	}
	t.Logf("the memory was back after %s", time.Since(freed))
	if gputest.Real() {
		assert.Less(t, time.Since(freed), time.Second)
	}
}

func TestFreedMemoryGoesBackToTheGPU(t *testing.T) {
	p := newPair(t, nil)
	for _, kind := range []string{malloc, virtual, sharedPool} {
		t.Run(kind, func(t *testing.T) {
			p.checkReturn(t, kind, func(owned, other Memory) { p.exchange(t, owned, other, mapped) })
		})
		t.Run(kind+" that is still attached", func(t *testing.T) {
			p.checkReturn(t, kind, func(owned, other Memory) {
				callPeer[bool](t, p.mapper, "Attach", callPeer[string](t, p.owner, "Expose", owned))
				assert.Contains(t, callPeer[ucp.Route](t, p.mapper, "Put", Content{other, 1}).Transports, "cuda_ipc")
				callPeer[bool](t, p.owner, "Check", Content{owned, 1})
				callPeer[string](t, p.owner, "Expose", Memory{})
			})
		})
	}
	p.assertQuiet(t)
}

func TestWatchingForFreesCostsAnIdleProcessLittle(t *testing.T) {
	p := newPair(t, nil)
	var owned []Memory
	other := p.mapper.alloc(t, malloc, large)
	for _, kind := range []string{malloc, virtual, sharedPool} {
		owned = append(owned, p.owner.alloc(t, kind, large))
		p.exchange(t, owned[len(owned)-1], other, mapped)
	}
	const window = time.Second
	var used time.Duration
	for try := 0; try < 10 && (try == 0 || used >= window/100); try++ { // the first window may include the time before the process goes idle
		before := p.owner.usage(t).CPU
		time.Sleep(window)
		used = p.owner.usage(t).CPU - before
	}
	assert.Less(t, used, window/100)
	for _, m := range owned { // the mapper has dropped its mappings by now
		p.exchange(t, m, other, mapped)
	}
	p.assertQuiet(t)
}
