//go:build cgo

package coll

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/diag/commlog"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
)

// watchEnds returns a function that lists the collectives that have ended since.
func watchEnds(t *testing.T) func() []commlog.Event {
	var (
		mu     sync.Mutex
		events []commlog.Event
	)
	t.Cleanup(commlog.Watch(func(e commlog.Event) {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, e)
	}))
	return func() []commlog.Event {
		mu.Lock()
		defer mu.Unlock()
		return events
	}
}

func TestAPostedKernelIsRecordedWhenItEnds(t *testing.T) {
	gputest.Require(t)
	for name, want := range map[string]error{"it runs": nil, "it is cancelled": context.Canceled} {
		t.Run(name, func(t *testing.T) {
			ctx, c := testContext(t), joinGroup(t, 1, withTransports("all"))[0]
			a := warmedUp(ctx, t, c)
			ended, resume := watchEnds(t), a.LongKernel()
			posted := []Request{a.sum(c, 2), a.sum(c, 3)}
			require.NoError(t, c.Barrier(ctx)) // a call on the host passes them

			recent := c.Recent()
			require.Len(t, recent, 5)
			assert.Equal(t, []bool{false, false, true}, []bool{recent[2].Ended, recent[3].Ended, recent[4].Ended})
			require.Len(t, ended(), 1)
			assert.Greater(t, c.queue.log.Running(), ended()[0].Duration)

			if want == nil {
				resume()
			} else {
				posted[0].Cancel()
			}
			for i, r := range posted {
				require.ErrorIs(t, r.Wait(ctx), want)
				record := c.Recent()[2+i]
				assert.True(t, record.Ended)
				assert.Equal(t, shared.Algorithm, record.Algorithm)
				assert.ErrorIs(t, record.Err, want)
			}
			resume()
			require.Len(t, ended(), 3)
			for i, e := range ended()[1:] {
				assert.Equal(t, []any{int64(2 + i), "AllReduce", shared.Algorithm, streamBytes}, []any{e.Number, e.Op, e.Algorithm, e.Bytes})
				assert.ErrorIs(t, e.Err, want)
			}
			assert.Zero(t, c.queue.log.Running())
			a.Synchronize()
		})
	}
}

func TestACallWhoseBlockedStreamStallsTheDriverIsRecordedAsFailed(t *testing.T) {
	gputest.Require(t)
	ctx, comms, a := testContext(t), joinGroup(t, 2, withSetting(settings.GPUDriver, shared.ModeNone)), newApplication(t)
	onHost := ucm.Bytes([]byte{1})
	posted := comms[0].PostAllReduce(onHost, onHost, Uint8, Sum, OnStream(a.Handle))
	cudatest.Primary(t).AllocAndFree()

	assert.ErrorIs(t, posted.Wait(ctx), accel.ErrStalled)
	assert.ErrorIs(t, comms[0].Err(), accel.ErrStalled)
	assert.Error(t, comms[0].Recent()[1].Err)
}
