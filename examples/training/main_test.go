package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const asExample = "TRAINING_TEST_AS_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asExample) != "" {
		main()
		return
	}
	m.Run()
}

func TestTrainingOutlivesRankZero(t *testing.T) {
	var (
		job     = rand.Text()
		ranks   [4]*exec.Cmd
		outputs [4]strings.Builder
	)
	for rank := range ranks {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
		cmd.Env = append(os.Environ(), asExample+"=1", fmt.Sprint("WEFT_RANK=", rank), "WEFT_SIZE=4", "WEFT_JOB="+job,
			"WEFT_NET_DEVICES=lo", "GORACE=atexit_sleep_ms=0")
		cmd.Stdout, cmd.Stderr = &outputs[rank], t.Output()
		ranks[rank] = cmd
		require.NoError(t, cmd.Start())
	}
	assert.ErrorContains(t, ranks[0].Wait(), "killed")
	for _, cmd := range ranks[1:] {
		assert.NoError(t, cmd.Wait())
	}
	assert.Regexp(t, `step   1 on 4 ranks: loss 1\d\d\.`, outputs[0].String())
	assert.Contains(t, outputs[1].String(), "rank 0 is dead: going on with 3 ranks")
	assert.Contains(t, outputs[1].String(), "step 200 on 3 ranks: loss 0.000000")
}
