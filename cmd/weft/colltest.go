package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weft/weft/cmd/weft/internal/colltest"
	"github.com/weft/weft/cmd/weft/internal/launch"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucs/memtype"
)

type colltestFlags struct {
	options                         colltest.Options
	minBytes, maxBytes, stepBytes   string
	dtype, op, root, memory         string
	ranks, gpus, register, blocking int
}

func newColltestCommand() *cobra.Command {
	var f colltestFlags
	cmd := &cobra.Command{
		Use:   "colltest OP [flags]",
		Short: "Time and check a collective",
		Long: `Time and check a collective, with the flags and columns of nccl-tests. Run it
under any launcher, or give --ranks to start the ranks on this host.

OP is one of: ` + strings.Join(colltest.Names(), ", ") + ".",
		Example: `  weft colltest all_reduce --ranks 4 -b 8 -e 64M -f 2
  mpirun -n 8 weft colltest all_reduce -d all -o all -b 1M -e 1M`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	o := &f.options
	flags.SortFlags = false
	flags.IntVar(&f.ranks, "ranks", 0, "start this many ranks on this host")
	flags.StringVarP(&f.minBytes, "minbytes", "b", "32M", "smallest size")
	flags.StringVarP(&f.maxBytes, "maxbytes", "e", "32M", "largest size")
	flags.StringVarP(&f.stepBytes, "stepbytes", "i", "1M", "added to each size to get the next")
	flags.IntVarP(&o.StepFactor, "stepfactor", "f", 1, "above 1, multiplies each size to get the next")
	flags.IntVarP(&o.Iterations, "iters", "n", 20, "timed iterations")
	flags.IntVarP(&o.Warmup, "warmup_iters", "w", 5, "iterations before those")
	flags.IntVarP(&o.Checks, "check", "c", 1, "checked iterations after those")
	flags.StringVarP(&f.dtype, "datatype", "d", "float", "element type, or all")
	flags.StringVarP(&f.op, "op", "o", "sum", "sum, prod, min, max, avg, mulsum, or all")
	flags.StringVarP(&f.root, "root", "r", "0", "the root's rank, or all")
	flags.IntVarP(&f.register, "local_register", "R", 0, "1 or 2 registers the buffers as a symmetric window")
	flags.IntVarP(&f.blocking, "blocking", "z", 0, "on GPU memory, 0 queues all calls on a stream, 1 waits for each, and 2 uses no stream")
	flags.StringVar(&f.memory, "mem", "host", "memory type: host or cuda")
	flags.IntVarP(&f.gpus, "ngpus", "g", 1, "GPUs for each rank, which must be 1")
	flags.BoolVar(&o.JSON, "json", false, "print one line of JSON for each row")
	return cmd
}

func (f *colltestFlags) run(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("name one collective, as in: weft colltest all_reduce --ranks 2")
	}
	f.options.Collective = args[0]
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
	if o.MinBytes, err = settings.ParseBytes(f.minBytes); err != nil {
		return fmt.Errorf("-b: %w", err)
	}
	if o.MaxBytes, err = settings.ParseBytes(f.maxBytes); err != nil {
		return fmt.Errorf("-e: %w", err)
	}
	if o.StepBytes, err = settings.ParseBytes(f.stepBytes); err != nil {
		return fmt.Errorf("-i: %w", err)
	}
	if o.Types, err = colltest.ParseTypes(f.dtype); err != nil {
		return fmt.Errorf("-d: %w", err)
	}
	if o.Ops, err = colltest.ParseOps(f.op); err != nil {
		return fmt.Errorf("-o: %w", err)
	}
	if o.Memory, err = memtype.Parse(f.memory); err != nil {
		return fmt.Errorf("--mem: %w", err)
	}
	if o.Root, err = colltest.ParseRoot(f.root); err != nil {
		return fmt.Errorf("-r: %w", err)
	}
	if flags.Changed("ranks") && f.ranks > 0 && o.Root >= f.ranks {
		return fmt.Errorf("-r: a job of %d ranks has no rank %d", f.ranks, o.Root)
	}
	o.Register = f.register != 0
	if f.register < 0 || f.register > 2 {
		return fmt.Errorf("-R: use 0, 1 or 2, not %d", f.register)
	}
	o.WaitMode = colltest.WaitMode(f.blocking)
	if o.WaitMode < colltest.WaitForLast || o.WaitMode > colltest.WaitInCall {
		return fmt.Errorf("-z: use 0, 1 or 2, not %d", f.blocking)
	}
	if f.gpus != 1 {
		return errors.New("-g: a rank uses one GPU, so start a rank for each")
	}
	// If only one of -b and -e was given, the default of the other is moved to keep the range
	// valid.
	if !flags.Changed("minbytes") {
		o.MinBytes = min(o.MinBytes, o.MaxBytes)
	}
	if !flags.Changed("maxbytes") {
		o.MaxBytes = max(o.MinBytes, o.MaxBytes)
	}
	return nil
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
