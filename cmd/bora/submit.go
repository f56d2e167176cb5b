package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"bora/internal/tools/submission/pipeline"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

func init() { subcommands = append(subcommands, newSubmitCommand) }

func pipelineOptions(command *cobra.Command, store *records.Store) (pipeline.Options, error) {
	executable, err := os.Executable()
	return pipeline.Options{Store: store, Executable: executable, Output: command.OutOrStdout(), Progress: command.ErrOrStderr()}, err
}

func newSubmitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "submit submission.yaml",
		Short: "Quantize, store, deploy, check, profile and score a model",
		Long: `Take a model through these stages: download, quantize, upload, template, deploy,
wait until ready, stress check, profile, family-friendly score. The last line of
output is the submission's id. After an interruption, the same command resumes,
unless the files of the model or its scorers have changed.
With deployment.base, an adapter is loaded into a running server instead.`,
		Example: `  printf 'model_repo: HuggingFaceTB/SmolLM2-135M-Instruct\nprofile: s0\nprofiler: {batches: [1, 2], samples: 4}\n' > submission.yaml
  bora submit submission.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: withRecords(func(command *cobra.Command, args []string, store *records.Store) error {
			submitted, err := spec.Load(args[0])
			if err != nil {
				return err
			}
			options, err := pipelineOptions(command, store)
			if err != nil {
				return err
			}
			record, err := pipeline.Submit(command.Context(), submitted, options)
			if err == nil {
				_, err = fmt.Fprintln(command.OutOrStdout(), record.ID)
			}
			return err
		}),
	}
}
