package tune

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/profile"
)

func TestASteadyProtocolBeatsOneThatIsFastNowAndThen(t *testing.T) {
	p := averaged(map[profile.Measurement][]float64{
		{Protocol: "rndv_pipeline"}: {50, 200, 100},
		{Protocol: "rndv_split"}:    {80, 80, 80},
	})
	require.Len(t, p, 2)
	assert.Equal(t, "rndv_split", p[0].Protocol)
	assert.InDeltaSlice(t, []float64{80, 100}, []float64{p[0].Microseconds, p[1].Microseconds}, 1e-9)
}
