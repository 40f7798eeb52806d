package main

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
)

const asExample = "KVCACHE_TEST_AS_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asExample) != "" {
		main()
		return
	}
	gputest.Main(m)
}

func runExample(t *testing.T, settings ...string) string {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
	cmd.Env = append(os.Environ(), asExample+"=1", "WEFT_NET_DEVICES=lo", "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, settings...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestPagesArriveOnTheHost(t *testing.T) {
	output := runExample(t, "WEFT_CUDA_LIBRARY="+t.TempDir()+"/absent.so")
	require.Contains(t, output, "put 512 pages of host memory by rma_mapped over [shm]")
	require.Contains(t, output, "all 512 pages are in place")
}

func TestPagesArriveOnTheGPU(t *testing.T) {
	gputest.Require(t)
	for transports, protocol := range map[string]string{"all": "rma_mapped", "tcp,cuda_copy": "rma_frames"} {
		output := runExample(t, "WEFT_TLS="+transports)
		require.Contains(t, output, "put 512 pages of cuda memory by "+protocol)
		require.Contains(t, output, "all 512 pages are in place")
	}
}
