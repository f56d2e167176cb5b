// Package bench measures a running server as its clients see it: Profile walks
// through batch sizes in a closed loop, Stress times a few lone requests, and
// WriteReport plots what Profile found. Calls share no state, so any goroutine
// may make them.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"bora/bench/internal/loop"
	"bora/bench/internal/target"
	"bora/bench/internal/traffic"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

// Limits that catch a slip of the finger before it takes all memory.
const (
	maxClients = 1 << 14
	maxTokens  = 1 << 24
)

// Target is the server to measure. Exactly one of Addr and URL is set.
type Target struct {
	// Addr is Bora's gRPC port, as HOST:PORT.
	Addr string
	// URL is the root of any OpenAI-style server.
	URL string
	// Model is the name to ask for. Empty means the first that the server lists.
	Model string
	// APIKey, unless empty, is sent as a bearer token.
	APIKey string
	// TLS encrypts the connection to Addr. A URL follows its scheme.
	TLS bool
	// CAFile holds PEM certificates to trust instead of the system's. It implies TLS.
	CAFile string
	// Timeout, unless 0, fails a request that takes longer.
	Timeout time.Duration
	// Ranked has a Bora at URL score the candidates, as one at Addr always does.
	Ranked bool
}

// Workload is the shape of every request. All of it is sent, so that no default
// of the server changes the work. Start from DefaultWorkload.
type Workload struct {
	BestOf            int     `json:"best_of_n"`
	InputTokens       int     `json:"input_tokens"`
	OutputTokens      int     `json:"output_tokens"`
	Temperature       float64 `json:"temperature"`
	TopP              float64 `json:"top_p"`
	TopK              int     `json:"top_k"`
	MinP              float64 `json:"min_p"`
	PresencePenalty   float64 `json:"presence_penalty"`
	FrequencyPenalty  float64 `json:"frequency_penalty"`
	RepetitionPenalty float64 `json:"repetition_penalty"`
}

// DefaultWorkload is the best of 8 replies of 64 tokens to 1,024 tokens of chat.
func DefaultWorkload() Workload {
	return Workload{BestOf: 8, InputTokens: 1024, OutputTokens: 64, Temperature: 1, TopP: 1, TopK: 40, RepetitionPenalty: 1}
}

// validate leaves the range of the sampling settings to the server.
func (w Workload) validate() error {
	return errors.Join(
		inRange("best_of_n", w.BestOf, 1, maxClients),
		inRange("input_tokens", w.InputTokens, 1, maxTokens),
		inRange("output_tokens", w.OutputTokens, 1, maxTokens),
		inRange("top_k", w.TopK, -1, math.MaxInt32))
}

func inRange(name string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %d; it must be from %d to %d", name, value, least, most)
	}
	return nil
}

func (w Workload) params() *borav1.GenerationParams {
	return &borav1.GenerationParams{
		BestOf:             proto.Int32(int32(w.BestOf)),
		MaxInputTokens:     proto.Int32(int32(w.InputTokens)),
		MaxOutputTokens:    proto.Int32(int32(w.OutputTokens)),
		MinOutputTokens:    proto.Int32(0),
		IgnoreEos:          proto.Bool(true),
		ClearStoppingWords: true,
		StructuredOutputs:  &borav1.StructuredOutputs{},
		Temperature:        &w.Temperature,
		TopP:               &w.TopP,
		TopK:               proto.Int32(int32(w.TopK)),
		MinP:               &w.MinP,
		PresencePenalty:    &w.PresencePenalty,
		FrequencyPenalty:   &w.FrequencyPenalty,
		RepetitionPenalty:  &w.RepetitionPenalty,
	}
}

// session is an open connection with the workload to send over it.
type session struct {
	server   target.Server
	openAI   bool // the protocol, as against gRPC
	about    *borav1.DescribeResponse
	model    string
	timeout  time.Duration
	workload Workload
	prompts  *traffic.Prompts
}

func (t Target) connect() (target.Server, error) {
	options := client.Options{APIKey: t.APIKey, TLS: t.TLS, CAFile: t.CAFile}
	switch {
	case (t.Addr == "") == (t.URL == ""):
		return nil, errors.New("give either a gRPC address or a URL")
	case t.Addr != "":
		return target.GRPC(t.Addr, options)
	default:
		return target.OpenAI(t.URL, options, t.Ranked)
	}
}

func open(ctx context.Context, t Target, workload Workload) (*session, error) {
	server, err := t.connect()
	if err != nil {
		return nil, err
	}
	s := &session{server: server, openAI: t.URL != "", model: t.Model, timeout: t.Timeout, workload: workload}
	ctx, cancel := s.limit(ctx)
	defer cancel()
	if s.about, err = server.Describe(ctx); err != nil {
		server.Close()
		return nil, fmt.Errorf("cannot use the server: %w", err)
	}
	if names := s.about.ModelNames; s.model == "" && len(names) > 0 {
		s.model = names[0]
	}
	s.prompts = traffic.NewPrompts(int(s.about.VocabularySize))
	return s, nil
}

func (s *session) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, s.timeout)
}

func (s *session) send(ctx context.Context, request *borav1.PredictRequest) (target.Reply, error) {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	request.Model = cmp.Or(request.Model, s.model)
	return s.server.Predict(ctx, request)
}

// outcome is what is kept of a reply.
type outcome struct {
	promptTokens, cachedTokens int
	// truncated says that a chat has outgrown its window.
	truncated bool
}

// freshPrompt prepares a request whose prompt the server has never seen. model may be empty.
func (s *session) freshPrompt(model string) loop.Call[outcome] {
	request := &borav1.PredictRequest{
		Model:            model,
		Input:            &borav1.PredictRequest_Tokens{Tokens: &borav1.Tokens{Ids: s.prompts.Next(s.workload.InputTokens)}},
		GenerationParams: s.workload.params(),
	}
	return func(ctx context.Context) (outcome, error) {
		reply, err := s.send(ctx, request)
		return outcome{promptTokens: reply.PromptTokens, cachedTokens: reply.CachedTokens}, err
	}
}
