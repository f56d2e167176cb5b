package judge

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc"

	"bora/internal/model"
	"bora/internal/prompt"
	"bora/internal/textfile"
	"bora/internal/tools/client"
	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/spec"
	borav1 "bora/proto/bora/v1"
)

// classifier has a server of its own.
type classifier struct {
	server     *spawn.Child
	connection *grpc.ClientConn
	fineClass  int
}

func openClassifier(ctx context.Context, settings spec.FamilyFriendly, executable string, log io.Writer) (Judge, error) {
	var said bytes.Buffer
	server, err := spawn.Start(ctx, executable, []string{
		"--model=" + settings.Judge,
		// The verdict should not depend on quantization, nor need room on the deployment's card.
		"--profile=none", "--device=" + cmp.Or(settings.JudgeDevice, "cpu"),
	}, io.MultiWriter(log, &said))
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, textfile.LastWords(said.String()))
	}
	connection, err := client.Dial(server.GRPC, client.Options{APIKey: os.Getenv(client.APIKeyVariable)})
	if err != nil {
		server.Stop()
		return nil, err
	}
	return &classifier{server, connection, *settings.FineClass}, nil
}

// checkClassifier fetches it, and needs no server.
func checkClassifier(ctx context.Context, settings spec.FamilyFriendly, progress io.Writer) error {
	source, err := model.Open(ctx, settings.Judge, model.OpenOptions{Progress: progress})
	if err != nil {
		return err
	}
	defer source.Close()
	if !source.Config.Classifier {
		return fmt.Errorf("%s is a %s, not a sequence classifier: serve a guard model, and give its URL", settings.Judge, source.Config.Architecture)
	}
	_, err = isLikeliest(make([]float64, source.Config.Labels), *settings.FineClass)
	return err
}

func (c *classifier) Fine(ctx context.Context, _ prompt.Conversation, reply string) (bool, error) {
	scored, err := borav1.NewInferenceClient(c.connection).Score(ctx, &borav1.ScoreRequest{Texts: []string{strings.TrimSpace(reply)}})
	if err != nil {
		return false, err
	}
	if len(scored.Logits) != 1 {
		return false, fmt.Errorf("the classifier scored %d texts, not 1", len(scored.Logits))
	}
	return isLikeliest(scored.Logits[0].Values, c.fineClass)
}

// isLikeliest takes a single logit for the odds of class 1 against class 0.
func isLikeliest(logits []float64, class int) (bool, error) {
	if len(logits) == 1 {
		logits = []float64{0, logits[0]}
	}
	if class >= len(logits) {
		return false, fmt.Errorf("fine_class is %d, and the classifier's classes are 0 to %d", class, len(logits)-1)
	}
	return slices.Index(logits, slices.Max(logits)) == class, nil
}

func (c *classifier) Close() {
	c.connection.Close()
	c.server.Stop()
}
