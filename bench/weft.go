package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type weftRun struct {
	seconds     float64 // the mean for a message
	allocations float64 // for a message
	route       string
}

func (c config) weftHas(ctx context.Context, transport string) bool {
	return newProcess(ctx, c.weft, []string{"info", "--has", transport}, []string{"WEFT_TLS=all"}).Run() == nil
}

func (c config) runWeft(ctx context.Context, r row, settings ...string) (weftRun, error) {
	if r.job.ranks > 0 {
		return c.runColltest(ctx, r)
	}
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	args := slices.Concat(
		[]string{"perftest", "--pair", "--json", "-X", "-c", fmt.Sprintf("%d,%d", c.serverCPU, c.clientCPU)},
		r.testFlags(c.scale), r.weftFlags)
	p := newProcess(ctx, c.weft, args, append([]string{"WEFT_TLS=" + r.path.weftTLS}, settings...))
	if err := p.Run(); err != nil {
		return weftRun{}, p.explain(err)
	}
	run, err := parseWeft(p.stdout.String(), p.stderr.String(), r.path)
	if err != nil {
		return run, p.explain(err)
	}
	return run, nil
}

var allocationsPattern = regexp.MustCompile(`allocations_per_message=([0-9.]+)`)

func parseWeft(stdout, stderr string, claimed path) (weftRun, error) {
	var line struct {
		Rate       float64 `json:"msgs_per_s"`
		Protocol   string  `json:"protocol"`
		Transports string  `json:"transports"`
	}
	if err := json.Unmarshal([]byte(stdout), &line); err != nil {
		return weftRun{}, err
	}
	used := strings.Split(line.Transports, ",")
	if !slices.ContainsFunc(claimed.proof, func(name string) bool { return slices.Contains(used, name) }) {
		return weftRun{}, fmt.Errorf("the messages went through %q, not %s", line.Transports, strings.Join(claimed.proof, " or "))
	}
	match := allocationsPattern.FindStringSubmatch(stderr)
	if match == nil {
		return weftRun{}, errors.New("no count of allocations was logged")
	}
	allocations, err := strconv.ParseFloat(match[1], 64)
	return weftRun{1 / line.Rate, allocations, line.Protocol + " " + line.Transports}, err
}
