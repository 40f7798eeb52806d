package bootstrap

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAMachineIsOversubscribedIfItsRanksOutnumberTheUnionOfTheirCPUs(t *testing.T) {
	for masks, want := range map[string]bool{
		"3 c 30 c0 300 c00 3000 c000": false, // two cores each
		"1 1 1 1 1 1 1 1":             true,
		"1 2 4":                       false,
		"3 3":                         false,
		"3 3 3":                       true,
		"3 6 5 7":                     true,
		"1 10000000000000000":         false,
		"1 unknown":                   false,
	} {
		var infos []PeerInfo
		for mask := range strings.FieldsSeq(masks) {
			infos = append(infos, PeerInfo{Location: Location{CPUs: mask}})
		}
		assert.Equal(t, want, Place(infos, make([]int, len(infos))).Oversubscribed, masks)
	}
}

func TestHostsOfOneBootAreOneMachineUnlessTheyAreClones(t *testing.T) {
	for name, c := range map[string]struct {
		locations   string // the boot id and the rest of the host's key, by rank
		hosts, want [][]int
	}{
		"containers":            {"a/1 b/1 a/2 a/1", [][]int{{0, 3}, {1}, {2}}, [][]int{{0, 2, 3}, {1}}},
		"clones":                {"a/1 a/1 a/1 a/1", [][]int{{0, 2}, {1, 3}}, [][]int{{0, 2}, {1, 3}}},
		"no boot id":            {"/1 /2", [][]int{{0}, {1}}, [][]int{{0}, {1}}},
		"a container's boot id": {"a/1 b/2", [][]int{{0, 1}}, [][]int{{0, 1}}},
	} {
		var infos []PeerInfo
		for host := range strings.FieldsSeq(c.locations) {
			boot, _, _ := strings.Cut(host, "/")
			infos = append(infos, PeerInfo{Location: Location{Boot: boot, Host: host}})
		}
		assert.Equal(t, c.want, machinesOf(infos, c.hosts), name)
	}
}
