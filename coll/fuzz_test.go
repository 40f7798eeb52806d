package coll

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

func FuzzID(f *testing.F) {
	id, err := NewID()
	require.NoError(f, errors.Join(err, id.Discard()))
	for _, seed := range []string{"", id.Encode(), id.Encode()[:20], " " + id.Encode() + "\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := ParseID(text); err == nil {
			again, err := ParseID(id.Encode())
			require.NoError(t, err)
			assert.Equal(t, id.Encode(), again.Encode())
		}
	})
}

// A peer sends the data as each kind of message, and leaves. Calls that wait for it
// may end well or not, but they end, and none after them can succeed.
func FuzzPeer(f *testing.F) {
	for _, seed := range []string{
		"", "\x20\x00\x00\x00\x00\x00\x00\x00" + string(make([]byte, op.HeaderSize)), string(slices.Repeat([]byte{0xff}, 40)),
		`{"From":7,"StatusQuery":true}`, `{"From":1,"StatusQuery":true}`, `{"From":0,"StatusReply":{"Call":-9}}`,
		`{"From":1,"Report":{"Call":-5,"Failed":true,"Blame":{"Silent":[99]}}}`, `{"From":1,"Vote":{"Comm":"?","Kind":4}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ctx, g := testContext(t), joinGroup(t, 2, onHosts(2))
		for _, tag := range []ucp.Tag{tags.Control, tags.Exchange, tags.P2PHeader, tags.P2PData} {
			require.NoError(t, g[1].monitor.Peers[0].Endpoint().Send(ctx, tag, ucm.Bytes(data[:min(len(data), 512)])))
		}
		calls := []Request{g[0].PostBarrier(), g[0].PostRecv(ucm.Bytes(make([]byte, 8)), 1)}
		require.NoError(t, g[1].Close())
		_ = WaitAll(ctx, calls...)
		assert.Error(t, g[0].Barrier(ctx))
		assert.NoError(t, ctx.Err())
	})
}
