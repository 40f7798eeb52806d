//go:build cgo

package cuda_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGraphIsGoneAfterItsDestructionAndItsLaunches(t *testing.T) {
	f := newEngineFixture(t, 16)
	_, err := f.WatchGraph(f.stream.Handle)
	require.ErrorContains(t, err, "not capturing")

	var isGone func() bool
	graph := f.stream.Capture(func() {
		f.stream.Fill(f.memory.Pointer(), 1, 16)
		isGone, err = f.WatchGraph(f.stream.Handle)
	})
	require.NoError(t, err)
	assert.Never(t, isGone, 10*time.Millisecond, time.Millisecond)
	resume := f.stream.Block()
	f.stream.Launch(graph)
	graph.Destroy()
	assert.Never(t, isGone, 10*time.Millisecond, time.Millisecond)
	resume()
	f.stream.Synchronize()
	assert.Eventually(t, isGone, 10*time.Second, time.Millisecond)
}
