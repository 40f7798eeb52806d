package coll

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

func FuzzHeader(f *testing.F) {
	f.Add(make([]byte, headerSize))
	f.Add(slices.Repeat([]byte{0xff}, headerSize))
	f.Add([]byte("count...label...root\x02\x63\x63\x1f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var theirs, again header
		copy(theirs[:], data)
		s := theirs.decode()
		again.encode(&s)
		assert.Equal(t, theirs, again)
		assert.NotEmpty(t, s.String())
	})
}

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

// Whatever a guest claims, it gets a free rank or causes a conflict.
func FuzzMeeting(f *testing.F) {
	for _, seed := range []string{
		`{"Size":2,"Rank":1}`, `{"Size":2,"Rank":-1}`, `{"Size":2,"Rank":2}`, `{"Size":2}`,
		`{"Conflict":"x","Verdict":{"Finder":-4,"Blame":{"Dead":[9,-1,9]}}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var (
			g guest
			o outcome
		)
		if json.Unmarshal(data, &g.claim) == nil {
			r := roster{own: claim{Size: 2}, guests: []*guest{{}, nil}}
			assert.Equal(t, r.admit(g), len(r.conflicts) == 0 && r.guests[1] != nil)
		}
		if json.Unmarshal(data, &o) == nil && (o.Conflict != "" || o.Verdict != nil) {
			assert.NotEmpty(t, o.err(1).Error())
		}
	})
}

// A peer sends the data as each kind of message, and leaves. Calls that wait for it
// may end well or not, but they end, and none after them can succeed.
func FuzzPeer(f *testing.F) {
	for _, seed := range []string{
		"", "\x20\x00\x00\x00\x00\x00\x00\x00" + string(make([]byte, headerSize)), string(slices.Repeat([]byte{0xff}, 40)),
		`{"From":7,"RollCall":true}`, `{"From":1,"RollCall":true}`, `{"From":0,"Presence":{"Call":-9}}`,
		`{"From":1,"Verdict":{"Call":-5,"Failed":true,"Blame":{"Silent":[99]}}}`, `{"From":1,"Vote":{"Comm":"?","Kind":4}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ctx, g := testContext(t), joinGroup(t, 2, onHosts(2))
		for _, tag := range []ucp.Tag{tagNotice, tagRelay, tagEnvelope, tagLetter} {
			require.NoError(t, g[1].members[0].endpoint.Load().Send(ctx, tag, ucm.Bytes(data[:min(len(data), 512)])))
		}
		calls := []Request{g[0].PostBarrier(), g[0].PostRecv(ucm.Bytes(make([]byte, 8)), 1)}
		require.NoError(t, g[1].Close())
		_ = WaitAll(ctx, calls...)
		assert.Error(t, g[0].Barrier(ctx))
		assert.NoError(t, ctx.Err())
	})
}
