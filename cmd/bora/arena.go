package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"bora/internal/budget"
	"bora/internal/serving"
	"bora/internal/tools/client"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/referee"
	"bora/server"
)

func init() { subcommands = append(subcommands, newArenaCommand) }

func newArenaCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "arena",
		Short: "Hold blind battles between the deployed submissions, and count users' votes",
		Long: `Hold blind battles between the deployed submissions, and count users' votes.
POST /v1/battles takes a conversation, and POST /v1/battles/ID/vote the choice.
The page at / does both, and shows the leaderboard.

If BORA_API_KEY is set, callers need it as a bearer token, and deployments get it.
An address that other machines can reach needs it, or --no-auth.`,
		Args: cobra.NoArgs,
	}
	var config server.Config
	var options referee.Options
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&config.HTTPAddr, "http", "127.0.0.1:8090", "the address to listen on")
	addAccessFlags(flags, &config)
	flags.BoolVar(&options.KeepConversations, "keep-conversations", false, "store users' conversations and the replies, for bora battles export")
	flags.DurationVar(&options.Timeout, "timeout", 30*time.Second, "how long a submission may take to reply")
	flags.DurationVar(&options.VoteWindow, "vote-window", 24*time.Hour, "how long a battle can be voted on")
	flags.IntVar(&options.MaxBattles, "max-battles", 1024, "the most battles that may wait for replies")
	grace := flags.Duration("grace", 30*time.Second, "how long running battles may go on after SIGTERM")
	logFormat := flags.String("log-format", "text", "text or json")
	logLevel := flags.String("log-level", "info", "debug, info, warn or error; info has a line for each request")

	command.RunE = withRecords(func(command *cobra.Command, _ []string, store *records.Store) (err error) {
		if options.Timeout <= 0 || options.VoteWindow < time.Second || options.MaxBattles < 1 {
			return errors.New("--timeout and --max-battles must be above 0, and --vote-window at least 1s")
		}
		if options.Logger, err = newLogger(*logFormat, *logLevel, command.ErrOrStderr()); err != nil {
			return err
		}
		config.Logger, config.Version, config.APIKey = options.Logger, version, os.Getenv(client.APIKeyVariable)
		service, err := referee.Start(store, options)
		if err != nil {
			return err
		}
		port, err := serving.ListenArena(config, service)
		if err != nil {
			return errors.Join(adviseOnKeys(err, "set BORA_API_KEY"), service.Close())
		}
		fmt.Fprintf(command.OutOrStdout(), "listening: http=%s\n", port.HTTPAddr())

		defer budget.BoundHeap()()
		<-command.Context().Done()
		draining, cancel := context.WithTimeout(context.WithoutCancel(command.Context()), *grace)
		defer cancel()
		return errors.Join(port.Shutdown(draining), service.Close())
	})
	return command
}
