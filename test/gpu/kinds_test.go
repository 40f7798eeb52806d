//go:build cgo

package gpu

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/ucp"
)

// exchangeParts transfers a whole allocation, and then parts of it. The bytes around each part must
// not change.
func (p *pair) exchangeParts(t *testing.T, kind, protocol string) {
	owned, other := p.owner.alloc(t, kind, large), p.mapper.alloc(t, kind, large)
	p.exchange(t, owned, other, protocol)
	const off = cudatest.VirtualChunk - 5
	for _, n := range []int{1, 8, 70_000, 1<<20 + 1} {
		margins := []Content{{owned.sub(off-64, 64), n}, {owned.sub(off+n, 64), n + 1}}
		for _, margin := range margins {
			callPeer[bool](t, p.owner, "Fill", margin)
		}
		p.exchange(t, owned.sub(off, n), other.sub(large-n, n), "")
		for _, margin := range margins {
			callPeer[bool](t, p.owner, "Check", margin)
		}
	}
}

func TestExportableMemoryIsMappedOnce(t *testing.T) {
	p := newPair(t, nil)
	for _, kind := range []string{malloc, virtual, sharedPool, otherContext} {
		t.Run(kind, func(t *testing.T) { p.exchangeParts(t, kind, mapped) })
	}
	// An endpoint that idles drops its mappings, which a loaded machine may bring about.
	for _, kind := range []string{malloc, virtual, sharedPool} {
		owned, other := p.owner.alloc(t, kind, large), p.mapper.alloc(t, malloc, large)
		var first, second Usage
		for try := 0; try < 10 && (try == 0 || second.Misses > first.Misses); try++ {
			p.exchange(t, owned, other, mapped)
			first = p.mapper.usage(t)
			p.exchange(t, owned.sub(1<<20, 2<<20), other.sub(0, 2<<20), mapped)
			second = p.mapper.usage(t)
		}
		assert.NotZero(t, first.Misses, kind)
		assert.Equal(t, first.Misses, second.Misses, kind)
		assert.Greater(t, second.Hits, first.Hits, kind)
	}
	p.assertQuiet(t)
}

func TestOtherMemoryTakesTheDevicePipeline(t *testing.T) {
	p := newPair(t, nil)
	for _, kind := range []string{defaultPool, virtualNoFD, managed} {
		t.Run(kind, func(t *testing.T) { p.exchangeParts(t, kind, staged) })
	}
	assert.Contains(t, p.owner.logged(), "its pool, like the default one, was not made for POSIX file descriptors")
	for _, kind := range []string{malloc, virtual, sharedPool, defaultPool} {
		p.exchange(t, p.owner.alloc(t, kind, large), p.mapper.alloc(t, pinned, large), "")
	}
}

func TestAHundredGoroutinesSendEveryKind(t *testing.T) {
	const goroutines, pitch = 100, 150_000
	p := newPair(t, nil)
	kinds := []string{malloc, virtual, sharedPool, defaultPool, otherContext}
	var owned, others []Memory
	for _, kind := range kinds {
		owned, others = append(owned, p.owner.alloc(t, kind, goroutines*pitch)), append(others, p.mapper.alloc(t, kind, goroutines*pitch))
	}
	var all sync.WaitGroup
	for i := range goroutines {
		n := 1 + i*i*15
		a, b := owned[i%len(kinds)].sub(i*pitch, n), others[i/len(kinds)%len(kinds)].sub(i*pitch+1, n)
		all.Go(func() {
			_, err := move(p.owner, p.mapper, a, b, 2*i)
			assert.NoError(t, err, "%+v to %+v", a, b)
			_, err = move(p.mapper, p.owner, b, a, 2*i+1)
			assert.NoError(t, err, "%+v to %+v", b, a)
		})
	}
	all.Wait()
}

func TestASegmentGrowsAndShrinks(t *testing.T) {
	const chunk = cudatest.VirtualChunk
	p := newPair(t, nil)
	other := p.mapper.alloc(t, malloc, 4*chunk)
	for _, step := range []struct {
		Resize
		first, count int
	}{
		{Resize{Map: []int{0, 1}}, 0, 2},
		{Resize{Map: []int{2, 3}}, 1, 3},
		{Resize{Unmap: []int{1}, Map: []int{1}}, 0, 3}, // only the middle is new
		{Resize{Unmap: []int{0, 3}}, 1, 2},
		{Resize{Map: []int{3, 4, 30_000}}, 1, 4},
		{Resize{Unmap: []int{1, 2, 3, 4}}, 30_000, 1},
		{Resize{Map: []int{1, 2}}, 1, 2},
	} {
		segment, n := callPeer[Memory](t, p.owner, "Resize", step.Resize), step.count*chunk-2
		p.exchange(t, segment.sub(step.first*chunk+1, n), other.sub(0, n), mapped)
	}
	p.assertQuiet(t)
}

// In the second round a stale mapping conflicts with the new one, and it cannot be closed while a
// stream is blocked.
func TestAHeldStreamDoesNotStallANewMapping(t *testing.T) {
	p := newPair(t, nil)
	other := p.mapper.alloc(t, malloc, large)
	for _, kind := range []string{malloc, virtual, sharedPool} {
		for range 2 {
			owned := p.owner.alloc(t, kind, large)
			p.seed++
			sent := p.owner.client.Go("Peer.Send", Content{owned, p.seed}, new(bool), nil)
			t.Log(kind, callPeer[ucp.Route](t, p.mapper, "RecvOnStream", Content{other, p.seed}))
			require.NoError(t, (<-sent.Done).Error)
			p.owner.free(t, owned)
		}
	}
}
