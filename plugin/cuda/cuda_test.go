package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

func TestMain(m *testing.M) { gputest.Main(m) }

func open(t *testing.T, name string) (uct.Iface, error) {
	transport, linked := uct.Lookup(name)
	require.True(t, linked, name)
	return transport.Open(uct.Config{})
}

func TestWithoutADriverEverythingSaysWhy(t *testing.T) {
	gputest.InNewProcess(t, func() {
		t.Setenv("WEFT_CUDA_LIBRARY", "libmissing.so")
		_, reason := accel.Open(accel.CUDA)
		require.Error(t, reason)
		for _, name := range []string{"cuda_copy", "cuda_ipc"} {
			_, err := open(t, name)
			assert.ErrorContains(t, err, reason.Error())
		}
		_, err := ucm.Alloc(memtype.CUDA, 1)
		assert.ErrorContains(t, err, reason.Error())
		_, err = ucm.Alloc(memtype.Host, 1, ucm.Pinned())
		assert.ErrorContains(t, err, reason.Error())
	})
}
