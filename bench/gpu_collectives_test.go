package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGPUCollectiveMustRunAsKernels(t *testing.T) {
	compare := func(algorithm string) (comparison, error) {
		weft := writeScript(t, `[ "$WEFT_GPU_DRIVER" = gpu ] && echo '{"time_us":15,"algorithm":"`+algorithm+`"}' || echo '{"time_us":300,"algorithm":"one-shot"}'`)
		c, err := parseFlags([]string{"-weft", weft, "-mpirun", "./absent", "-pairs", "1", "-rows", "cuda coll all_reduce 16 B, 2"})
		require.NoError(t, err)
		return c.compare(t.Context(), c.rows[0])
	}
	result, err := compare("gpu")
	require.NoError(t, err)
	assert.InDelta(t, 0.05, result.ratios()[0], 1e-9)
	assert.True(t, result.meetsTarget())
	_, err = compare("ring")
	assert.ErrorContains(t, err, "the algorithm was ring")
}
