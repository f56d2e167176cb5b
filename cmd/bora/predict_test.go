package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"bora/internal/predict"
	"bora/internal/serving"
	"bora/internal/settings"
	"bora/server"
)

// echoService answers with its prompt, and passes on the settings that it got.
type echoService struct {
	predict.Service
	params chan settings.Params
}

func (echoService) Info() predict.Info   { return predict.Info{} }
func (echoService) Stats() predict.Stats { return predict.Stats{} }

func (s echoService) Predict(_ context.Context, request *predict.Request, _ func(predict.Delta) error) (*predict.Reply, error) {
	s.params <- request.Params
	if request.Chat != nil {
		return &predict.Reply{Candidates: []predict.Candidate{{Text: request.Chat.Messages[0].Content, Reasoning: "\aHm"}}}, nil
	}
	return &predict.Reply{Candidates: []predict.Candidate{{Text: *request.Text}}}, nil
}

func TestPredictCommand(t *testing.T) {
	ports, err := server.Listen(server.Config{HTTPAddr: "127.0.0.1:0", GRPCAddr: "127.0.0.1:0", APIKey: "key", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = ports.Shutdown(t.Context()) }()
	run := func(args ...string) (string, error) {
		var out bytes.Buffer
		root := newRootCommand()
		root.SetArgs(append([]string{"predict", "--addr", ports.GRPCAddr()}, args...))
		root.SetIn(strings.NewReader("\ufeffpiped\n"))
		root.SetOut(&out)
		err := root.ExecuteContext(t.Context())
		return out.String(), err
	}
	refused := func(want string, args ...string) {
		t.Helper()
		if _, err := run(args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("predict %q: got %v, want an error with %q", args, err, want)
		}
	}
	t.Setenv("BORA_API_KEY", "wrong")
	refused("API key", "hi")
	t.Setenv("BORA_API_KEY", "key")
	refused("still loading", "hi")
	refused("such as 32:4", "--prune", "16", "hi")
	refused("not valid JSON", "--json-schema", "{", "hi")
	refused("not UTF-8", "\xff")

	service := echoService{params: make(chan settings.Params, 1)}
	time.AfterFunc(50*time.Millisecond, func() { serving.Ready(ports, service) })
	out, err := run("--wait", "1m", "--json", "--temperature", "0", "--best_of", "8", "--stop", "a,b", "--prune", "16:4", "--json-schema", `{"b":1,"a":2}`, "-")
	var reply struct{ Text string }
	if err != nil || json.Unmarshal([]byte(out), &reply) != nil || reply.Text != "piped\n" {
		t.Fatalf("got %q, %v", out, err)
	}
	want := settings.Params{Temperature: new(0.0), BestOf: new(8), StoppingWords: []string{"a,b"}, Prune: []settings.Cut{{AfterTokens: 16, Keep: 4}}}
	want.StructuredOutputs = &settings.Structured{JSON: json.RawMessage(`{"b":1,"a":2}`)}
	if got := <-service.params; !reflect.DeepEqual(got, want) {
		t.Errorf("the server got %+v, want %+v", got, want)
	}
	if out, err := run("--chat", "\x1b[2Jhi"); err != nil || !strings.Contains(out, `"\x1b[2Jhi"`) || !strings.Contains(out, `thought  "\aHm"`) {
		t.Errorf("got %q, %v, want the text and the thought quoted", out, err)
	}
}
