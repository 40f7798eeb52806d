package metrics

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	portUp         = newFamily(gauge, "weft_rdma_port_up", "1 if the RDMA port is active.", "device", "port")
	portBytes      = newFamily(counter, "weft_rdma_port_bytes_total", "Traffic of every process on the RDMA port.", "device", "port", "direction")
	portPackets    = newFamily(counter, "weft_rdma_port_packets_total", "Packets of every process on the RDMA port.", "device", "port", "direction")
	portErrors     = newFamily(counter, "weft_rdma_port_errors_total", "Faults of the link, and lost packets.", "device", "port", "counter")
	portCongestion = newFamily(counter, "weft_rdma_port_congestion_total", "Signs of congestion, each in its own unit.", "device", "port", "counter")
)

// portCounters are the sysfs files that are read, if the driver has them. The files in counters are
// InfiniBand's standard ones, and count data in 4-byte words. The files in hw_counters belong to
// mlx5 or rxe.
var portCounters = []struct {
	family    family
	scale     float64
	direction string // the label, if that is not the file's name
	dir       string
	files     string
}{
	{portBytes, 4, "sent", "counters", "port_xmit_data"},
	{portBytes, 4, "received", "counters", "port_rcv_data"},
	{portPackets, 1, "sent", "counters", "port_xmit_packets"},
	{portPackets, 1, "received", "counters", "port_rcv_packets"},
	{portErrors, 1, "", "counters", "symbol_error link_downed link_error_recovery local_link_integrity_errors port_rcv_errors port_xmit_discards"},
	{portErrors, 1, "", "hw_counters", "local_ack_timeout_err packet_seq_err out_of_sequence out_of_buffer"},
	{portErrors, 1, "", "hw_counters", "completer_retry_err retry_exceeded_err rcvd_seq_err"},
	{portCongestion, 1, "", "counters", "port_xmit_wait"},
	{portCongestion, 1, "", "hw_counters", "np_cnp_sent rp_cnp_handled np_ecn_marked_roce_packets"},
}

// collectPorts reads sysfs directly, so that it can omit a counter that cannot be read. If it
// reported 0, Prometheus would see a counter reset, and then a burst at the next value.
func collectPorts(to chan<- prometheus.Metric, class string) {
	ports, _ := filepath.Glob(filepath.Join(class, "*/ports/*")) // the pattern is valid
	for _, dir := range ports {
		device, port := filepath.Base(filepath.Join(dir, "../..")), filepath.Base(dir)
		read := func(path ...string) string {
			content, _ := os.ReadFile(filepath.Join(dir, filepath.Join(path...)))
			return strings.TrimSpace(string(content))
		}
		up := 0.0
		if read("state") == "4: ACTIVE" {
			up = 1
		}
		portUp.send(to, up, device, port)
		for _, c := range portCounters {
			for file := range strings.FieldsSeq(c.files) {
				if n, err := strconv.ParseUint(read(c.dir, file), 10, 64); err == nil {
					c.family.send(to, float64(n)*c.scale, device, port, cmp.Or(c.direction, file))
				}
			}
		}
	}
}
