package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/monitor"
	"github.com/weft/weft/internal/diag/jobstate"
)

type statusFlags struct {
	json            bool
	trace           string
	length, timeout time.Duration
}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status HOST:PORT[-LAST]... [flags]",
		Short: "Show what a running job waits for, or trace it",
		Long: `Ask the debug handlers of a job's processes for their pending operations and each
rank's last collective, and work out who waits for whom. A handler that is not at
/debug/weft/ is given by its URL. The exit status is 1 if a process gave no answer.`,
		Example: `  weft status node0:9400-9407 node1:9400-9407
  weft status 127.0.0.1:9400-9403 --trace job.json --duration 2s`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print one line of JSON a process")
	flags.StringVar(&f.trace, "trace", "", "record transfers and collectives into this file, for Perfetto")
	flags.DurationVar(&f.length, "duration", time.Second, "time that --trace records")
	flags.DurationVar(&f.timeout, "timeout", 5*time.Second, "time that a process has to answer")
	return cmd
}

func (f *statusFlags) run(cmd *cobra.Command, args []string) error {
	targets, err := monitor.ParseTargets(args)
	tracing := cmd.Flags().Changed("trace")
	switch {
	case err != nil:
		return err
	case len(targets) == 0:
		return errors.New("name the processes to ask, as in: weft status 127.0.0.1:9400-9403")
	case f.timeout <= 0 || f.length <= 0:
		return errors.New("--timeout and --duration must be above 0")
	case tracing && f.json:
		return errors.New("give only one of --trace and --json")
	case tracing:
		return f.record(cmd, targets)
	case cmd.Flags().Changed("duration"):
		return errors.New("--duration goes with --trace")
	}
	job := monitor.States(cmd.Context(), targets, f.timeout)
	if err := f.print(cmd.OutOrStdout(), job); err != nil {
		return err
	}
	if slices.ContainsFunc(job, func(p jobstate.Process) bool { return p.Error != "" }) {
		return errReported
	}
	return nil
}

func (f *statusFlags) print(out io.Writer, job []jobstate.Process) error {
	if !f.json {
		_, err := io.WriteString(out, jobstate.Explain(job))
		return err
	}
	for _, p := range job {
		if err := json.NewEncoder(out).Encode(p); err != nil {
			return err
		}
	}
	return nil
}

// record writes a trace of the targets. If no target answers, an existing file is left unchanged.
func (f *statusFlags) record(cmd *cobra.Command, targets []monitor.Target) error {
	trace, unanswered := monitor.Trace(cmd.Context(), targets, f.length, f.timeout)
	if len(trace.Events) == 0 {
		return unanswered
	}
	content, err := json.Marshal(trace)
	if err == nil {
		err = os.WriteFile(f.trace, content, 0o666)
	}
	if err == nil && trace.Other.Dropped > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "The trace has the latest events: %d earlier ones were dropped.\n", trace.Other.Dropped)
	}
	return errors.Join(err, unanswered)
}
