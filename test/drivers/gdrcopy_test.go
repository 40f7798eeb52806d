//go:build cgo

package drivers_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft/weft/internal/testutil/gdrtest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucs/memtype"
)

func TestSmallCUDAMessagesGoThroughCachedMappings(t *testing.T) {
	gputest.Require(t)
	for _, transports := range []string{"all", "tcp,gdrcopy"} {
		t.Run(transports, func(t *testing.T) {
			counts := gdrtest.Use(t)
			p := newPair(t, transports)
			src, dst := buffer(t, memtype.CUDA, 1<<20), buffer(t, memtype.CUDA, 1<<20)
			const messages = 10
			for i := range messages {
				assert.Contains(t, p.transfer(t, src.Sub(100*i, 8+i), dst.Sub(100_000*i, 8+i)), "gdrcopy")
			}
			// Each write is flushed by a read.
			want := gdrtest.Counts{Pins: 2, Writes: messages, Reads: 2 * messages}
			assert.Equal(t, want, counts())

			assert.NotContains(t, p.transfer(t, src, dst), "gdrcopy")
			assert.Equal(t, want, counts())
			assert.Empty(t, p.log.String())
		})
	}
}

func TestMemoryThatGDRCopyCannotPinGoesByStreamWithOneWarningAWorker(t *testing.T) {
	gputest.Require(t)
	counts := gdrtest.Use(t)
	p := newPair(t, "all")
	tooLarge := buffer(t, memtype.CUDA, 65<<20)
	for range 3 {
		assert.NotContains(t, p.transfer(t, tooLarge.Sub(8, 8), tooLarge.Sub(0, 8)), "gdrcopy")
	}
	assert.Zero(t, counts())
	assert.Equal(t, 2, strings.Count(p.log.String(), "gdr_pin_buffer: cannot allocate memory"), p.log.String())
}
