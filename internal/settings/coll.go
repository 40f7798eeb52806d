package settings

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// The names of the settings of collectives.
const (
	Algorithm    = "WEFT_ALGO"
	Reproducible = "WEFT_REPRODUCIBLE"
	GPUDriver    = "WEFT_GPU_DRIVER"
	NCCLTimeout  = "WEFT_NCCL_TIMEOUT"
)

// Algorithms lists what WEFT_ALGO can force.
var Algorithms = []string{"one-shot", "two-shot", "star", "doubling", "halving", "ring", "tree", "chain", "pairwise", "two-level"}

// CollValues holds the settings of collectives.
type CollValues struct {
	Algorithm    string // empty when the cost model picks
	Reproducible bool
	GPUDriver    string        // one of gpuDrivers
	NCCLTimeout  time.Duration // 0 is no limit
}

var collTable = []Setting{
	{Name: Algorithm, Default: "auto", Help: "algorithm for every collective that it can serve",
		parse: into(parseAlgorithm, func(v *Values) *string { return &v.Algorithm })},
	{Name: Reproducible, Default: "off", Help: "reduce in rank order, whatever the size and the transports",
		parse: into(parseSwitch, func(v *Values) *bool { return &v.Reproducible })},
	{Name: GPUDriver, Default: "auto", Help: "the kernels of collectives on one host: auto and peer wait for each other on the GPUs; gpu and rank are launched once all ranks have called, by one rank for each GPU or by every rank; none stages through the host",
		parse: into(parseGPUDriver, func(v *Values) *string { return &v.GPUDriver })},
	{Name: NCCLTimeout, Default: "0s", Help: "how long a call of libnccl may take, with its wait for the peers; 0 is no limit",
		parse: into(durationIn(0, 24*time.Hour), func(v *Values) *time.Duration { return &v.NCCLTimeout })},
}

var gpuDrivers = []string{"auto", "gpu", "rank", "peer", "none"}

func parseGPUDriver(text string) (string, error) {
	if name := strings.ToLower(text); slices.Contains(gpuDrivers, name) {
		return name, nil
	}
	return "", fmt.Errorf("unknown choice %q: use %s", text, strings.Join(gpuDrivers, ", "))
}

// parseRoot also takes the @name of a Unix socket.
func parseRoot(text string) (string, error) {
	host, port, _ := net.SplitHostPort(text)
	if _, ok := parsePort(port); (!ok || host == "") && !strings.HasPrefix(text, "@") {
		return "", fmt.Errorf("%q is not a host:port, such as node0:29501", text)
	}
	return text, nil
}

func parseAlgorithm(text string) (string, error) {
	switch name := strings.ReplaceAll(strings.ToLower(text), "_", "-"); {
	case name == "auto":
		return "", nil
	case slices.Contains(Algorithms, name):
		return name, nil
	}
	return "", fmt.Errorf("unknown algorithm %q: use auto, %s", text, strings.Join(Algorithms, ", "))
}
