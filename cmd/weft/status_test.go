package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cmd/weft/internal/monitor"
	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/diag/chrometrace"
	"github.com/weft/weft/internal/diag/jobstate"
	"github.com/weft/weft/ucm"
)

const asStuckRank = "be-a-stuck-rank"

func init() {
	if len(os.Args) == 2 && os.Args[1] == asStuckRank {
		panic(runStuckRank())
	}
}

// runStuckRank is a rank of a job in which rank 2 receives from rank 0 while the others reduce.
func runStuckRank() error {
	ctx := context.Background()
	address, err := monitor.Serve([]string{"127.0.0.1:0"})
	if err != nil {
		return err
	}
	comm, err := coll.Join(ctx)
	if err != nil {
		return err
	}
	if err := comm.Barrier(ctx); err != nil {
		return err
	}
	fmt.Println(comm.Rank(), address, os.Getpid())
	data := ucm.Slice(make([]float32, 4))
	if comm.Rank() == 2 {
		return comm.Recv(ctx, data, 0)
	}
	return comm.AllReduce(ctx, data, data, coll.Float32, coll.Sum)
}

func recordTrace(t *testing.T, addresses ...string) []chrometrace.Event {
	path := filepath.Join(t.TempDir(), "trace.json")
	succeed(t, "status --timeout 1m --duration 50ms --trace "+path, addresses...)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	var trace chrometrace.File
	require.NoError(t, json.Unmarshal(content, &trace))
	return trace.Events
}

func TestStatusExplainsAStuckJob(t *testing.T) {
	job := start(t, "WEFT_TOKEN=hunter2 run -n 3 --", self(t), asStuckRank)
	addresses, pids := make([]string, 3), make([]int, 3)
	for range 3 {
		var rank, pid int
		var address string
		_, err := fmt.Sscan(job.line(job.stdout), &rank, &address, &pid)
		require.NoError(t, err)
		addresses[rank], pids[rank] = address, pid
	}
	names := strings.NewReplacer("$0", addresses[0], "$1", addresses[1], "$2", addresses[2])
	targets, err := monitor.ParseTargets(addresses)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		states := monitor.States(t.Context(), targets, testTimeout)
		return states[1].Comms[0].Running >= 1 && strings.Contains(jobstate.Explain(states), "deadlock")
	}, testTimeout, 100*time.Millisecond)
	text := succeed(t, "status --timeout 1m", addresses...)
	for _, want := range []string{
		`$1: pid ` + fmt.Sprint(pids[1]) + ` on .*, rank 1 of `,
		`ranks 0-1: in call 2, AllReduce\(count 4, float, sum\), for \d`,
		`rank 2: after call 1, Barrier\(\)`,
		`Pending in $2, rank 2 of \w+\n  receive .* with rank 0 of`,
		`\n  ($0, $1|$1, $0) -> $2\n`, `\n  $2 -> $0\n`,
		`deadlock.*: ($0 -> $2 -> $0|$2 -> $0 -> $2)\n`,
	} {
		assert.Regexp(t, names.Replace(want), text)
	}

	lines := succeed(t, "status --timeout 1m --json", addresses...)
	states := decodeLines[jobstate.Process](t, lines, "address host pid communicators workers")
	require.Len(t, states, 3)
	assert.Equal(t, 2, states[2].Comms[0].Rank)
	assert.NotContains(t, text+lines, "hunter2")

	unfinished := map[int]int64{}
	for _, e := range recordTrace(t, addresses...) {
		if e.Name == "AllReduce" && e.Args.Unfinished {
			unfinished[e.PID] = e.Args.Call
		}
	}
	assert.Equal(t, []int64{2, 2}, slices.Collect(maps.Values(unfinished)))

	require.NoError(t, syscall.Kill(pids[2], syscall.SIGSTOP))
	o := start(t, "status --timeout 1500ms", addresses...).wait()
	assert.Equal(t, 1, o.status)
	assert.Contains(t, o.stdout, addresses[2]+": no answer after 1.5s")
	assert.Regexp(t, `Look first at: rank 2 of`, o.stdout)
}

func TestToolsServeMetricsAndTraces(t *testing.T) {
	served := func(p *process) string {
		words := strings.Fields(p.line(p.stderr))
		return words[len(words)-1]
	}
	awaitMetric := func(address, series string) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			response, err := http.Get("http://" + address + "/metrics")
			require.NoError(t, err)
			defer response.Body.Close()
			text, _ := io.ReadAll(response.Body)
			assert.Contains(t, string(text), series)
		}, testTimeout, 20*time.Millisecond)
	}
	pair := start(t, "perftest -l -t tag_lat -s 8 -n 1000000000 -f --metrics 127.0.0.1:0")
	awaitMetric(served(pair), `weft_transfers_total{memory="host",op="send",protocol="eager_short",transport="self"}`)
	require.NoError(t, pair.Process.Kill())

	job := start(t, "WEFT_TLS=tcp colltest all_reduce --ranks 2 -b 16 -e 16 -n 1000000000 --metrics 127.0.0.1:0")
	addresses := []string{served(job), served(job)}
	awaitMetric(addresses[1], `op="AllReduce"} `)
	reducers := map[int]bool{}
	for deadline := time.Now().Add(testTimeout); len(reducers) < 2; {
		require.True(t, time.Now().Before(deadline))
		clear(reducers)
		for _, e := range recordTrace(t, addresses...) {
			if e.Name == "AllReduce" && !e.Args.Unfinished {
				reducers[e.PID] = true
			}
		}
	}
}

func TestMonitoringRefusesMistakes(t *testing.T) {
	otherServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
	defer otherServer.Close()
	taken := otherServer.Listener.Addr().String()
	earlier := filepath.Join(t.TempDir(), "earlier.json")
	for line, want := range map[string]string{
		"status":                                           "name the processes",
		"status 127.0.0.1":                                 "not a host with a port",
		"status " + taken + " --duration 1s":               "goes with --trace",
		"status " + taken + " --trace " + earlier:          "not from Weft",
		"perftest -l --metrics " + taken:                   "give a range",
		"colltest all_reduce --ranks 2 --metrics " + taken: "2 ranks need",
	} {
		start(t, line).wait().assertFailed(t, want)
	}
	assert.NoFileExists(t, earlier)

	for _, bad := range []string{"", "9400", "a:", "a:2-1", "a:0-3", "a:1-65536", "a:1-9000", "a b:1", "a:http", ":1", "ftp://a:1/", "http://u:p@a:1/"} {
		_, err := monitor.ParseTargets([]string{bad})
		assert.Error(t, err, bad)
	}
	ports, err := monitor.Expand("[::1]:7-9")
	require.NoError(t, err)
	assert.Equal(t, []string{"[::1]:7", "[::1]:8", "[::1]:9"}, ports)

	address, err := monitor.Serve([]string{taken, "127.0.0.1:0"})
	require.NoError(t, err)
	assert.True(t, address.(*net.TCPAddr).IP.IsLoopback())
	for _, path := range []string{"", "/debug/weft"} {
		assert.Contains(t, succeed(t, "status http://"+address.String()+path), fmt.Sprint("pid ", os.Getpid()))
	}
	assert.NotContains(t, start(t, "status "+taken).wait().stdout, "Nobody has waited", "that is not known")
}
