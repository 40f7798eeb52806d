package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASweepHasEveryPowerOfTwo(t *testing.T) {
	rows := sweeps[0].rows("tag_lat", latency, 1.1)
	require.Len(t, rows, 29)
	for i, r := range rows {
		assert.Equal(t, 1<<i, r.size)
	}
	assert.Greater(t, rows[0].iterations, 1000*rows[28].iterations)
}

func TestAPlotPutsEachFigureInItsPlace(t *testing.T) {
	rows, dir := sweeps[0].rows("tag_lat", latency, 1.1), t.TempDir()
	require.NoError(t, writePlots(dir, []comparison{
		{row: rows[0], weft: []float64{2e-6}, reference: []float64{20e-6}},
		{row: rows[4], weft: []float64{20e-6}, reference: []float64{2e-6}},
		{row: rows[5], skipReason: "skipped"},
	}))
	file, err := os.ReadFile(filepath.Join(dir, "shm_tag_lat.svg"))
	require.NoError(t, err)
	var picture struct {
		Curves []struct {
			Points string `xml:"points,attr"`
		} `xml:"polyline"`
	}
	require.NoError(t, xml.Unmarshal(file, &picture))
	require.Len(t, picture.Curves, 2)
	// The frame is 265 high, and spans 1 to 100 µs.
	assert.Equal(t, "64.0,132.6 610.0,265.1", picture.Curves[0].Points)
	assert.Equal(t, "64.0,265.1 610.0,132.6", picture.Curves[1].Points)
}
