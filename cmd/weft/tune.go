package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/perftest"
	"github.com/weft/weft/cmd/weft/internal/tune"
	"github.com/weft/weft/internal/profile"
	"github.com/weft/weft/internal/settings"
)

type tuneFlags struct {
	plan  tune.Plan
	sizes string
}

func newTuneCommand() *cobra.Command {
	var f tuneFlags
	cmd := &cobra.Command{
		Use:   "tune FILE [flags]",
		Short: "Time the protocols on this machine, for WEFT_PROFILE",
		Long: `Time each protocol for host memory between two processes on this machine, and
save in FILE those that beat the built-in choice in every round. It takes a few
minutes, and needs two idle cores.`,
		Example: "  weft tune -c 0,1 profile.json\n  WEFT_PROFILE=profile.json weft info --protocols",
		Args:    cobra.ExactArgs(1),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.plan.CPUs, "cpus", "c", "", "the two CPUs to run on, such as 0,1")
	flags.StringVarP(&f.sizes, "size", "s", "2K..64M", "message size or sweep, as in perftest")
	flags.IntVar(&f.plan.Rounds, "rounds", 5, "times to measure everything; a difference counts only if it shows in each")
	flags.DurationVar(&f.plan.Time, "time", 30*time.Millisecond, "how long each measurement takes")
	return cmd
}

func (f *tuneFlags) run(cmd *cobra.Command, args []string) error {
	sizes, scatter, err := perftest.ParseSizes(f.sizes)
	switch {
	case err != nil:
		return fmt.Errorf("-s: %w", err)
	case scatter != nil || slices.Contains(sizes, 0):
		return errors.New("-s takes a size or a sweep, of at least 1 byte")
	case f.plan.Rounds < 1 || f.plan.Time < time.Millisecond:
		return errors.New("--rounds must be at least 1, and --time at least 1ms")
	}
	path := args[0]
	if err := checkReplaceable(path); err != nil {
		return err
	}
	if err := dropProfileSetting(); err != nil {
		return err
	}
	f.plan.Sizes = sizes
	f.plan.Log = cmd.ErrOrStderr()
	measured, err := f.plan.Run(cmd.Context())
	if err != nil {
		return err
	}
	data, err := measured.Marshal()
	if err == nil {
		err = replaceFile(path, data)
	}
	if err != nil {
		return err
	}
	return tune.Summarize(cmd.OutOrStdout(), measured)
}

// dropProfileSetting keeps this process and its children from using a profile, which would
// change the built-in choice, and may be the file that is yet to be made. An empty variable
// does not override the settings file, so the file's values move to the environment.
func dropProfileSetting() error {
	if _, err := settings.Load(nil); err != nil {
		return err
	}
	for _, s := range settings.Table {
		text := s.Text()
		if text == s.Default {
			continue
		}
		if err := os.Setenv(s.Name, text); err != nil {
			return err
		}
	}
	return errors.Join(os.Unsetenv(settings.File), os.Unsetenv(settings.Profile))
}

// checkReplaceable checks that a profile can be written to path, before minutes are spent on
// measuring.
func checkReplaceable(path string) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		return checkWritable(path)
	}
	if _, err := profile.Load(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; remove it, or name another file", err)
	}
	return checkWritable(path)
}

func checkWritable(path string) error {
	temp, err := createTempBeside(path)
	if err != nil {
		return err
	}
	return errors.Join(temp.Close(), os.Remove(temp.Name()))
}

func createTempBeside(path string) (*os.File, error) {
	temp, err := os.CreateTemp(filepath.Dir(path), ".weft-tune-*")
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot write %s: %w", path, cause.Err)
	}
	return temp, err
}

// replaceFile replaces the file atomically, so that a worker that starts meanwhile never reads a
// partial file.
func replaceFile(path string, data []byte) error {
	temp, err := createTempBeside(path)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	err = errors.Join(err, temp.Chmod(0o644), temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return nil
}
