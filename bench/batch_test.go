package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheSweepsOfAGPUAreBatched(t *testing.T) {
	var lengths []int
	for batch := range batches(slices.Concat(rows, sweepRows())) {
		lengths = append(lengths, len(batch))
	}
	assert.Equal(t, append(slices.Repeat([]int{1}, len(rows)+4*29), 29, 29), lengths)
}

func TestEachRowOfABatchGetsItsOwnFigures(t *testing.T) {
	// Both read the batch file. Weft's rate is three times the size, and UCX's is the size.
	const eachTest = `while [ "$1" != -b ]; do shift; done
while read -r name flags; do size=${flags##* }; `
	weft := writeScript(t, `[ "$1" = info ] && exit
`+eachTest+`echo '{"msgs_per_s":'$((3*size))',"transports":"cuda_ipc"}'; echo allocations_per_message=0 >&2; done <"$2"`)
	ucx := writeScript(t, `case "$*" in *127.0.0.1) ;; *) exec sleep 60 ;; esac
`+eachTest+`echo $name,1,0,0,0,0,0,0,$size; done <"$2"`)
	c, err := parseFlags([]string{"-weft", weft, "-ucx", ucx, "-pairs", "2", "-sweep", "-rows", "cuda tag_bw"})
	require.NoError(t, err)
	results, err := c.compareBatch(t.Context(), c.rows)
	require.NoError(t, err)
	require.Len(t, results, 29)
	for _, result := range results {
		assert.InDeltaSlice(t, []float64{3, 3}, result.ratios(), 1e-9, result.row.name)
	}

	assert.ErrorContains(t, readUCXBatch(results, "row0,1,0,0,0,0,0,0,5\n"), "tag_bw 2 B: the output has no line")
	assert.ErrorContains(t, readWeftBatch(results, "{}", ""), "29 tests gave 1 results")
}
