package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"bora/internal/tools/client"
	"bora/internal/tools/spawn"
)

// passedToServe are the flags that --model hands on to the server that it starts.
var passedToServe = []string{
	"profile", "device", "threads", "kv-tokens", "kv-host-tokens", "kv-cache", "max-context", "reward-model",
	"reward-template", "reward-timeout", "reward-fallback", "config", "lora", "tokenizer", "chat-template", "calibrate",
}

// serverFlags are the flags with which a command names a server, or starts its own.
type serverFlags struct {
	command           *cobra.Command
	addr, name, model string
	connection        *client.Options
}

func (s *serverFlags) add(command *cobra.Command) {
	flags := command.Flags()
	s.command = command
	flags.StringVar(&s.addr, "addr", "127.0.0.1:8081", "use Bora's gRPC port at `HOST:PORT`")
	flags.StringVar(&s.name, "name", "", "the model name to ask for (default: the first that the server lists)")
	s.connection = addConnectionFlags(flags)
	flags.StringVar(&s.model, "model", "", "start a server for this model, and use that; flags after -- go to it")
	for _, name := range passedToServe {
		flags.String(name, "", "with --model: as for bora serve")
	}
}

// chosen returns those of the flags that name a server which were used.
func (s *serverFlags) chosen() (used []string) {
	for _, name := range []string{"addr", "url", "model"} {
		if s.command.Flags().Changed(name) {
			used = append(used, "--"+name)
		}
	}
	return used
}

// split parts the arguments into the command's own and those after --.
func (s *serverFlags) split(args []string) (own, forServer []string) {
	if dash := s.command.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// start returns the server's gRPC address, after starting it if need be, and a function that ends it.
func (s *serverFlags) start(ctx context.Context, extra []string) (addr string, stop func(), err error) {
	if used := s.chosen(); len(used) > 1 {
		return "", nil, fmt.Errorf("give only one of %s; a running server's model is chosen with --name", strings.Join(used, " and "))
	}
	var serveFlags []string
	for _, name := range passedToServe {
		if flag := s.command.Flags().Lookup(name); flag.Changed {
			serveFlags = append(serveFlags, "--"+name+"="+flag.Value.String())
		}
	}
	serveFlags = append(serveFlags, extra...)
	if !s.command.Flags().Changed("model") {
		if len(serveFlags) > 0 {
			return "", nil, fmt.Errorf("%s is for a server that --model starts; it cannot change a running one", serveFlags[0])
		}
		return s.addr, func() {}, nil
	}

	if s.name != "" {
		serveFlags = append(serveFlags, "--name="+s.name)
	}
	executable, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	fmt.Fprintln(s.command.ErrOrStderr(), "starting a server for", s.model)
	// At its usual level the server logs every request, which would bury the progress bar.
	serveFlags = spawn.WithDefaults(append([]string{"--model=" + s.model}, serveFlags...), "--log-level=warn")
	child, err := spawn.Start(ctx, executable, serveFlags, s.command.ErrOrStderr())
	if err != nil {
		return "", nil, err
	}
	return child.GRPC, child.Stop, nil
}
