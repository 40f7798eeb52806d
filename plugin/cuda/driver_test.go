//go:build cgo

package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

func TestOpeningTheTransportsCreatesNoContext(t *testing.T) {
	gputest.InNewProcess(t, func() {
		gputest.Require(t)
		for _, name := range []string{"cuda_copy", "cuda_ipc"} {
			iface, err := open(t, name)
			require.NoError(t, err)
			assert.NoError(t, iface.Close())
		}
		assert.False(t, cudatest.PrimaryContextExists(t))
	})
}

func TestWithoutADriverAllMemoryIsTheHosts(t *testing.T) {
	gputest.InNewProcess(t, func() {
		t.Setenv("WEFT_CUDA_LIBRARY", "libmissing.so")
		typ, err := memtype.Detect(ucm.Bytes(make([]byte, 8)).Pointer(), 8)
		require.NoError(t, err)
		assert.Equal(t, memtype.Host, typ)
	})
}
