package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"bora/internal/submission"
	"bora/internal/submission/records"
)

func init() { subcommands = append(subcommands, newSubmissionsCommand) }

// withRecords gives a command the user's records.
func withRecords(run func(*cobra.Command, []string, *records.Store) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		dir, err := records.DefaultDir()
		if err != nil {
			return err
		}
		store, err := records.Open(dir)
		if err != nil {
			return err
		}
		return errors.Join(run(command, args, store), store.Close())
	}
}

// newCommandGroup is a command that only holds others, and refuses a misspelt one.
func newCommandGroup(name, short string, members ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	group.AddCommand(members...)
	return group
}

func newSubmissionsCommand() *cobra.Command {
	return newCommandGroup("submissions", "List, show, protect and tear down submissions",
		newSubmissionsList(), newSubmissionsShow(), newSubmissionsProtect(), newSubmissionsTeardown())
}

func printRecordsAsJSON(command *cobra.Command, value any) error {
	encoder := json.NewEncoder(command.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func newSubmissionsList() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "Print the leaderboard", Args: cobra.NoArgs}
	asJSON := command.Flags().Bool("json", false, "print every record whole, as JSON")
	command.RunE = withRecords(func(command *cobra.Command, _ []string, store *records.Store) error {
		all, err := submission.Leaderboard(store)
		if err != nil {
			return err
		}
		if *asJSON {
			return printRecordsAsJSON(command, all)
		}
		return submission.WriteLeaderboard(command.OutOrStdout(), all)
	})
	return command
}

func newSubmissionsShow() *cobra.Command {
	command := &cobra.Command{Use: "show ID", Short: "Print one submission", Args: cobra.ExactArgs(1)}
	asJSON := command.Flags().Bool("json", false, "print the whole record as JSON")
	command.RunE = withRecords(func(command *cobra.Command, args []string, store *records.Store) error {
		record, err := store.Get(args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printRecordsAsJSON(command, record)
		}
		return submission.WriteRecord(command.OutOrStdout(), record)
	})
	return command
}

// changeEach goes on past a failure, and prints how each submission ends up.
func changeEach(command *cobra.Command, ids []string, change func(id string) (*records.Record, error)) (failures error) {
	for _, id := range ids {
		record, err := change(id)
		if err == nil {
			fmt.Fprintln(command.OutOrStdout(), id, "is", submission.StatusText(record))
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func newSubmissionsProtect() *cobra.Command {
	command := &cobra.Command{Use: "protect ID...", Short: "Keep submissions active whatever their rating", Args: cobra.MinimumNArgs(1)}
	off := command.Flags().Bool("off", false, "take the protection away")
	command.RunE = withRecords(func(command *cobra.Command, ids []string, store *records.Store) error {
		return changeEach(command, ids, func(id string) (*records.Record, error) { return submission.Protect(store, id, !*off) })
	})
	return command
}

func newSubmissionsTeardown() *cobra.Command {
	command := &cobra.Command{Use: "teardown ID...", Short: "Remove submissions' servers, and keep their records and stored models"}
	inactive := command.Flags().Bool("inactive", false, "also tear down every inactive submission")
	command.RunE = withRecords(func(command *cobra.Command, ids []string, store *records.Store) error {
		if len(ids) == 0 && !*inactive {
			return errors.New("give a submission's id, or --inactive")
		}
		all, err := store.All()
		if err != nil {
			return err
		}
		for _, record := range all {
			if *inactive && record.Status == records.Inactive {
				ids = append(ids, record.ID)
			}
		}
		return changeEach(command, ids, func(id string) (*records.Record, error) {
			return submission.Teardown(command.Context(), store, id)
		})
	})
	return command
}
