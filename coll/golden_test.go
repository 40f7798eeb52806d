package coll

import (
	"encoding/hex"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/vote"
	"github.com/weft/weft/ucp"
)

// Ranks of released builds rely on everything here.

func TestGoldenHeader(t *testing.T) {
	var h header
	h.encode(&signature{count: 0x0102, label: 0x0304, root: 5, kind: reduceToRoot, dtype: Float64, op: Max, manner: labelled | reproducible})
	assert.Equal(t, "0201000000000000"+"0403000000000000"+"05000000"+"02"+"09"+"03"+"09", hex.EncodeToString(h[:]))
}

func TestGoldenNumbers(t *testing.T) {
	for i, kind := range []collective{
		barrier, allReduce, reduceToRoot, reduceScatter, allGather, broadcast, allToAll, gather, scatter,
		joining, splitting, growing, registering, deregistering,
	} {
		assert.EqualValues(t, i, kind)
	}
	for i, m := range []manner{labelled, varying, premultiplied, reproducible, windowed, offered, piecewise} {
		assert.EqualValues(t, 1<<i, m)
	}
	for i, tag := range []ucp.Tag{tagJoin, tagNotice, tagRelay, tagData, tagEnvelope, tagLetter, tagKnock, tagReply} {
		assert.EqualValues(t, i, tag)
	}
	for i, r := range []revision{firstRevision, alignedRevision, returningRevision, factorRevision} {
		assert.EqualValues(t, i, r)
	}
	assert.Equal(t, []int{8, 12, 32, 1024, 4096}, []int{revisionAt, autoAt, witnessAt, deskAt, notesAt})
}

func TestGoldenMessages(t *testing.T) {
	own, blame := card{Address: "a", Process: "p", location: location{Boot: "b", Host: "h", CPUs: "f"}}, RankError{Dead: []int{1}, Silent: []int{2}, Absent: []int{3}}
	found := &verdict{Call: 4, Blame: blame, Finder: 5, Failed: true, Deadline: true, Reason: "r"}
	const blameJSON = `{"Dead":[1],"Silent":[2],"Absent":[3]}`
	parts := strings.NewReplacer("CARD", `{"Address":"a","Process":"p","Boot":"b","Host":"h","CPUs":"f"}`, "BLAME", blameJSON,
		"VERDICT", `{"Call":4,"Blame":`+blameJSON+`,"Finder":5,"Failed":true,"Deadline":true,"Reason":"r"}`)
	check := func(want string) func([]byte, error) {
		return func(got []byte, err error) {
			require.NoError(t, err)
			assert.JSONEq(t, parts.Replace(want), string(got))
		}
	}
	check(`{"Version":3,"Job":"j","Rank":1,"Size":3,"Terms":{"Algorithm":"ring","Reproducible":true,"GPUDriver":"gpu"},
		"Card":CARD,"Process":"p","Withdrawn":VERDICT}`)(json.Marshal(claim{
		Version: joinVersion, Job: "j", Rank: 1, Size: 3, Terms: terms{"ring", true, "gpu"}, Card: own, Process: "p", Withdrawn: found,
	}))
	check(`{"Cards":[CARD],"Conflict":"c","Verdict":VERDICT}`)(json.Marshal(outcome{[]card{own}, "c", found}))
	check(`{"Color":1,"Key":2,"Card":CARD}`)(json.Marshal(applicant{1, 2, own, 3}))
	check(`{"From":1,"RollCall":true,"Presence":{"Call":2,"Running":true,"Last":"l"},"Verdict":VERDICT}`)(
		json.Marshal(notice{1, true, &presence{2, true, "l"}, found, nil}))
	missing, opaque := vote.Missing(blame), json.RawMessage(`"c"`)
	check(`{"Comm":"f","Kind":3,"Generation":1,"Application":{"Card":"c","Excluded":[2],"Minority":true,"TimeLeft":4},"Missing":BLAME,
		"Promised":5,"Ballot":6,"Forced":true,"Value":{"Ranks":[0],"Cards":["c"],"Missing":BLAME,"Forced":true},"AcceptedIn":7}`)(
		json.Marshal(voteNotice{"f", vote.Message{
			Kind: vote.Promise, Generation: 1, Missing: &missing, Promised: 5, Ballot: 6, Forced: true, AcceptedIn: 7,
			Application: &vote.Application{Card: opaque, Excluded: []int{2}, Minority: true, TimeLeft: 4},
			Value:       &vote.Decision{Ranks: []int{0}, Cards: []json.RawMessage{opaque}, Missing: missing, Forced: true},
		}}))
}
