package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bora"
	"bora/internal/backend"
	"bora/internal/budget"
	"bora/internal/calibration"
	"bora/internal/registry"
	"bora/internal/tracing"
	"bora/server"
)

func init() { subcommands = append(subcommands, newServeCommand) }

type serveFlags struct {
	ref                 string
	model               bora.Options
	server              server.Config
	logFormat, logLevel string
	grace               time.Duration
	readHostTokens      func()
}

const rewardBaseHelp = "the `model` that the next reward model is trained from, whose tokenizer and template shape its pairs (default: the scorer's classifier, else the chat model)"

// textFlag is a flag whose help shows its own placeholder.
type textFlag struct {
	value       *string
	placeholder string
}

func (p textFlag) Set(value string) error { *p.value = value; return nil }
func (p textFlag) String() string         { return *p.value }
func (p textFlag) Type() string           { return p.placeholder }

func newServeCommand() *cobra.Command {
	var f serveFlags
	command := &cobra.Command{
		Use:   "serve --model MODEL",
		Short: "Serve a model over gRPC and HTTP",
		Long: "Serve a model over gRPC and HTTP.\n\n" +
			"A sequence classifier is served alone, and answers /classify and Score.\n\n" +
			"With BORA_API_KEY or --api-keys, every route but health and metrics requires a key as a bearer token.\n" +
			"An address that other machines can reach needs one of them, or --no-auth.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := f.resolve(command.ErrOrStderr()); err != nil {
				return err
			}
			return f.serve(command.Context(), command.OutOrStdout())
		},
	}
	flags, m := command.Flags(), &f.model
	flags.SortFlags = false
	flags.StringVar(&f.ref, "model", "", "a folder, a hub id[@revision], an s3:// URL or synthetic:SHAPE")
	flags.StringVar(&m.Profile, "profile", "", "s0, q4 or none (default: the stored one, else s0)")
	flags.Var(textFlag{&m.Calibrate, "FILE|off"}, "calibrate", calibration.Help)
	flags.StringVar(&m.LoRA, "lora", "", "a PEFT LoRA `adapter` to merge: a folder or a hub id")
	addAdapterFlags(flags, m)
	flags.StringVar(&m.Tokenizer, "tokenizer", "", "a tokenizer file or folder to use instead of the model's")
	flags.StringVar(&m.ChatTemplate, "chat-template", "", "a Jinja file to use instead of the model's chat template")
	flags.StringVar(&m.Config, "config", "", "a JSON or YAML file of default settings and scorers, which wins over the model's bora_config.json")
	flags.StringVar(&m.RewardModel, "reward-model", "", "what ranks candidates: a sequence classifier, a scoring service's URL, or logprob")
	flags.StringVar(&m.RewardTemplate, "reward-template", "auto", "the chat template of the reward model's input: auto (a classifier's own, unless the config sets reward_formatter), off or a Jinja file")
	flags.DurationVar(&m.RewardTimeout, "reward-timeout", 0, "how long a scoring service may take (default: 5s)")
	flags.StringVar(&m.RewardBase, "reward-base", "", rewardBaseHelp)
	flags.StringVar(&m.RewardFallback, "reward-fallback", "", "logprob ranks by log-probability when a scorer without a floor fails (default: such a request gets 503)")

	flags.StringArrayVar(&f.server.Names, "name", nil, "a name that the model answers to; may repeat, and * is any (default: --model and its last element)")
	flags.StringVar(&f.server.HTTPAddr, "http", "127.0.0.1:8080", "the address for HTTP, which answers gRPC too")
	flags.StringVar(&f.server.GRPCAddr, "grpc", "127.0.0.1:8081", "the address for gRPC")
	flags.StringVar(&f.server.APIKeysFile, "api-keys", "", "a YAML or JSON `file` with a list of {name, key, admin}, read again when it changes; BORA_API_KEY is one more key, an admin's")
	addAccessFlags(flags, &f.server)

	addDeviceFlags(flags, &m.Device, (*backend.Switches)(&m.GPU))
	flags.IntVar(&m.Threads, "threads", 0, "CPU threads (default: as many as the process may use)")
	flags.IntVar(&m.MaxContext, "max-context", 0, "the most tokens in a prompt and its reply (default: the least of the model's, 32768 and the KV pool)")
	flags.IntVar(&m.KVTokens, "kv-tokens", 0, "the KV pool's size in tokens (default: a GPU's free memory, or 32768 on the CPU)")
	f.readHostTokens = whenGiven(flags, flags.Int, &m.KVHostTokens, "kv-host-tokens", "the prefix cache's second tier, in host memory; 0 is off (default: on a GPU, half of the memory that the process may still use)")
	flags.Var(textFlag{&m.KVCache, "int8|16"}, "kv-cache", "the KV pool's precision (default: int8 for s0 and q4 on a GPU, unless the keys have a bias; else 16)")
	flags.IntVar(&m.StepRows, "step-rows", 0, "the most tokens in a step (default: by device)")
	flags.IntVar(&m.MaxCandidates, "max-candidates", 0, "the most candidates that run at once (default: 1024, or as many as a step's rows allow)")
	flags.BoolVar(&m.NoLevelling, "no-levelling", false, "let prompts fill a step, instead of spreading them over the steps")
	flags.IntVar(&m.MaxQueue, "max-queue", registry.DefaultMaxQueue, "the most requests that may wait")
	flags.BoolVar(&m.NoPrefixCache, "no-prefix-cache", false, "compute every prompt afresh")
	flags.StringVar(&m.Overlap, "overlap", "auto", "prepare each step while the device runs the one before: auto (on a GPU), on or off")

	flags.DurationVar(&m.StepTimeout, "step-timeout", 0, "how long a step may take before the server gives up (default: 2m on a GPU, 10m on the CPU)")
	flags.DurationVar(&f.grace, "grace", 30*time.Second, "how long running requests may go on after SIGTERM")
	flags.StringVar(&f.logFormat, "log-format", "text", "text or json")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error; info has a line for each request")
	flags.BoolVar(&f.server.Pprof, "pprof", false, "serve Go's profiles under /debug/pprof/, to admins")
	cobra.CheckErr(command.MarkFlagRequired("model"))
	return command
}

// addAccessFlags adds the flags that say who may reach a server, and how.
func addAccessFlags(flags *pflag.FlagSet, c *server.Config) {
	flags.BoolVar(&c.NoAuth, "no-auth", false, "allow an address that other machines can reach, without a key")
	flags.StringVar(&c.TLSCert, "tls-cert", "", "a PEM certificate, with which the server speaks only TLS")
	flags.StringVar(&c.TLSKey, "tls-key", "", "the certificate's PEM key")
	flags.StringSliceVar(&c.CORSOrigins, "cors-origin", nil, "an `origin` whose pages may call the server, such as https://chat.example.com; may repeat, and * is any")
	flags.StringSliceVar(&c.AllowedHosts, "allowed-host", nil, "a `name` that a request's Host may have, besides localhost and IP addresses; may repeat, and *.example.com is a pattern")
}

// adviseOnKeys adds the ways out to a refusal to listen without a key.
func adviseOnKeys(err error, howToGiveOne string) error {
	if errors.Is(err, server.ErrNoKey) {
		return fmt.Errorf("%w: %s; or give --no-auth to let in anyone who reaches it", err, howToGiveOne)
	}
	return err
}

// newLogger takes the values of --log-format and --log-level.
func newLogger(format, levelName string, log io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fmt.Errorf("--log-level is %q: choose debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	handler, ok := map[string]slog.Handler{"text": slog.NewTextHandler(log, options), "json": slog.NewJSONHandler(log, options)}[format]
	if !ok {
		return nil, fmt.Errorf("--log-format is %q: choose text or json", format)
	}
	return slog.New(handler), nil
}

// resolve fills in the options that are not plain flags.
func (f *serveFlags) resolve(log io.Writer) (err error) {
	if f.model.Logger, err = newLogger(f.logFormat, f.logLevel, log); err != nil {
		return err
	}
	f.model.Progress = log
	f.readHostTokens()
	// The back ends log through the default.
	slog.SetDefault(f.model.Logger)
	f.server.Logger, f.server.Version, f.server.APIKey = f.model.Logger, version, os.Getenv("BORA_API_KEY")
	if len(f.server.Names) == 0 {
		f.server.Names = slices.Compact([]string{f.ref, filepath.Base(f.ref)})
	}
	f.model.Names = f.server.Names
	return nil
}

func (f *serveFlags) serve(ctx context.Context, out io.Writer) error {
	started := time.Now()
	stopTracing, err := tracing.Start(ctx, version, f.server.Logger)
	if err != nil {
		return err
	}
	defer stopTracing()
	ports, err := server.Listen(f.server)
	if err != nil {
		return adviseOnKeys(err, "set BORA_API_KEY or give --api-keys FILE")
	}
	shutDown := func() error {
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.grace)
		defer cancel()
		return ports.Shutdown(grace)
	}
	fmt.Fprintf(out, "listening: http=%s grpc=%s\n", ports.HTTPAddr(), ports.GRPCAddr())

	model, err := bora.Open(ctx, f.ref, f.model)
	if err != nil {
		if ctx.Err() != nil {
			err = nil // Being told to stop while loading is no failure.
		}
		return errors.Join(err, shutDown())
	}
	defer budget.BoundHeap()()
	model.ServeOn(ports)
	f.server.Logger.Info("ready", "took", time.Since(started).Round(time.Millisecond))

	select {
	case <-ctx.Done():
	case <-model.Stopped():
	}
	return errors.Join(shutDown(), model.Close())
}
