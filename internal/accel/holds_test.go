package accel

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// hold returns whether the stream has been let go.
func (h *BlockedStreams) hold(probe func()) (free *atomic.Bool, release func() error) {
	free = new(atomic.Bool)
	return free, h.Begin(func() { free.Store(true) }, probe, func(error) {})
}

func TestAHoldLastsWhileTheDriverAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h BlockedStreams
		free, release := h.hold(func() { time.Sleep(stallPatience / 2) })
		h.StartStallTimer().Stop()
		time.Sleep(time.Hour)
		assert.False(t, free.Load())
		assert.NoError(t, release())
		assert.True(t, free.Load())
		time.Sleep(stallPatience)
		h.mu.Lock()
		defer h.mu.Unlock()
		assert.Nil(t, h.canary, "an idle process has no timer")
	})
}

func TestAStallBreaksEveryHold(t *testing.T) {
	for name, c := range map[string]struct{ probe, copy bool }{"of the driver": {probe: true}, "of a copy": {copy: true}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var h BlockedStreams
				probe := func() {
					if c.probe {
						time.Sleep(2 * stallPatience)
					}
				}
				first, releaseFirst := h.hold(probe)
				second, releaseSecond := h.hold(probe)
				if c.copy {
					h.StartStallTimer()
				}
				time.Sleep(3 * stallPatience)
				assert.True(t, first.Load() && second.Load())
				assert.ErrorIs(t, releaseFirst(), ErrStalled)
				assert.ErrorIs(t, releaseSecond(), ErrStalled)
			})
		})
	}
}

func TestATransferIsStoppedBeforeItsStreamGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			h    BlockedStreams
			free atomic.Bool
		)
		stopped := make(chan error)
		release := h.Begin(func() { free.Store(true) }, func() {}, func(cause error) { stopped <- cause })
		h.StartStallTimer()
		assert.ErrorIs(t, <-stopped, ErrStalled)
		assert.False(t, free.Load())
		assert.NoError(t, release())
		assert.True(t, free.Load())
	})
}

func TestADrainNeverOverlapsAHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h BlockedStreams
		start, drained := time.Now(), make(chan time.Duration, 1)
		_, releaseFirst := h.hold(func() {})
		go func() {
			assert.NoError(t, h.Drain(func() error {
				drained <- time.Since(start)
				time.Sleep(time.Minute)
				return nil
			}))
		}()
		time.Sleep(time.Minute)
		_, releaseSecond := h.hold(func() {})
		assert.NoError(t, releaseFirst())
		time.Sleep(time.Minute)
		assert.NoError(t, releaseSecond())
		assert.Equal(t, 2*time.Minute, <-drained)
		_, releaseThird := h.hold(func() {})
		assert.Equal(t, 3*time.Minute, time.Since(start))
		assert.NoError(t, releaseThird())
	})
}
