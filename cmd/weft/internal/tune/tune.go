// Package tune times each protocol between two processes on this host.
package tune

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/profile"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Plan says what to measure.
type Plan struct {
	Sizes  []int
	Rounds int
	Time   time.Duration // for each measurement
	CPUs   string        // perftest's -c, or empty
	Log    io.Writer
}

// workloads are perftest's test and flags.
var workloads = []string{"tag_bw", "tag_bw --touch", "tag_lat", "tag_lat --touch"}

// memories maps perftest's allocators to what they give.
var memories = []struct {
	allocator string
	class     ucm.Class
}{
	{"heap", ucm.Class{Type: memtype.Host}},
	{"weft", ucm.Class{Type: memtype.Host, Shared: true}},
}

// Run returns the time of each protocol at each size that it can carry.
func (p Plan) Run(ctx context.Context) (profile.Profile, error) {
	trials, err := p.trials()
	if err != nil {
		return nil, err
	}
	// A machine's speed drifts, so each round goes through all the rivals.
	times := map[profile.Measurement][]float64{}
	for round := range p.Rounds {
		for i, t := range trials {
			fmt.Fprintf(p.Log, "%d of %d: %s\n", round*len(trials)+i+1, p.Rounds*len(trials), t)
			measured, err := p.measure(ctx, t)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", t, err)
			}
			for _, m := range measured {
				took := m.Microseconds
				m.Microseconds = 0
				times[m] = append(times[m], took)
			}
		}
	}
	if len(times) == 0 {
		return nil, errors.New("no protocol could be measured")
	}
	if spread := typicalSpread(times); spread > steadySpread {
		fmt.Fprintf(p.Log, "warning: rounds typically differed by %.1f times, so the profile may choose badly; tune on an idle machine, or with more --rounds\n", spread)
	}
	return averaged(times), nil
}

const steadySpread = 1.5

// typicalSpread returns the median ratio of a measurement's slowest round to its fastest.
func typicalSpread(times map[profile.Measurement][]float64) float64 {
	var spreads []float64
	for _, all := range times {
		spreads = append(spreads, slices.Max(all)/slices.Min(all))
	}
	slices.Sort(spreads)
	return spreads[len(spreads)/2]
}

// averaged takes the geometric mean of the rounds. The best would favour a protocol that is
// fast only while a hypervisor keeps the two cores on one cache.
func averaged(times map[profile.Measurement][]float64) (p profile.Profile) {
	for m, all := range times {
		m.Microseconds = 1
		for _, took := range all {
			m.Microseconds *= math.Pow(took, 1/float64(len(all)))
		}
		p = append(p, m)
	}
	slices.SortFunc(p, func(a, b profile.Measurement) int {
		return cmp.Or(cmp.Compare(a.Memory, b.Memory), cmp.Compare(a.Bytes, b.Bytes),
			cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Microseconds, b.Microseconds))
	})
	return p
}

// measure runs perftest in processes of its own, since they must be pinned and
// have their protocol forced from the start.
func (p Plan) measure(ctx context.Context, t trial) (measured profile.Profile, err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var batch strings.Builder
	for _, size := range t.sizes {
		fmt.Fprintf(&batch, "%d -s %d -t %s\n", size, size, t.workload)
	}
	args := []string{"perftest", "--pair", "--json", "-b", "/dev/stdin", "--alloc", t.allocator, "--time", p.Time.String()}
	if p.CPUs != "" {
		args = append(args, "-c", p.CPUs)
	}
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), settings.Protocols+"="+t.protocol)
	cmd.Stdin, cmd.Stderr = strings.NewReader(batch.String()), &log
	out, err := cmd.Output()
	if err != nil {
		return nil, errors.New(cmp.Or(strings.TrimPrefix(strings.TrimSpace(log.String()), "weft: "), err.Error()))
	}
	for line := range bytes.Lines(out) {
		var row struct {
			Bytes    int     `json:"bytes"`
			Latency  float64 `json:"latency_us"`
			Protocol string  `json:"protocol"`
		}
		if err := json.Unmarshal(line, &row); err != nil {
			return nil, fmt.Errorf("read perftest's result: %w", err)
		}
		if row.Protocol == t.protocol { // or else its transport was refused
			measured = append(measured, profile.Measurement{Path: t.path, Workload: t.workload, Bytes: row.Bytes, Protocol: t.protocol, Microseconds: row.Latency})
		}
	}
	return measured, nil
}
