package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"bora/internal/backend"
	"bora/internal/calibration"
	"bora/internal/device"
	"bora/internal/progress"
	"bora/internal/tools/eval"
	"bora/quant"
	"bora/tokenizer"
)

func init() { subcommands = append(subcommands, newEvalCommand) }

type evalFlags struct {
	model, reference, tokenizer, profile, text string
	maxTokens, window                          int
	json                                       bool
	kv                                         device.KVPrecision
	weights                                    weightFlags
	device                                     backend.Options
}

func newEvalCommand() *cobra.Command {
	var f evalFlags
	command := &cobra.Command{
		Use:     "eval",
		Short:   "Measure what a profile costs in accuracy, against profile none",
		Example: "  bora eval --model HuggingFaceTB/SmolLM2-135M-Instruct --profile q4 --text book.txt --max-tokens 4096",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if f.model == "" || f.text == "" {
				return errors.New("eval needs --model and --text")
			}
			// Before the download, which may take long.
			if _, err := os.Stat(f.text); err != nil {
				return err
			}
			if _, err := quant.ParseProfile(f.profile); err != nil && f.profile != "" {
				return err
			}
			return withDevice(f.device, func(dev device.Device) error {
				result, err := f.measure(command, dev)
				if err != nil {
					return err
				}
				if f.json {
					return json.NewEncoder(command.OutOrStdout()).Encode(result)
				}
				_, err = fmt.Fprintf(command.OutOrStdout(),
					"%s against none, over %d tokens in windows of %d\n"+
						"  mean KL divergence  %.5f\n  top-1 agreement     %.1f%%\n  perplexity          %.3f (none: %.3f)\n",
					result.Profile, result.Tokens, result.Window,
					result.KLMean, 100*result.Top1Agreement, result.Perplexity, result.PerplexityNone)
				return err
			})
		},
	}
	flags := command.Flags()
	flags.StringVar(&f.model, "model", "", "a folder, a hub id or an s3:// URL")
	flags.StringVar(&f.profile, "profile", "", "s0, q4 or none (default: the stored one, else s0)")
	flags.Var(&f.kv, "kv-cache", "the precision of the profile's keys and values (default: as for bora serve)")
	flags.StringVar(&f.text, "text", "", "a file of UTF-8 text")
	flags.StringVar(&f.reference, "reference", "", "the model to run in profile none (default: --model); a stored checkpoint needs its original here")
	f.weights.declare(command)
	flags.StringVar(&f.tokenizer, "tokenizer", "", "tokenizer file or folder (default: the model's)")
	flags.IntVar(&f.maxTokens, "max-tokens", 0, "use only this many of the text's tokens (default: all)")
	flags.IntVar(&f.window, "window", 1024, "tokens in each piece that the text is cut into")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	addOfflineDeviceFlags(command, &f.device)
	return command
}

func (f evalFlags) measure(command *cobra.Command, dev device.Device) (eval.Result, error) {
	reference, err := openSource(command, cmp.Or(f.reference, f.model), f.weights.lora)
	if err != nil {
		return eval.Result{}, err
	}
	defer reference.Close()
	source := reference
	if f.reference != "" {
		if source, err = openSource(command, f.model, ""); err != nil {
			return eval.Result{}, err
		}
		defer source.Close()
	}
	tokenizerPath := cmp.Or(f.tokenizer, source.Dir)
	if tokenizerPath == "" {
		return eval.Result{}, errors.New("a synthetic model has no tokenizer: give one as --tokenizer")
	}
	vocabulary, err := tokenizer.Load(tokenizerPath)
	if err != nil {
		return eval.Result{}, err
	}
	text, prefix, err := eval.ReadText(f.text, vocabulary, f.maxTokens)
	if err != nil {
		return eval.Result{}, err
	}
	profile := quant.Profile(f.profile)
	prompts, err := f.weights.calibration(command, calibration.Target{Source: source, Profile: profile, Tokenizer: f.tokenizer})
	if err != nil {
		return eval.Result{}, err
	}
	return eval.Run(command.Context(), dev, source, reference, text, eval.Options{
		Profile: profile, Calibration: prompts, KV: f.kv, Window: f.window, Prefix: prefix, Threads: f.device.Threads,
		Progress: progress.Steps(command.ErrOrStderr(), "evaluating"),
	})
}
