package main

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"bora/internal/backend"
	"bora/internal/calibration"
	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/progress"
	"bora/quant"
)

func init() { subcommands = append(subcommands, newQuantizeCommand) }

func newQuantizeCommand() *cobra.Command {
	var profileName string
	var weights weightFlags
	var target backend.Options
	command := &cobra.Command{
		Use:   "quantize SRC DST",
		Short: "Store a model in a quantized form that starts at once",
		Long: "Quantize reads SRC (a folder, a hub id or an s3:// URL) and writes a checkpoint\n" +
			"for `bora serve --model DST`. DST must be a new or empty folder.",
		Example: "  bora quantize HuggingFaceTB/SmolLM2-135M-Instruct smollm2-q4 --profile q4",
		Args:    cobra.ExactArgs(2),
		RunE: func(command *cobra.Command, args []string) error {
			profile, err := quant.ParseProfile(profileName)
			if err != nil {
				return err
			}
			// Before the download, which may take long.
			if _, err := checkpoint.CheckDestination(args[1]); err != nil {
				return err
			}
			return withDevice(target, func(dev device.Device) error {
				source, err := openSource(command, args[0], weights.lora)
				if err != nil {
					return err
				}
				defer source.Close()
				prompts, err := weights.calibration(command, calibration.Target{Source: source, Profile: profile})
				if err != nil {
					return err
				}
				return store(command, dev, source, args[1], model.QuantizeOptions{Profile: profile, Calibration: prompts}, target.Threads)
			})
		},
	}
	command.Flags().StringVar(&profileName, "profile", string(quant.S0), "weight format: s0, q4 or none")
	weights.declare(command)
	addOfflineDeviceFlags(command, &target)
	return command
}

func store(command *cobra.Command, dev device.Device, source *model.Source, destination string, options model.QuantizeOptions, threads int) error {
	// A GPU can quantize a model that it cannot run, but calibration runs it.
	if options.Calibration != nil && dev.Info().Kind != "cpu" {
		if err := source.RunsOn(dev); err != nil {
			warn(command, fmt.Sprintf("quantizing on the CPU: %v", err))
			return withDevice(backend.Options{Device: "cpu", Threads: threads}, func(cpu device.Device) error {
				return store(command, cpu, source, destination, options, threads)
			})
		}
	}
	start := time.Now()
	options.Progress = progress.Steps(command.ErrOrStderr(), "quantizing")
	if err := model.Quantize(command.Context(), dev, source, destination, options); err != nil {
		return err
	}
	fmt.Fprintf(command.OutOrStdout(), "Stored %d parameters in profile %s at %s (%.1f s)\n",
		source.Parameters, options.Profile, destination, time.Since(start).Seconds())
	return nil
}

// The rest is shared with eval.

// weightFlags say how an original model's weights are prepared.
type weightFlags struct {
	lora      string
	calibrate calibration.Text
}

func (f *weightFlags) declare(command *cobra.Command) {
	command.Flags().StringVar(&f.lora, "lora", "", "a PEFT LoRA `adapter` to merge into the original model: a folder or a hub id")
	command.Flags().Var(&f.calibrate, "calibrate", calibration.Help)
}

func (f *weightFlags) calibration(command *cobra.Command, target calibration.Target) (model.Calibration, error) {
	if err := f.calibrate.Check(target.Source); err != nil {
		return nil, err
	}
	target.Warn = func(message string) { warn(command, message) }
	return f.calibrate.Prompts(target)
}

func warn(command *cobra.Command, message string) {
	fmt.Fprintln(command.ErrOrStderr(), "warning:", message)
}

func addOfflineDeviceFlags(command *cobra.Command, options *backend.Options) {
	command.Flags().StringVar(&options.Device, "device", "auto", "auto, cpu, cuda or cuda:N")
	command.Flags().IntVar(&options.Threads, "threads", 0, "CPU threads (default: all)")
}

func withDevice(options backend.Options, work func(device.Device) error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dev, err := backend.Open(options)
	if err != nil {
		return err
	}
	return errors.Join(work(dev), dev.Close())
}

func openSource(command *cobra.Command, ref, lora string) (*model.Source, error) {
	source, err := model.Open(command.Context(), ref, model.OpenOptions{LoRA: lora, Progress: command.ErrOrStderr()})
	if err != nil {
		return nil, err
	}
	for _, warning := range source.Warnings {
		warn(command, warning)
	}
	return source, nil
}
