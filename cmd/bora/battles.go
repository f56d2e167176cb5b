package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"bora/internal/tools/pairs"
	"bora/internal/tools/submission"
	"bora/internal/tools/submission/records"
)

func init() { subcommands = append(subcommands, newBattlesCommand) }

func newBattlesCommand() *cobra.Command {
	return newCommandGroup("battles", "Import and export users' choices between submissions", newBattlesImport(), newBattlesExport())
}

func newBattlesExport() *cobra.Command {
	command := &cobra.Command{
		Use:   "export",
		Short: "Print the arena's votes as TRL preference pairs, in JSON Lines",
		Long: `Print the arena's votes as TRL preference pairs, in JSON Lines: as a reward model
sees them, or with --dpo as a submission's chat model does. No server need be running.`,
		Example: "  bora battles export > pairs.jsonl\n  bora battles export --dpo SUBMISSION > dpo-pairs.jsonl",
		Args:    cobra.NoArgs,
	}
	var options submission.ExportOptions
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Submission, "dpo", "", "make pairs for DPO on this `submission`'s model")
	flags.StringVar(&options.Submission, "for", "", "the `submission` under whose settings the reward model will rank (default: the one with the most battles)")
	flags.StringVar(&options.Scorer, "scorer", "", scorerHelp)
	flags.StringVar(&options.RewardBase, "reward-base", "", rewardBaseHelp)
	for _, name := range []string{"for", "scorer", "reward-base"} {
		command.MarkFlagsMutuallyExclusive("dpo", name)
	}
	command.RunE = withRecords(func(command *cobra.Command, _ []string, store *records.Store) error {
		if options.Progress = command.ErrOrStderr(); flags.Changed("dpo") {
			if options.Kind = pairs.DPO; options.Submission == "" {
				return errors.New("--dpo needs a submission; `bora submissions list` shows them all")
			}
		}
		// Little but the tokenizer stays in memory, and the default would have it scanned every few dozen votes.
		debug.SetGCPercent(400)
		exported, err := submission.Export(command.Context(), store, options, command.OutOrStdout())
		if err == nil {
			_, err = fmt.Fprintln(command.ErrOrStderr(), exported)
		}
		return err
	})
	return command
}

func newBattlesImport() *cobra.Command {
	command := &cobra.Command{
		Use:   "import FILE...",
		Short: "Add battles from JSON Lines or CSV, and rate every submission anew",
		Long: `Add battles from JSON Lines or CSV (id, winner, loser and perhaps tie or draw;
- is standard input), and rate every submission anew. A battle that is already
known counts once. The flags are remembered, also by the arena, and may be given
without a file.`,
	}
	flags := command.Flags()
	anchor := flags.String("anchor", "", "the `submission` whose rating is fixed (at first, the one with the most battles)")
	anchorRating := flags.Float64("anchor-rating", 0, "the anchor's `rating` (at first, 1000)")
	floorText := flags.String("floor", "", "deactivate a submission with 5,000 battles under this `rating`, or none")

	command.RunE = withRecords(func(command *cobra.Command, names []string, store *records.Store) error {
		if len(names) == 0 && flags.NFlag() == 0 {
			return errors.New("give a file of battles")
		}
		var floor *float64
		if flags.Changed("floor") && *floorText != "none" {
			value, err := strconv.ParseFloat(*floorText, 64)
			if err != nil || !isRating(value) {
				return fmt.Errorf("--floor is %q; it must be a rating, or none", *floorText)
			}
			floor = &value
		}
		if !isRating(*anchorRating) {
			return fmt.Errorf("--anchor-rating is %v; it must be a rating", *anchorRating)
		}
		files := make([]submission.BattleFile, len(names))
		for i, name := range names {
			files[i] = submission.BattleFile{Name: "standard input", Reader: command.InOrStdin()}
			if name != "-" {
				file, err := os.Open(name)
				if err != nil {
					return err
				}
				defer file.Close()
				files[i] = submission.BattleFile{Name: name, Reader: file}
			}
		}
		imported, err := submission.Import(command.Context(), store, files, func(rules *records.Rules) {
			if flags.Changed("anchor") {
				rules.Anchor = *anchor
			}
			if flags.Changed("anchor-rating") {
				rules.AnchorRating = *anchorRating
			}
			if flags.Changed("floor") {
				rules.Floor = floor
			}
		})
		if err == nil {
			_, err = fmt.Fprint(command.OutOrStdout(), imported)
		}
		return err
	})
	return command
}

func isRating(value float64) bool { return math.Abs(value) < 1e9 }
