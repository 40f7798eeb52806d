package coll

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/bootstrap"
	"github.com/weft/weft/coll/internal/shm"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucp"
)

// A change to what these tests pin needs a new bootstrap.joinVersion.

func TestGoldenTagsAndOffsets(t *testing.T) {
	for i, tag := range []ucp.Tag{tags.Join, tags.Control, tags.Exchange, tags.Data, tags.P2PHeader, tags.P2PData, tags.JoinByID, tags.P2PReply} {
		assert.EqualValues(t, i, tag)
	}
	assert.Equal(t, []int{32, 1024, 4096}, []int{shm.WitnessAt, shm.SyncSlotsAt, shm.SlotsAt})
}

func TestGoldenSplitEntry(t *testing.T) {
	encoded, err := json.Marshal(splitEntry{Color: 1, Key: 2, Info: bootstrap.PeerInfo{Address: "a"}, oldRank: 3})
	require.NoError(t, err)
	assert.JSONEq(t, `{"Color":1,"Key":2,"Info":{"Address":"a","Process":"","Boot":"","Host":"","CPUs":""}}`, string(encoded))
}
