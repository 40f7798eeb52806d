package bootstrap

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll/internal/fault"
)

// A change to these encodings needs a new joinVersion.
func TestGoldenMessages(t *testing.T) {
	info := PeerInfo{Address: "a", Process: "p", Instance: 2, KernelsOff: true, Location: Location{Boot: "b", Host: "h", CPUs: "f"}}
	report := &fault.Report{Call: 4, Blame: fault.Blame{Dead: []int{1}, Silent: []int{2}, Absent: []int{3}}, Reporter: 5, Failed: true, Deadline: true, Reason: "r"}
	parts := strings.NewReplacer("INFO", `{"Address":"a","Process":"p","Instance":2,"KernelsOff":true,"Boot":"b","Host":"h","CPUs":"f"}`,
		"REPORT", `{"Call":4,"Blame":{"Dead":[1],"Silent":[2],"Absent":[3]},"Reporter":5,"Failed":true,"Deadline":true,"Reason":"r"}`)
	check := func(want string, message any) {
		encoded, err := json.Marshal(message)
		require.NoError(t, err)
		assert.JSONEq(t, parts.Replace(want), string(encoded))
	}
	check(`{"Version":7,"Job":"j","Rank":1,"Size":3,"Settings":{"Algorithm":"ring","Reproducible":true,"GPUDriver":"gpu"},
		"Info":INFO,"Process":"p","Survivor":{"Rank":1,"Size":2,"Shrinks":3,"Grows":true},"Query":true,"Withdrawn":REPORT}`, joinRequest{
		Version: joinVersion, Job: "j", Rank: 1, Size: 3, Settings: Settings{"ring", true, "gpu"}, Info: info, Process: "p", Withdrawn: report,
		Survivor: &Survivor{1, 2, 3, true}, Query: true,
	})
	check(`{"Status":{"Process":"p","Lobby":true,"Missing":[1],"Newcomers":[2]},"Elastic":true,"Infos":[INFO],"ParentRanks":[-1],"Shrinks":1,
		"Conflict":"c","OtherJob":true,"Report":REPORT,"Retry":"r"}`,
		joinReply{&joinStatus{"p", true, []int{1}, []int{2}}, true, []PeerInfo{info}, []int{-1}, 1, "c", true, report, "r"})
}

// newRoot returns the state of rank 0 of two, before the other's request.
func newRoot(own joinRequest) *rootState {
	own.Size = 2
	return newRootState(&joiner{request: own})
}

func (r *rootState) admits(request joinRequest) bool {
	c := &client{joinRequest: request}
	r.admit(c)
	return slices.Contains(r.admitted, c)
}

func TestARootWithoutANameDoesNotMixTwoLaunches(t *testing.T) {
	r := newRootState(&joiner{request: joinRequest{Size: 3}})
	assert.True(t, r.admits(joinRequest{Rank: 1, Size: 3, Launch: "77.0"}))
	assert.False(t, r.admits(joinRequest{Rank: 2, Size: 3, Launch: "78.0"}))
	assert.Regexp(t, `rank 2 .* job "78.0", but rank 1 .* job "77.0".*WEFT_JOB`, r.result().Conflict)
}

func TestInReplaceARankThatIsClaimedTwiceFailsNobody(t *testing.T) {
	r := newRootState(&joiner{request: joinRequest{Size: 3, Survivor: new(Survivor)}, elastic: true})
	newcomer, survivor := joinRequest{Rank: 1, Size: 3}, joinRequest{Rank: 1, Size: 3, Survivor: &Survivor{Rank: 1}}
	assert.True(t, r.admits(newcomer))
	assert.False(t, r.admits(newcomer))
	assert.True(t, r.admits(survivor), "the survivor has the job's state")
	assert.False(t, r.admits(joinRequest{Rank: 2, Size: 4}))
	assert.True(t, r.admits(joinRequest{Rank: 2, Size: 3}))
	assert.Equal(t, []int{0, 1, -1}, r.result().ParentRanks)
}

func TestARankOfAnotherBuildIsRefused(t *testing.T) {
	const ofVersion3 = `{"Version":3,"Job":"j","Rank":1,"Size":2,"Terms":{"Algorithm":"auto","Reproducible":false,"GPUDriver":"none"},
		"Card":{"Address":"a","Process":"p","Boot":"b","Host":"h","CPUs":"f"},"Process":"pid 7 on node1"}`
	var request joinRequest
	require.NoError(t, json.Unmarshal([]byte(ofVersion3), &request))
	r := newRoot(joinRequest{Version: joinVersion, Job: "j"})
	require.True(t, request.hasSameJob(r.request))
	assert.False(t, r.admits(request))
	assert.Equal(t, []string{"rank 1 (pid 7 on node1) was built with another version of Weft than rank 0: all ranks of a job must run the same release"}, r.conflicts)
}

func TestOfTheGPUDriverValuesOnlyAutoAndNoneMix(t *testing.T) {
	values := []string{"auto", "none", "gpu", "rank"}
	for i, atRoot := range values {
		for j, atClient := range values {
			r := newRoot(joinRequest{Settings: Settings{GPUDriver: atRoot}})
			admitted := r.admits(joinRequest{Rank: 1, Size: 2, Settings: Settings{GPUDriver: atClient}})
			assert.Equal(t, i == j || i < 2 && j < 2, admitted, "%s and %s", atRoot, atClient)
		}
	}
}

// Whatever a client requests, it gets a free rank or Join does not succeed.
func FuzzJoin(f *testing.F) {
	for _, seed := range []string{
		`{"Size":2,"Rank":1}`, `{"Size":2,"Rank":-1}`, `{"Size":2,"Rank":2}`, `{"Size":2}`,
		`{"Conflict":"x","Report":{"Reporter":-4,"Blame":{"Dead":[9,-1,9]}}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var (
			request joinRequest
			reply   joinReply
		)
		if json.Unmarshal(data, &request) == nil {
			r := newRoot(joinRequest{})
			admitted := r.admits(request)
			result := r.result()
			assert.Equal(t, admitted, result.err(0) == nil)
		}
		if json.Unmarshal(data, &reply) == nil && (reply.Conflict != "" || reply.Report != nil) {
			assert.NotEmpty(t, reply.err(1).Error())
		}
	})
}
