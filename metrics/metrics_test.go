package metrics

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/diag/cachestats"
	"github.com/weft/weft/internal/diag/commlog"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// newHost returns a registry for a host that has two RDMA ports.
func newHost(t *testing.T) *prometheus.Registry {
	c := NewCollector().(*collector)
	c.rdmaClass = t.TempDir()
	for path, content := range map[string]string{
		"1/state": "4: ACTIVE", "1/counters/port_xmit_data": "1000", "1/counters/port_rcv_packets": "7",
		"1/counters/port_rcv_data": "N/A (no PMA)", "1/counters/symbol_error": "3", "1/hw_counters/np_cnp_sent": "5",
		"1/hw_counters/lifespan": "12", "2/state": "1: DOWN",
	} {
		path = filepath.Join(c.rdmaClass, "mlx5_0/ports", path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content+"\n"), 0o600))
	}
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	return registry
}

func scrape(t *testing.T, from prometheus.Gatherer) string {
	gathered, err := from.Gather()
	require.NoError(t, err)
	var text strings.Builder
	for _, f := range gathered {
		_, err := expfmt.MetricFamilyToText(&text, f)
		require.NoError(t, err)
	}
	return text.String()
}

// values returns each series of a scrape, by its name and labels.
func values(t *testing.T, from prometheus.Gatherer) map[string]float64 {
	all := map[string]float64{}
	for line := range strings.Lines(scrape(t, from)) {
		if cut := strings.LastIndex(line, " "); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
			require.NoError(t, err)
			all[line[:cut]] = value
		}
	}
	return all
}

// exercise moves every metric, and leaves two messages unmatched.
func exercise(t *testing.T, tag ucp.Tag) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var (
		workers   [3]*ucp.Worker
		addresses [3]ucp.Address
		err       error
	)
	for i := range workers {
		workers[i], err = ucp.NewWorker(ucp.WithTransports("shm"), ucp.WithNetDevices("lo"), ucp.WithUnmatchedBytes(64<<10),
			ucp.WithProtocols("eager_short,eager_copy,eager_multi,rndv_pipeline"), ucp.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)
		t.Cleanup(func() { _ = workers[i].Close() })
		addresses[i], err = workers[i].Address()
		require.NoError(t, err)
	}
	connect := func(from, to int) *ucp.Endpoint {
		e, err := workers[from].Connect(ctx, addresses[to])
		require.NoError(t, err)
		return e
	}
	from, to := connect(0, 1), connect(1, 0)
	for _, tag := range []ucp.Tag{tag + 1, tag + 2, tag} {
		require.NoError(t, from.Send(ctx, tag, ucm.Bytes(make([]byte, 10))))
	}
	_, err = to.Recv(ctx, tag, ucp.Exact, ucm.Bytes(make([]byte, 10)))
	require.NoError(t, err)

	// A peer that receives nothing runs us out of credit, and then aborts.
	flooded := connect(0, 2)
	for range 100 {
		flooded.PostSend(tag, ucm.Bytes(make([]byte, 1<<10)))
	}
	_ = connect(2, 0).Abort()
	<-flooded.Done()

	log := commlog.Open("test", 0, nil)
	defer log.Close()
	for _, err := range []error{nil, nil, errors.New("rank 1 is dead")} {
		log.Begin()
		log.End(1, "AllReduce", "ring", 8, err)
	}
}

func TestCountsFollowTheTraffic(t *testing.T) {
	host := newHost(t)
	before := values(t, host)
	exercise(t, 1)
	for _, hit := range []bool{false, true, true} {
		cachestats.Mapping.Count(hit)
	}
	after := values(t, host)
	const short = `{memory="host",op="receive",protocol="eager_short",transport="shm"}`
	for series, want := range map[string]float64{
		"weft_transfers_total" + short: 1, "weft_transfer_bytes_total" + short: 10,
		"weft_unmatched_messages": 2, "weft_workers": 3, "weft_endpoints": 2, "weft_peers_lost_total": 1,
		`weft_cache_lookups_total{cache="mapping",result="hit"}`: 2, `weft_cache_lookups_total{cache="mapping",result="miss"}`: 1,
		`weft_collective_duration_seconds_count{algorithm="ring",op="AllReduce"}`: 2, `weft_collective_failures_total{op="AllReduce"}`: 1,
	} {
		assert.Equal(t, want, after[series]-before[series], series)
	}
	assert.GreaterOrEqual(t, after["weft_unmatched_bytes"], 20.0)
	assert.Greater(t, after[`weft_fallbacks_total{missing="credit"}`], before[`weft_fallbacks_total{missing="credit"}`])

	exercise(t, 100)
	assert.Len(t, values(t, host), len(after), "more peers and tags must make no more series")
}

func TestARunningCollectiveAges(t *testing.T) {
	host, log := newHost(t), commlog.Open("test", 0, nil)
	defer log.Close()
	log.Begin()
	time.Sleep(10 * time.Millisecond)
	assert.GreaterOrEqual(t, values(t, host)["weft_collective_running_seconds"], 0.01)
	log.End(1, "AllReduce", "ring", 0, nil)
	assert.Zero(t, values(t, host)["weft_collective_running_seconds"])
}

func TestPortCounters(t *testing.T) {
	ports := values(t, newHost(t))
	maps.DeleteFunc(ports, func(series string, _ float64) bool { return !strings.HasPrefix(series, "weft_rdma") })
	assert.Equal(t, map[string]float64{
		`weft_rdma_port_up{device="mlx5_0",port="1"}`:                                     1,
		`weft_rdma_port_up{device="mlx5_0",port="2"}`:                                     0,
		`weft_rdma_port_bytes_total{device="mlx5_0",direction="sent",port="1"}`:           4000,
		`weft_rdma_port_packets_total{device="mlx5_0",direction="received",port="1"}`:     7,
		`weft_rdma_port_errors_total{counter="symbol_error",device="mlx5_0",port="1"}`:    3,
		`weft_rdma_port_congestion_total{counter="np_cnp_sent",device="mlx5_0",port="1"}`: 5,
	}, ports)
}

func BenchmarkTimingACollective(b *testing.B) {
	NewCollector()
	log := commlog.Open("test", 0, nil)
	defer log.Close()
	for b.Loop() {
		log.Begin()
		log.End(1, "AllReduce", "ring", 8, nil)
	}
}
