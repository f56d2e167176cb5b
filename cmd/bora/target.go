package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"bora/bench"
	"bora/internal/client"
	"bora/internal/serveproc"
)

// passedToServe are the flags that --model hands on to the server that it starts.
var passedToServe = []string{
	"profile", "device", "threads", "kv-tokens", "max-context", "reward-model",
	"config", "lora", "tokenizer", "chat-template",
}

// targetFlags are the flags with which profile and stress choose a server and a workload.
type targetFlags struct {
	command    *cobra.Command
	target     bench.Target
	connection *client.Options
	model      string
	timeout    float64
}

func addTargetFlags(command *cobra.Command, workload *bench.Workload) *targetFlags {
	flags := command.Flags()
	flags.SortFlags = false
	*workload = bench.DefaultWorkload()
	flags.IntVar(&workload.BestOf, "best-of-n", workload.BestOf, "candidates for each request")
	flags.IntVar(&workload.InputTokens, "input-tokens", workload.InputTokens, "tokens in each prompt")
	flags.IntVar(&workload.OutputTokens, "output-tokens", workload.OutputTokens, "tokens in each candidate")
	flags.Float64Var(&workload.Temperature, "temperature", workload.Temperature, "sampling temperature")
	flags.IntVar(&workload.TopK, "top-k", workload.TopK, "sample from this many likeliest tokens (0: all)")
	flags.Float64Var(&workload.TopP, "top-p", workload.TopP, "sample from the tokens that hold this share of probability")
	flags.Float64Var(&workload.MinP, "min-p", workload.MinP, "drop tokens less likely than this share of the likeliest")
	flags.Float64Var(&workload.PresencePenalty, "presence-penalty", workload.PresencePenalty, "presence penalty")
	flags.Float64Var(&workload.FrequencyPenalty, "frequency-penalty", workload.FrequencyPenalty, "frequency penalty")
	flags.Float64Var(&workload.RepetitionPenalty, "repetition-penalty", workload.RepetitionPenalty, "repetition penalty")

	t := &targetFlags{command: command}
	flags.StringVar(&t.target.Addr, "addr", "127.0.0.1:8081", "measure Bora's gRPC port at `HOST:PORT`")
	flags.StringVar(&t.target.URL, "url", "", "measure the OpenAI-style server with this root `URL`")
	flags.StringVar(&t.target.Model, "name", "", "the model name to ask for (default: the first that the server lists)")
	t.connection = addConnectionFlags(flags)
	flags.Float64Var(&t.timeout, "timeout", 600, "fail a request after this many `seconds` (0: never)")
	flags.StringVar(&t.model, "model", "", "start a server for this model, and measure that; flags after -- go to it")
	for _, name := range passedToServe {
		flags.String(name, "", "with --model: as for bora serve")
	}
	return t
}

// chosen counts how many of the ways to name a server were used.
func (t *targetFlags) chosen() int {
	count := 0
	for _, name := range []string{"addr", "url", "model"} {
		if t.command.Flags().Changed(name) {
			count++
		}
	}
	return count
}

// split parts the arguments into the command's own and those after --.
func (t *targetFlags) split(args []string) (own, forServer []string) {
	if dash := t.command.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// open returns the chosen server, after starting it if need be, and a function that ends it.
func (t *targetFlags) open(ctx context.Context, extra []string) (target bench.Target, stop func(), err error) {
	if t.chosen() > 1 {
		return target, nil, errors.New("give only one of --addr, --url and --model; a running server's model is chosen with --name")
	}
	if !(t.timeout >= 0 && t.timeout < 1e9) {
		return target, nil, fmt.Errorf("--timeout is %v; it must be a number of seconds", t.timeout)
	}
	var serveFlags []string
	for _, name := range passedToServe {
		if flag := t.command.Flags().Lookup(name); flag.Changed {
			serveFlags = append(serveFlags, "--"+name+"="+flag.Value.String())
		}
	}
	serveFlags = append(serveFlags, extra...)

	target = t.target
	target.APIKey, target.TLS, target.CAFile = t.connection.APIKey, t.connection.TLS, t.connection.CAFile
	target.Timeout = time.Duration(t.timeout * float64(time.Second))
	if t.command.Flags().Changed("url") {
		target.Addr = ""
	}
	if !t.command.Flags().Changed("model") {
		if len(serveFlags) > 0 {
			return target, nil, fmt.Errorf("%s is for a server that --model starts; it cannot change a running one", serveFlags[0])
		}
		return target, func() {}, nil
	}

	if target.Model != "" {
		serveFlags = append(serveFlags, "--name="+target.Model)
	}
	executable, err := os.Executable()
	if err != nil {
		return target, nil, err
	}
	fmt.Fprintln(t.command.ErrOrStderr(), "starting a server for", t.model)
	// At its usual level the server logs every request, which would bury the progress bar.
	serveFlags = append([]string{"--model=" + t.model, "--log-level=warn"}, serveFlags...)
	child, err := serveproc.Start(ctx, executable, serveFlags, t.command.ErrOrStderr())
	if err != nil {
		return target, nil, err
	}
	target.Addr = child.GRPC
	return target, child.Stop, nil
}
