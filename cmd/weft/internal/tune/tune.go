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

// memories maps perftest's allocators to the memory class that each returns.
var memories = []struct {
	allocator string
	class     ucm.Class
}{
	{"heap", ucm.Class{Type: memtype.Host}},
	{"weft", ucm.Class{Type: memtype.Host, Shared: true}},
}

// Run returns the time of the built-in choice at each size, and of the protocols that beat it.
func (p Plan) Run(ctx context.Context) (profile.Profile, error) {
	groups, err := p.trials()
	if err != nil {
		return nil, err
	}
	return p.compare(groups, func(t trial) (profile.Profile, error) { return p.measure(ctx, t) })
}

// compare runs the rounds. A machine's speed drifts, so the trials of a group run back to back, and
// each round starts with a different trial.
func (p Plan) compare(groups [][]trial, measure func(trial) (profile.Profile, error)) (profile.Profile, error) {
	var schedule []trial
	for round := range p.Rounds {
		for _, candidates := range groups {
			first := round % len(candidates)
			schedule = slices.Concat(schedule, candidates[first:], candidates[:first])
		}
	}
	all := results{}
	for i, t := range schedule {
		fmt.Fprintf(p.Log, "%d of %d: %s\n", i+1, len(schedule), t)
		measured, err := measure(t)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t, err)
		}
		for _, m := range measured {
			all.add(m)
		}
	}
	decided := all.decide()
	if len(decided) == 0 {
		return nil, errors.New("no protocol could be measured")
	}
	if p.Rounds < FewestRounds {
		fmt.Fprintf(p.Log, "warning: a difference must show in %d rounds, so this profile changes nothing\n", FewestRounds)
	}
	return decided, nil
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
		if row.Protocol == t.protocol || t.protocol == builtIn { // another protocol means that the forced one's transport was unavailable
			measured = append(measured, profile.Measurement{
				Path: t.path, Workload: t.workload, Bytes: row.Bytes, Protocol: row.Protocol, Microseconds: row.Latency, BuiltIn: t.protocol == builtIn,
			})
		}
	}
	return measured, nil
}
