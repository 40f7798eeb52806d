package chrometrace

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMergeSharesOneTimeLine(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	merged, err := json.Marshal(Merge([]File{
		{[]Event{{Name: "Barrier", Phase: Complete, Time: 1, Duration: 2, PID: 7, TID: 8}}, Other{start.Add(1500), 2}},
		{[]Event{{Name: "send", Category: "transfer", Phase: AsyncEnd, Time: 1, PID: 7, TID: 7, ID: ID{"0x1"}}}, Other{start, 3}},
	}))
	require.NoError(t, err)
	assert.JSONEq(t, `{"otherData": {"start": "2030-01-01T00:00:00Z", "dropped": 5}, "traceEvents": [
		{"name": "Barrier", "ph": "X", "ts": 2.5, "dur": 2, "pid": 1, "tid": 2},
		{"name": "send", "cat": "transfer", "ph": "e", "ts": 1, "pid": 3, "tid": 3, "id2": {"local": "0x1"}}]}`, string(merged))
}
