package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSelectionIsComparedWithTheBestForcedProtocol(t *testing.T) {
	weft := writeScript(t, `case $WEFT_PROTOCOLS in rndv_get) rate=125 ;; "") rate=100 ;; *) rate=50 ;; esac
		echo '{"msgs_per_s":'$rate',"transports":"shm"}'; echo allocations_per_message=0 >&2`)
	c, err := parseFlags([]string{"-weft", weft, "-pairs", "1", "-rows", "selection.* 4 KiB, touched"})
	require.NoError(t, err)
	result, err := c.compare(t.Context(), c.rows[0])
	require.NoError(t, err)
	assert.Equal(t, "rndv_get", result.variant.name)
	assert.InDelta(t, 0.8, result.ratios()[0], 1e-9)
	assert.False(t, result.meetsTarget())
}
