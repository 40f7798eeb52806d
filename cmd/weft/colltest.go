package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weft/weft/cmd/weft/internal/colltest"
	"github.com/weft/weft/cmd/weft/internal/launch"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucs/memtype"
)

type colltestFlags struct {
	options                       colltest.Options
	minBytes, maxBytes, stepBytes string
	dtype, op, root, memory       string
	ranks, threads, gpus          int
	register, timeout             int
}

const maxRanksPerProcess = 1024

func newColltestCommand() *cobra.Command {
	var f colltestFlags
	cmd := &cobra.Command{
		Use:   "colltest OP [flags]",
		Short: "Time and check a collective",
		Long: `Time and check a collective, with the flags and columns of nccl-tests. Run it
under any launcher, or give --ranks to start the processes on this host.

OP is one of: ` + strings.Join(colltest.Names(), ", ") + ".",
		Example: `  weft colltest all_reduce --ranks 4 -b 8 -e 64M -f 2
  mpirun -n 8 weft colltest all_reduce -d all -o all -b 1M -e 1M`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	o := &f.options
	flags.SortFlags = false
	flags.SetNormalizeFunc(expandAbbreviation)
	flags.IntVar(&f.ranks, "ranks", 0, "start this many processes on this host")
	flags.IntVarP(&f.threads, "nthreads", "t", 1, "a process has this times -g ranks, each on a goroutine")
	flags.IntVarP(&f.gpus, "ngpus", "g", 1, "a process has this times -t ranks, which use GPUs with --mem cuda")
	flags.StringVarP(&f.minBytes, "minbytes", "b", "32M", "smallest size")
	flags.StringVarP(&f.maxBytes, "maxbytes", "e", "32M", "largest size")
	flags.StringVarP(&f.stepBytes, "stepbytes", "i", "1M", "added to each size to get the next")
	flags.IntVarP(&o.StepFactor, "stepfactor", "f", 1, "above 1, multiplies each size to get the next")
	flags.IntVarP(&o.Iterations, "iters", "n", 20, "timed iterations")
	flags.IntVarP(&o.Aggregate, "agg_iters", "m", 1, "calls in each iteration, which are posted together")
	flags.IntVarP(&o.Cycles, "run_cycles", "N", 1, "times to run and print all sizes; 0 never ends")
	flags.IntVarP(&o.Warmup, "warmup_iters", "w", 5, "calls before the timed ones")
	flags.IntVarP(&o.Checks, "check", "c", 1, "checked calls after the timed ones")
	flags.StringVarP(&f.dtype, "datatype", "d", "float", "element type, or all")
	flags.StringVarP(&f.op, "op", "o", "sum", "sum, prod, min, max, avg, mulsum, or all")
	flags.StringVarP(&f.root, "root", "r", "0", "the root's rank, or all")
	flags.IntVarP(&f.register, "local_register", "R", 0, "1 or 2 registers the buffers as a symmetric window")
	flags.IntVarP(&o.Unalign, "unalign", "u", 0, "elements from the start of each buffer to the first that is used")
	flags.StringVar(&f.memory, "mem", "host", "memory type: host or cuda")
	flags.IntVarP((*int)(&o.WaitMode), "blocking", "z", 0,
		"on GPU memory, 0 queues all calls on a stream, 1 waits for each, and 2 uses no stream; 3 has an untimed barrier after each iteration")
	flags.BoolVar(&o.Barrier, "barrier", false, "wait for each call, and time a barrier after it")
	flags.VarP((*numberSwitch)(&o.NullStream), "stream_null", "y", "queue the calls on the default stream")
	flags.IntVarP(&f.timeout, "timeout", "T", 0, "seconds after which a wait fails")

	flags.IntVarP((*int)(&o.Average), "average", "a", int(colltest.Mean), "the time of rank 0 (0), or the ranks' mean (1), least (2) or most (3); 3 with --json")
	flags.VarP((*numberSwitch)(&o.PerIteration), "per_iter_timing", "I", "add the statistics of single iterations")
	flags.IntVarP(&o.SkipIterations, "per_iter_skip", "K", 0, "iterations at the start that -I leaves out")
	flags.VarP((*numberSwitch)(&o.CPUTime), "report_cputime", "C", "show the time until the calls are enqueued")
	flags.VarP((*numberSwitch)(&o.Timestamps), "report_timestamps", "S", "add the date and time of each row")
	flags.VarP((*numberSwitch)(&o.ReportMemory), "memory", "M", "report the host memory of rank 0's process")
	flags.BoolVar(&o.ShowAlgorithm, "algorithm", false, "add the algorithm as the last column")
	flags.BoolVar(&o.JSON, "json", false, "print one line of JSON for each row")
	flags.StringVarP(&o.ResultFile, "output_file", "J", "", "also write the results to this file, in nccl-tests' JSON")

	flags.VarP(new(numberSwitch), "parallel_init", "p", "no effect: the ranks always join at the same time")
	flags.IntP("device_cta_count", "V", 16, "no effect: it is for -D")
	flags.Lookup("device_cta_count").Hidden = true
	defineRefused(flags, "device_implementation", "D", noDeviceAPI, "0")
	defineRefused(flags, "cudagraph", "G", "this tool cannot capture a CUDA graph: run nccl-tests on libnccl", "0")
	defineRefused(flags, "cta_policy", "x", "Weft's kernels have only the default policy", "0")
	return cmd
}

// ncclTestsOptions are the long options of nccl-tests.
var ncclTestsOptions = strings.Fields(`nthreads ngpus minbytes maxbytes stepbytes stepfactor iters agg_iters warmup_iters run_cycles
	parallel_init check op datatype root blocking stream_null timeout cudagraph report_cputime report_timestamps output_file average
	local_register cta_policy device_implementation device_cta_count memory unalign per_iter_timing per_iter_skip help`)

// expandAbbreviation accepts the start of exactly one of nccl-tests' options, as getopt does.
func expandAbbreviation(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	matches := slices.DeleteFunc(slices.Clone(ncclTestsOptions), func(option string) bool { return !strings.HasPrefix(option, name) })
	switch {
	case name == "memory_report": // the name of --memory in older releases of nccl-tests
		name = "memory"
	case len(matches) == 1 && name != "mem":
		name = matches[0]
	}
	return pflag.NormalizedName(name)
}

// numberSwitch is a switch that takes 0 or 1 as a word of its own.
type numberSwitch bool

func (s *numberSwitch) Type() string { return "0|1" }

func (s *numberSwitch) String() string {
	if *s {
		return "1"
	}
	return "0"
}

func (s *numberSwitch) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil {
		return errors.New("use 0 or 1")
	}
	*s = n != 0
	return nil
}

func (f *colltestFlags) run(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("name one collective, as in: weft colltest all_reduce --ranks 2")
	}
	f.options.Collective = strings.TrimSuffix(args[0], "_perf") // as nccl-tests names its programs
	if err := f.completeOptions(cmd.Flags()); err != nil {
		return err
	}
	if cmd.Flags().Changed("ranks") {
		return f.launchRanks(cmd)
	}
	if err := f.options.Validate(1); err != nil {
		return err
	}
	return colltest.Run(cmd.Context(), f.options, cmd.OutOrStdout())
}

func (f *colltestFlags) completeOptions(flags *pflag.FlagSet) (err error) {
	o := &f.options
	o.MinBytes, err = settings.ParseBytes(f.minBytes)
	if err != nil {
		return fmt.Errorf("-b: %w", err)
	}
	o.MaxBytes, err = settings.ParseBytes(f.maxBytes)
	if err != nil {
		return fmt.Errorf("-e: %w", err)
	}
	o.StepBytes, err = settings.ParseBytes(f.stepBytes)
	if err != nil {
		return fmt.Errorf("-i: %w", err)
	}
	o.Types, err = colltest.ParseTypes(f.dtype)
	if err != nil {
		return fmt.Errorf("-d: %w", err)
	}
	o.Ops, err = colltest.ParseOps(f.op)
	if err != nil {
		return fmt.Errorf("-o: %w", err)
	}
	o.Memory, err = memtype.Parse(f.memory)
	if err != nil {
		return fmt.Errorf("--mem: %w", err)
	}
	o.Root, err = colltest.ParseRoot(f.root)
	if err != nil {
		return fmt.Errorf("-r: %w", err)
	}
	o.RanksPerProcess = f.threads * f.gpus
	if min(f.threads, f.gpus) < 1 || max(f.threads, f.gpus, o.RanksPerProcess) > maxRanksPerProcess {
		return fmt.Errorf("-t times -g must be from 1 to %d", maxRanksPerProcess)
	}
	if ranks := f.ranks * o.RanksPerProcess; ranks > 0 && o.Root >= ranks {
		return fmt.Errorf("-r: a job of %d ranks has no rank %d", ranks, o.Root)
	}
	o.Register = f.register != 0
	if f.register < 0 || f.register > 2 {
		return fmt.Errorf("-R: use 0, 1 or 2, not %d", f.register)
	}
	o.Timeout = time.Duration(f.timeout) * time.Second
	if o.JSON && !flags.Changed("average") {
		o.Average = colltest.Slowest
	}
	// If only one of -b and -e was given, the default of the other is moved to keep the range
	// valid.
	if !flags.Changed("minbytes") {
		o.MinBytes = min(o.MinBytes, o.MaxBytes)
	}
	if !flags.Changed("maxbytes") {
		o.MaxBytes = max(o.MinBytes, o.MaxBytes)
	}
	return o.ReadEnvironment()
}

// launchRanks runs this command again in each rank, without --ranks.
func (f *colltestFlags) launchRanks(cmd *cobra.Command) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	job := launch.Job{Command: []string{program, cmd.Name(), f.options.Collective}, Ranks: f.ranks, Grace: launch.DefaultGrace}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != "ranks" {
			job.Command = append(job.Command, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	if err := job.Validate(); err != nil {
		return err
	}
	if err := f.options.Validate(f.ranks); err != nil {
		return err
	}
	if err := colltest.CheckSettings(); err != nil {
		return err
	}
	err = job.Run()
	if failure, ok := errors.AsType[*launch.RankError](err); ok && failure.Status == 1 {
		return errReported // the rank has printed the error
	}
	return err
}
