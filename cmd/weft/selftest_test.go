package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cmd/weft/internal/selftest"
	"github.com/weft/weft/internal/testutil/clustertest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/rdmatest"
	"github.com/weft/weft/ucs/topo"
)

// quickly has the flags of a selftest whose times mean nothing.
const quickly = " --size 16K --time 1us --timeout 50s"

// onDoubles returns the settings of a host with two GPUs, each beside a NIC, and the NICs. The links
// are so slow that any speed is enough, except that between the GPUs.
func onDoubles(t *testing.T, betweenGPUs float64, moreNICs ...rdmatest.Config) (settings string, nics []*rdmatest.Device) {
	gputest.RequireDouble(t)
	gputest.Require(t)
	host := rdmatest.NewFabric(t).NewHost()
	for _, config := range append([]rdmatest.Config{{Name: "mlx5_0"}, {Name: "mlx5_1"}}, moreNICs...) {
		nics = append(nics, host.Add(config))
	}
	const slot = `"numa": 0, "parent": "0000:01:00.0", "pcie_gts": 1e-9, "pcie_width": 1`
	const gpu = `"vendor": "nvidia", "memory": 1073741824, "bar": 1073741824, ` + slot
	const nic = `"ports": [{"number": 1, "active": true, "gbps": 400}], ` + slot
	machine := fmt.Sprintf(`{"version": 1, "nodes": [{"id": 0}], "bridges": [{"id": "pci0000:00"}, {"id": "0000:01:00.0", "parent": "pci0000:00"}],
		"gpus": [{"pci": "0000:03:00.0", %[1]s, "links": [{"peer": "0000:04:00.0", "count": 1, "bandwidth": %[3]g}]}, {"pci": "0000:04:00.0", %[1]s}],
		"nics": [{"name": "mlx5_0", "pci": "0000:05:00.0", %[2]s}, {"name": "mlx5_1", "pci": "0000:06:00.0", %[2]s}]}`, gpu, nic, betweenGPUs)
	file := filepath.Join(t.TempDir(), "machine.json")
	require.NoError(t, os.WriteFile(file, []byte(machine), 0o600))
	return "CUDA_DOUBLE_GPUS=0000:03:00.0,0000:04:00.0 WEFT_TOPO_FILE=" + file + " WEFT_VERBS_LIBRARY=" + host.Library + " ", nics
}

const selftestFields = "section host table from to status gb_per_s expected_gb_per_s basis bytes route detail"

// selftestResults returns the results by "table: from -> to".
func selftestResults(t *testing.T, stdout string) map[string]selftest.Result {
	results := map[string]selftest.Result{}
	for _, r := range decodeLines[selftest.Result](t, stdout, selftestFields) {
		results[r.Table+": "+r.From+" -> "+r.To] = r
	}
	return results
}

func TestSelftestCoversEveryLinkOfAHealthyHost(t *testing.T) {
	settings, nics := onDoubles(t, 1e9)
	// A job's settings must not lead it off this host.
	o := start(t, settings+"WEFT_ADVERTISE=127.0.0.1:1 WEFT_ROOT=127.0.0.1:1 selftest --json --slow-below 0"+quickly).wait()
	require.Zero(t, o.status, o.stdout+o.stderr)
	assert.Regexp(t, `ranks: 2; GPUs: 2; RDMA ports: 2(.*\n)+selftest: +\d+ s: collectives, 1 of`, o.stderr)
	results := selftestResults(t, o.stdout)
	routes := map[string]string{
		"GPUs: GPU0 -> GPU1": "cuda_ipc", "GPUs: GPU1 -> GPU0": "cuda_ipc", "GPUs: host -> GPU1": "", "GPUs: GPU1 -> host": "",
		"Rails: mlx5_0:1 -> mlx5_1:1": "rndv_.* over rdma", "Rails: mlx5_1:1 -> mlx5_0:1": "rndv_.* over rdma",
		"GPUDirect: GPU0 by mlx5_0:1 -> send": "rndv_(get|put)", "GPUDirect: GPU1 by mlx5_1:1 -> receive": "rndv_(get|put)",
		"cma: shared -> host": "cma", "cuda_ipc: cuda -> cuda": "cuda_ipc", "cuda_copy: host -> cuda-managed": "cuda_copy",
		"Collectives: host -> all-reduce": "shot", "Collectives: host, windows -> all-reduce": "window", "Collectives: host, by TCP -> all-reduce": "",
		"Collectives: GPU, staged -> all-reduce": "shot", "Collectives: GPU -> all-reduce": "peer$", "Collectives: GPU, by TCP -> all-reduce": `gpu\+`,
	}
	memories := []string{"host", "shared", "cuda", "cuda-managed"}
	for _, transport := range []string{"self", "shm", "tcp", "rdma"} {
		for i := range len(memories) * len(memories) {
			routes[fmt.Sprintf("%s: %s -> %s", transport, memories[i/len(memories)], memories[i%len(memories)])] = transport
		}
	}
	for name, route := range routes {
		assert.Regexp(t, route, results[name].Route, name)
		assert.Positive(t, results[name].Measured, name)
	}
	assert.InEpsilon(t, 1, results["GPUs: GPU1 -> GPU0"].Expected, 0.01)
	for _, nic := range nics {
		assert.Positive(t, nic.Counts().GPUBytes, nic.Name)
	}
}

func TestSelftestMarksASlowLinkBetweenGPUs(t *testing.T) {
	settings, _ := onDoubles(t, 1e12)
	o := start(t, settings+"WEFT_TLS=^rdma selftest --only gpus"+quickly).wait()
	assert.Equal(t, statusSlow, o.status, o.stderr)
	assert.Regexp(t, `GPU0 +GPU1 +host\n +GPU0 +\. +\S+/1000 SLOW +\S+\n`, o.stdout)
	assert.Regexp(t, `\nSLOW +GPUs on .*, GPU1 -> GPU0: .* of the expected 1000\n6 checks in \d+ s. Broken: 0. Slow: 2. Skipped: 0.\n$`, o.stdout)

	// The driver refuses what the topology promises. The ranks come from a launcher, and each sees one GPU.
	settings, _ = onDoubles(t, 1e9)
	script := "CUDA_VISIBLE_DEVICES=$WEFT_RANK exec $0 selftest --only gpus --json --slow-below 0" + quickly
	o = start(t, settings+"WEFT_TLS=^rdma CUDA_DOUBLE_NO_PEERS=1 run -n 2 -- sh -c", script, self(t)).wait()
	assert.Equal(t, statusSlow, o.status, o.stderr)
	assert.Regexp(t, "the data took a slower path", selftestResults(t, o.stdout)["GPUs: GPU0 -> GPU1"].Detail)
}

func TestSelftestNamesEachBrokenPort(t *testing.T) {
	settings, nics := onDoubles(t, 1e9, rdmatest.Config{Name: "mlx5_2"}, rdmatest.Config{Name: "mlx5_3", Network: 1}, rdmatest.Config{Name: "mlx5_4"})
	nics[2].Unplug()
	nics[4].KillAfter(8<<10, rdmatest.WithEvent) // it passes the probes
	o := start(t, settings+"WEFT_TLS=rdma WEFT_RDMA_TIMEOUT=10 selftest --only rails --slow-below 0 --size 64K --time 1ms").wait()
	assert.Equal(t, 1, o.status, o.stderr)
	assert.Regexp(t, `BROKEN +Rails on .*, mlx5_2:1 -> any: the port is down`, o.stdout)
	assert.Regexp(t, `BROKEN +Rails on .*, mlx5_3:1 -> any: it reaches itself, but no other port of the job, such as mlx5_4:1: .*does not answer`, o.stdout)
	assert.Regexp(t, `BROKEN +Rails on .*, mlx5_0:1 -> mlx5_4:1: no RDMA port can be used \(mlx5_4: [^;]*\)\n`, o.stdout)
	assert.Regexp(t, `BROKEN +Rails on .*, mlx5_4:1 -> mlx5_.:1: a rail has failed under traffic`, o.stdout)
	assert.Contains(t, o.stdout, "No check has passed on: mlx5_2:1, mlx5_3:1, mlx5_4:1\n")
}

func TestSelftestOfTheTransportsReportsAPortThatIsDown(t *testing.T) {
	settings, nics := onDoubles(t, 1e9)
	nics[1].Unplug()
	o := start(t, settings+"WEFT_TLS=rdma WEFT_GPU_DRIVER=none selftest --only transports --slow-below 0 --size 1K --time 1ms").wait()
	assert.Equal(t, 1, o.status, o.stderr)
	assert.Regexp(t, `BROKEN +Rails on .*, mlx5_1:1 -> any: the port is down`, o.stdout)
}

// The ranks start as under torchrun, and each sees one GPU. One NIC of the second host is unplugged.
func TestSelftestOnASimulatedCluster(t *testing.T) {
	cluster := clustertest.New(t, clustertest.Server{GPUs: 2, NICs: 2, Sockets: 1, Switches: 2, Link: topo.PeerSwitch})
	cluster.NICs[1][0].Unplug()
	command := append([]string{self(t)}, strings.Fields("selftest --only rails,collectives --json --slow-below 0"+quickly)...)
	ranks := cluster.Start(clustertest.OneGPUVisible, []string{asWeft + "=1"}, command...)
	output, err := ranks[0].Wait()
	require.ErrorContains(t, err, "exit status 1")
	var failed, passed []string
	for _, r := range decodeLines[selftest.Result](t, output, selftestFields) {
		_, host, _ := strings.Cut(r.Host, "#")
		name := fmt.Sprintf("%s: %s, %s, %s", host, r.Table, r.From, r.Route)
		if r.Status == selftest.OK {
			passed = append(passed, name)
		} else {
			failed = append(failed, name)
		}
	}
	assert.Equal(t, []string{"1: Rails, mlx5_2:1, "}, failed, output)
	for _, want := range []string{
		"0: Rails, mlx5_2:1, ", "1: Rails, mlx5_1:1, ",
		"0: GPUDirect, GPU0 by mlx5_2:1, ", "1: TCP, ", `Collectives, GPU, gpu\+`,
	} {
		assert.Regexp(t, want, strings.Join(passed, "\n"))
	}
}

func TestSelftestReportsWhatItCouldNotRun(t *testing.T) {
	const onHost = "WEFT_CUDA_LIBRARY=/absent WEFT_TLS=shm "
	script := `echo $WEFT_RANK $$; exec $0 selftest --only transports --time 5s --timeout 50s --size 1K`
	p := start(t, onHost+"run -n 2 --keep-going -- sh -c", script, self(t))
	var pids [2]int
	for range pids {
		var rank, pid int
		_, err := fmt.Sscan(p.line(p.stdout), &rank, &pid)
		require.NoError(t, err)
		pids[rank] = pid
	}
	for !strings.Contains(p.line(p.stderr), "transports, 1 of") {
	}
	victim, err := os.FindProcess(pids[1])
	require.NoError(t, err)
	require.NoError(t, victim.Kill())
	assert.Regexp(t, `\nSKIPPED \d+ checks: the test has ended early: .*rank 1 is dead`, p.wait().stdout)
}

// In the emulated machine, it runs on one cable, and then on both with the second cut.
func TestSelftestOnRealDevices(t *testing.T) {
	line, devices := "selftest --slow-below 0", ""
	if os.Getenv("WEFT_TEST_RDMA") == "vm" {
		line = "WEFT_TLS=rdma selftest --only rails --size 256K --slow-below 0 --timeout 30s --limit 5m"
		devices = "WEFT_NET_DEVICES=lo,rxe0,rxe2 "
	} else if !rdmatest.Enabled() {
		gputest.RequireReal(t)
	}
	o := start(t, devices+line).wait()
	t.Log("\n" + o.stdout)
	require.Zero(t, o.status, o.stderr)
	if os.Getenv("WEFT_TEST_RDMA") == "vm" {
		rdmatest.Cables[1].Cut(t)
		assert.Contains(t, start(t, line).wait().stdout, "No check has passed on: rxe1:1, rxe3:1\n")
	}
}
