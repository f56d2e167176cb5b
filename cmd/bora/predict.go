package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"bora/internal/textfile"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

func init() { subcommands = append(subcommands, newPredictCommand) }

func newPredictCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "predict TEXT",
		Short: "Send a prompt to a server over gRPC and print the ranked candidates",
		Long: "Send a prompt to a server over gRPC and print the ranked candidates.\n\n" +
			"Without --chat, TEXT is taken as written; - reads it from standard input. A setting\n" +
			"that is not given takes the server's default.\nThe API key comes from " + client.APIKeyVariable + ".",
		Example: `  bora predict --best-of 8 --stop $'\n' "Once upon a time"`,
		Args:    cobra.ExactArgs(1),
	}
	flags := command.Flags()
	addr := flags.String("addr", "127.0.0.1:8081", "the server's gRPC `address`")
	model := flags.String("model", "", "the model's `name`; none is needed")
	asJSON := flags.Bool("json", false, "print the whole reply as JSON")
	asChat := flags.Bool("chat", false, "send TEXT as a user's message, through the chat template")
	wait := flags.Duration("wait", 0, "wait this long for the server to become ready")
	connection := addConnectionFlags(flags)
	generationParams := addPredictParams(flags)

	command.RunE = func(command *cobra.Command, args []string) error {
		text, err := promptArgument(args[0], command.InOrStdin())
		if err != nil {
			return err
		}
		request := &borav1.PredictRequest{Model: *model, Input: &borav1.PredictRequest_Text{Text: text}, GenerationParams: generationParams()}
		if *asChat {
			request.Input = &borav1.PredictRequest_Chat{Chat: &borav1.Chat{Messages: []*borav1.Message{{Role: "user", Content: text}}}}
		}
		reply, err := callPredict(command.Context(), *addr, *connection, *wait, request)
		if err != nil {
			return err
		}
		if !*asJSON {
			return client.PrintReply(command.OutOrStdout(), reply)
		}
		line, err := client.ReplyJSON(reply)
		if err == nil {
			_, err = command.OutOrStdout().Write(line)
		}
		return err
	}
	return command
}

func promptArgument(text string, stdin io.Reader) (string, error) {
	if text == "-" {
		data, err := io.ReadAll(textfile.Decode(stdin))
		if err != nil {
			return "", fmt.Errorf("standard input: %w", err)
		}
		return string(data), nil
	}
	if !utf8.ValidString(text) {
		return "", errors.New("the prompt is not UTF-8")
	}
	return text, nil
}

func callPredict(ctx context.Context, addr string, options client.Options, wait time.Duration, request *borav1.PredictRequest) (*borav1.PredictResponse, error) {
	if wait > 0 {
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		if err := client.WaitReady(waiting, addr, options, func() error { return nil }); err != nil {
			return nil, err
		}
	}
	connection, err := client.Dial(addr, options)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	reply, err := borav1.NewInferenceClient(connection).Predict(ctx, request)
	if err != nil {
		failure := status.Convert(err)
		return nil, fmt.Errorf("%s: %s (%s)", addr, failure.Message(), failure.Code())
	}
	return reply, nil
}
