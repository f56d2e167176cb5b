package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"bora/bench"
)

func init() { subcommands = append(subcommands, newStressCommand) }

func newStressCommand() *cobra.Command {
	var options bench.StressOptions
	var asJSON bool
	command := &cobra.Command{
		Use:     "stress",
		Short:   "Time a few lone requests, and fail if any fails or is slow",
		Example: "  bora stress --addr 127.0.0.1:8081 --max-latency 3",
	}
	flags := command.Flags()
	flags.IntVar(&options.Requests, "samples", 5, "requests to send, one after another")
	flags.Float64Var(&options.MaxLatency, "max-latency", 0, "fail if any request takes more `seconds` than this")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	server := addTargetFlags(command, &options.Workload)

	command.RunE = func(command *cobra.Command, args []string) error {
		own, forServer := server.split(args)
		if len(own) > 0 {
			return fmt.Errorf("unexpected argument %q", own[0])
		}
		if err := options.Validate(); err != nil {
			return err
		}
		target, stop, err := server.open(command.Context(), forServer)
		if err != nil {
			return err
		}
		defer stop()
		options.Progress = command.ErrOrStderr()
		result, err := bench.Stress(command.Context(), target, options)
		switch {
		case result == nil:
			return err
		case asJSON:
			return errors.Join(err, json.NewEncoder(command.OutOrStdout()).Encode(result))
		default:
			return errors.Join(err, result.WriteTable(command.OutOrStdout()))
		}
	}
	return command
}
