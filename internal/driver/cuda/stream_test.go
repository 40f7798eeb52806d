//go:build cgo

package cuda_test

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/gputest"
)

// await yields between queries, so that they come from several threads.
func await(event accel.Event, err error) error {
	for done := false; err == nil && !done; runtime.Gosched() {
		done, err = event.Done()
	}
	return err
}

// roundTrip copies content to device memory and back, on a new stream.
func roundTrip(d accel.Driver, device uintptr, content []byte) error {
	s, err := d.NewStream(0)
	if err != nil {
		return err
	}
	back := make([]byte, len(content))
	err = errors.Join(s.Copy(device, address(content), len(content)), s.Copy(address(back), device, len(back)), await(s.Record()))
	if err == nil && !bytes.Equal(content, back) {
		err = errors.New("the content changed")
	}
	return errors.Join(err, s.Close())
}

func newStream(t testing.TB, d accel.Driver) accel.Stream {
	s, err := d.NewStream(0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func TestAStreamRunsCopiesInOrder(t *testing.T) {
	const n = 1<<20 + 1
	d := gputest.Require(t)
	s, want, got := newStream(t, d), gputest.Noise(1, n), make([]byte, n)
	path := []uintptr{
		address(want), alloc(t, d, accel.DeviceMemory, n), alloc(t, d, accel.ManagedMemory, n),
		alloc(t, d, accel.DeviceMemory, n), address(got),
	}
	for i := range len(path) - 1 {
		require.NoError(t, s.Copy(path[i+1], path[i], n))
	}
	require.NoError(t, s.Synchronize())
	assert.Equal(t, want, got)
}

func TestACopyPastItsAllocationIsRefused(t *testing.T) {
	d := gputest.Require(t)
	small, large := alloc(t, d, accel.DeviceMemory, 2<<20), alloc(t, d, accel.DeviceMemory, 4<<20)
	assertOneLine(t, newStream(t, d).Copy(small, large, 4<<20), "cuMemcpyAsync", "CUDA_ERROR_INVALID_VALUE")
}

func TestEventsAreReused(t *testing.T) {
	d := gputest.Require(t)
	s, device := newStream(t, d), alloc(t, d, accel.DeviceMemory, 16)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		if err := errors.Join(s.Copy(device, device+8, 8), await(s.Record())); err != nil {
			t.Fatal(err)
		}
	}))
}

func TestAnEventOutlivesItsStream(t *testing.T) {
	d := gputest.Require(t)
	s, err := d.NewStream(0)
	require.NoError(t, err)
	device := alloc(t, d, accel.DeviceMemory, 16)
	require.NoError(t, s.Copy(device, device+8, 8))
	event, err := s.Record()
	require.NoError(t, s.Close())
	assert.NoError(t, await(event, err))

	_, recordErr := s.Record()
	for _, err := range []error{recordErr, s.Copy(device, device+8, 8), s.Synchronize(), s.Close()} {
		assert.ErrorContains(t, err, "closed")
	}
}

func TestManyGoroutinesRaceForTheFirstContext(t *testing.T) {
	gputest.InNewProcess(t, func() {
		d := gputest.Require(t)
		var all sync.WaitGroup
		for i := range 100 {
			all.Go(func() {
				content := gputest.Noise(i, 1000+i)
				if device, err := d.Alloc(0, accel.DeviceMemory, len(content)); assert.NoError(t, err) {
					assert.NoError(t, errors.Join(roundTrip(d, device, content), d.Free(0, device)))
				}
			})
		}
		all.Wait()
	})
}
