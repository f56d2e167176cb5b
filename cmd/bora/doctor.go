package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/spf13/cobra"

	"bora/internal/backend"
	"bora/internal/device"
	"bora/internal/tools/doctor"
)

func init() { subcommands = append(subcommands, newDoctorCommand) }

type doctorCommand struct {
	backend    backend.Options
	options    doctor.Options
	only, skip string
	summary    string
	asJSON     bool
}

func newDoctorCommand() *cobra.Command {
	d := &doctorCommand{}
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check every kernel against its reference on this machine, then time it",
		Example: `  bora-cuda doctor
  bora-cuda doctor --only products/q4 --rows 8,1024 --json
  compute-sanitizer bora-cuda doctor --small --no-timing`,
		Args: cobra.NoArgs,
		RunE: d.run,
	}
	flags := command.Flags()
	addDeviceFlags(flags, &d.backend.Device, &d.backend.Switches)
	flags.BoolVar(&d.options.Small, "small", false, "use small shapes instead of Mistral's, as compute-sanitizer needs")
	flags.BoolVar(&d.options.NoTiming, "no-timing", false, "only check: neither tune nor time")
	flags.IntSliceVar(&d.options.Rows, "rows", nil, "the `sizes` of step for the products (default: 1 to 2048 on a card, 1 to 64 on the CPU)")
	flags.StringVar(&d.only, "only", "", "run only the parts whose names match this `regexp`")
	flags.StringVar(&d.skip, "skip", "", "leave out the parts whose names match this `regexp`")
	flags.BoolVar(&d.asJSON, "json", false, "print the report as JSON, with every variant's time")
	flags.StringVar(&d.summary, "summary", "", "keep that JSON in this `file`, which is replaced after each part")
	return command
}

func optionalPattern(flag, pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		return nil, nil
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return compiled, nil
}

func (d *doctorCommand) run(command *cobra.Command, _ []string) (err error) {
	if d.options.Only, err = optionalPattern("--only", d.only); err != nil {
		return err
	}
	if d.options.Skip, err = optionalPattern("--skip", d.skip); err != nil {
		return err
	}
	if d.summary != "" {
		if info, err := os.Lstat(d.summary); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("--summary would replace %s, which is not a plain file", d.summary)
		}
		if err := checkOutputFile(d.summary); err != nil {
			return err
		}
		d.options.Save = d.writeSummary
	}
	d.options.Progress, d.options.Build = command.ErrOrStderr(), version
	d.backend.NoTiming = d.options.NoTiming

	report, err := doctor.Run(command.Context(), func() (device.Device, error) { return backend.Open(d.backend) }, d.options)
	if report == nil {
		return err
	}
	write := report.WriteText
	if d.asJSON {
		write = report.WriteJSON
	}
	return errors.Join(write(command.OutOrStdout()), report.Err(), err)
}

// writeSummary never leaves half a file, since the run may be killed at any moment.
func (d *doctorCommand) writeSummary(report *doctor.Report) error {
	var text bytes.Buffer
	staged := d.summary + ".new"
	if err := cmp.Or(report.WriteJSON(&text), os.WriteFile(staged, text.Bytes(), 0o666)); err != nil {
		return err
	}
	return os.Rename(staged, d.summary)
}
