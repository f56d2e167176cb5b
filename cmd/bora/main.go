// Command bora is the inference server and its tools. It only parses flags and
// wires packages together; each subcommand has a file that registers it.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// version is set by the Makefile to the commit that was built.
var version = "unknown commit"

// subcommands holds a constructor from each subcommand's file.
var subcommands []func() *cobra.Command

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "bora",
		Short:         "A fast best-of-n inference server for Mistral-architecture chat models",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	for _, newCommand := range subcommands {
		root.AddCommand(newCommand())
	}
	// --best_of_n and --best-of-n are the same flag.
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	return root
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks the command to wind down; a second one ends the process.
	context.AfterFunc(ctx, stop)
	root := newRootCommand()
	err := refuseSecondValues(root, os.Args[1:])
	if err == nil {
		err = root.ExecuteContext(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bora:", err)
		os.Exit(1)
	}
}
