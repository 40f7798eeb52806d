package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	var asJSON, asSide bool
	options := doctor.Options{SideArgs: []string{"doctor", "--serve-side"}}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine's GPUs, RDMA ports, limits and transports",
		Long: `Check this machine's GPUs, RDMA ports and limits, and run a checked transfer on
each usable transport. Nothing is sent to another host. Each finding comes with its
remedy, and the exit status is 1 if something is broken.`,
		Args: cobra.NoArgs,
		// Skip the root command's check of the settings: the doctor reports a bad setting as a
		// finding.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case asSide:
				return doctor.ServeSide(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
			case options.Timeout <= 0:
				return errors.New("--timeout must be above 0")
			}
			report := doctor.Examine(cmd.Context(), options)
			write := report.WriteText
			if asJSON {
				write = report.WriteJSON
			}
			if err := write(cmd.OutOrStdout()); err != nil || report.Count(doctor.Broken) == 0 {
				return err
			}
			return errReported
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print one line of JSON a finding")
	flags.DurationVar(&options.Timeout, "timeout", time.Minute, "time after which one check counts as hung")
	flags.BoolVar(&asSide, "serve-side", false, "be one process of a checked transfer")
	flags.Lookup("serve-side").Hidden = true
	return cmd
}
