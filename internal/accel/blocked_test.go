package accel

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// block blocks a stream. free is set when the stream is unblocked.
func (b *BlockedStreams) block(probe func()) (free *atomic.Bool, release func() error) {
	free = new(atomic.Bool)
	return free, b.Begin(func() { free.Store(true) }, probe, func(error) {})
}

func TestAStreamStaysBlockedWhileTheDriverResponds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b BlockedStreams
		free, release := b.block(func() { time.Sleep(stallTimeout / 2) })
		b.StartStallTimer().Stop()
		time.Sleep(time.Hour)
		assert.False(t, free.Load())
		assert.NoError(t, release())
		assert.True(t, free.Load())
		time.Sleep(stallTimeout)
		b.mu.Lock()
		defer b.mu.Unlock()
		assert.Nil(t, b.probeTimer, "an idle process has no timer")
	})
}

func TestAStallUnblocksEveryStream(t *testing.T) {
	for name, c := range map[string]struct{ probe, copy bool }{"of the driver": {probe: true}, "of a copy": {copy: true}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var b BlockedStreams
				probe := func() {
					if c.probe {
						time.Sleep(2 * stallTimeout)
					}
				}
				first, releaseFirst := b.block(probe)
				second, releaseSecond := b.block(probe)
				if c.copy {
					b.StartStallTimer()
				}
				time.Sleep(3 * stallTimeout)
				assert.True(t, first.Load() && second.Load())
				assert.ErrorIs(t, releaseFirst(), ErrStalled)
				assert.ErrorIs(t, releaseSecond(), ErrStalled)
			})
		})
	}
}

func TestATransferIsStoppedBeforeItsStreamIsUnblocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			b    BlockedStreams
			free atomic.Bool
		)
		stopped := make(chan error)
		release := b.Begin(func() { free.Store(true) }, func() {}, func(cause error) { stopped <- cause })
		b.StartStallTimer()
		assert.ErrorIs(t, <-stopped, ErrStalled)
		assert.False(t, free.Load())
		assert.NoError(t, release())
		assert.True(t, free.Load())
	})
}

func TestADrainNeverRunsWhileAStreamIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b BlockedStreams
		start, drained := time.Now(), make(chan time.Duration, 1)
		_, releaseFirst := b.block(func() {})
		go func() {
			assert.NoError(t, b.Drain(func() error {
				drained <- time.Since(start)
				time.Sleep(time.Minute)
				return nil
			}))
		}()
		time.Sleep(time.Minute)
		_, releaseSecond := b.block(func() {})
		assert.NoError(t, releaseFirst())
		time.Sleep(time.Minute)
		assert.NoError(t, releaseSecond())
		assert.Equal(t, 2*time.Minute, <-drained)
		_, releaseThird := b.block(func() {})
		assert.Equal(t, 3*time.Minute, time.Since(start))
		assert.NoError(t, releaseThird())
	})
}
