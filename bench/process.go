package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// runTimeout ends a run that hangs.
const runTimeout = 2 * time.Minute

// process is a program whose output is kept.
type process struct {
	*exec.Cmd
	stdout, stderr strings.Builder
}

func newProcess(ctx context.Context, program string, args, env []string) *process {
	p := &process{Cmd: exec.CommandContext(ctx, program, args...)}
	p.Env = append(append(os.Environ(), "WEFT_NET_DEVICES=lo", "UCX_NET_DEVICES=lo"), env...)
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.WaitDelay = time.Second
	return p
}

func (p *process) output() string { return strings.TrimSpace(p.stdout.String() + p.stderr.String()) }

// wrapError adds the command line and its output to err.
func (p *process) wrapError(err error) error { return fmt.Errorf("%s: %w\n%s", p, err, p.output()) }
