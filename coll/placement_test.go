package coll

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/ucp"
)

// onCPUs makes every rank report that affinity mask.
func onCPUs(mask string) JoinOption {
	return func(c *joinConfig) { c.affinity = func() string { return mask } }
}

// reportCrowding is a script.
func reportCrowding(_ context.Context, c *Comm) (string, error) {
	return fmt.Sprint("crowded ", c.plan.crowded), nil
}

func TestAMachineIsCrowdedIfItsRanksOutnumberTheUnionOfTheirCPUs(t *testing.T) {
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
		var cards []card
		for mask := range strings.FieldsSeq(masks) {
			cards = append(cards, card{location: location{CPUs: mask}})
		}
		assert.Equal(t, want, newPlan(origin{config: newJoinConfig(nil)}, cards).crowded, masks)
	}
	assert.False(t, joinGroup(t, 2, onHosts(2), onCPUs("1"))[0].plan.crowded, "each machine has a CPU 0")
}

func TestPinnedProcessesFindOutWhetherTheyShareACPU(t *testing.T) {
	var allowed unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(os.Getpid(), &allowed))
	var cpus []string
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	taskset, err := exec.LookPath("taskset")
	require.NoError(t, err)
	for _, pair := range [][2]string{{cpus[0], cpus[0]}, {cpus[0], cpus[len(cpus)-1]}} {
		j := newJob(t, 2)
		var all []*process
		for rank, cpu := range pair {
			p := j.prepare(rank, "crowding")
			p.Path, p.Args = taskset, []string{taskset, "-c", cpu, os.Args[0]}
			require.NoError(t, p.Start())
			all = append(all, p)
		}
		assertReports(t, fmt.Sprintf("^crowded %t <nil>$", pair[0] == pair[1]), all...)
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
		var cards []card
		for host := range strings.FieldsSeq(c.locations) {
			boot, _, _ := strings.Cut(host, "/")
			cards = append(cards, card{location: location{Boot: boot, Host: host}})
		}
		assert.Equal(t, c.want, machinesOf(cards, c.hosts), name)
	}
}

func TestACommUsesItsWorkersLoggerAndSpinTime(t *testing.T) {
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	c := joinGroup(t, 1, WithWorkerOptions(ucp.WithLogger(logger), ucp.WithSpin(7*time.Microsecond)))[0]
	part, err := c.Split(testContext(t), 0, 0)
	require.NoError(t, err)
	for i, c := range []*Comm{c, adopt(t, part)} {
		c.warnOnce("a slow path", nil)
		assert.Equal(t, i+1, strings.Count(log.String(), "a slow path"))
		assert.Equal(t, 7*time.Microsecond, newPace(c, c.runner.host).patience)
	}
}
