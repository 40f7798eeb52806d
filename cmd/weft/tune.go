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
	f.plan.Sizes, f.plan.Log = sizes, cmd.ErrOrStderr()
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

// checkReplaceable finds out before minutes are spent whether a profile can go to path.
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
	draft, err := newDraft(path)
	if err != nil {
		return err
	}
	return errors.Join(draft.Close(), os.Remove(draft.Name()))
}

func newDraft(path string) (*os.File, error) {
	draft, err := os.CreateTemp(filepath.Dir(path), ".weft-tune-*")
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot write %s: %w", path, cause.Err)
	}
	return draft, err
}

// replaceFile never lets a worker that starts meanwhile see half a file.
func replaceFile(path string, data []byte) error {
	draft, err := newDraft(path)
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	err = errors.Join(err, draft.Chmod(0o644), draft.Close())
	if err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return nil
}
