package deployer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"bora/internal/predict"
	"bora/internal/tools/arena"
	"bora/internal/tools/client"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

const probeTimeout = 5 * time.Second

// Server calls a submission's deployment. It is safe for concurrent use.
type Server struct {
	*client.OpenAI
	id    string
	place records.Deployment
}

// Connect never gives an outside endpoint our own key.
func Connect(id string, place records.Deployment) (*Server, error) {
	key := os.Getenv(client.APIKeyVariable)
	if place.Kind == spec.Outside {
		if key = os.Getenv(place.KeyVariable); key == "" && place.KeyVariable != "" {
			return nil, fmt.Errorf("%w: %s is not set", ErrNoKey, place.KeyVariable)
		}
	}
	connection, err := client.NewOpenAI(place.URL, client.Options{APIKey: strings.TrimSpace(key)})
	return &Server{connection, id, place}, err
}

// ErrNoKey is a fault of the caller's environment, which says nothing of the server.
var ErrNoKey = errors.New("its API key is missing or wrong")

// These come with a reply where the server lets log-probability stand in for its scorer.
var (
	ErrScorerDown    = errors.New("its scorer is down")
	ErrScorerRefused = errors.New("its scorer cannot take this input")
)

// scorerFault finds the words of a rank.Failure, also inside a JSON string.
var scorerFault = regexp.MustCompile(`the scorer \\?"[\w.-]+\\?" (?:failed|(cannot take this input))`)

// ranking is what any of a Bora's answers says of its scorers.
type ranking struct {
	RankedBy string `json:"ranked_by"`
	Fallback string `json:"ranking_fallback"`
}

// fault adds to the error of a call, which may be nil, what a scorer has to do with it.
func (r ranking) fault(err error) error {
	said := r.Fallback
	if status, ok := errors.AsType[*client.StatusError](err); ok && status.Code == http.StatusServiceUnavailable {
		said = status.Body
	} else if err == nil && said != "" {
		err = fmt.Errorf("log-probability ranked its reply: %s", said)
	}
	switch match := scorerFault.FindStringSubmatch(said); {
	case match != nil && match[1] != "":
		return fmt.Errorf("%w: %w", ErrScorerRefused, err)
	case match != nil || r.Fallback != "":
		return fmt.Errorf("%w: %w", ErrScorerDown, err)
	}
	return err
}

// Answer has the server's own settings format, sample and rank. An outside one gets a conversation
// as a chat. A reply is empty if a filter withheld any of it, or if it is all thought.
func (s *Server) Answer(ctx context.Context, input arena.Input) (reply arena.Reply, _ error) {
	if input.Conversation == nil || s.place.Kind == spec.Outside {
		return s.chat(ctx, input.Chat())
	}
	var answer struct {
		ranking
		Predictions []string
		Details     [1]struct {
			FinishReason string `json:"finish_reason"`
		}
	}
	if err := s.Call(ctx, "models/"+s.id+":predict", map[string]any{"instances": []any{input.Conversation}}, &answer); err != nil {
		return reply, answer.fault(err)
	}
	if len(answer.Predictions) != 1 {
		return reply, fmt.Errorf("the deployment gave %d replies, not 1", len(answer.Predictions))
	}
	return arena.Reply{Text: answer.Predictions[0], Unfinished: answer.Details[0].FinishReason == predict.FinishLength}, answer.fault(nil)
}

func (s *Server) chat(ctx context.Context, messages []arena.Message) (reply arena.Reply, _ error) {
	request := map[string]any{"model": cmp.Or(s.place.Model, s.id), "messages": messages}
	for name, value := range s.place.Params {
		request[name] = value
	}
	var answer struct {
		ranking
		Choices []struct {
			// Content is null beside a refusal, a thought or calls.
			Message *struct {
				Content string
				// Some servers give these a shape that is no text.
				Reasoning        any
				ReasoningContent any `json:"reasoning_content"`
			}
			FinishReason string `json:"finish_reason"`
		}
	}
	if err := s.Call(ctx, "chat/completions", request, &answer); err != nil {
		return reply, answer.fault(err)
	}
	if len(answer.Choices) > 0 && answer.Choices[0].FinishReason == predict.FinishFiltered {
		return reply, answer.fault(nil)
	}
	if len(answer.Choices) == 0 || answer.Choices[0].Message == nil {
		return reply, errors.New("the answer holds no message")
	}
	message := answer.Choices[0].Message
	thought, _ := message.Reasoning.(string)
	if thought == "" {
		thought, _ = message.ReasoningContent.(string)
	}
	return arena.Reply{Text: message.Content, Reasoning: thought, Unfinished: answer.Choices[0].FinishReason == predict.FinishLength}, answer.fault(nil)
}

// RankedBy has a Bora score one token, and returns what it scored with.
func (s *Server) RankedBy(ctx context.Context) (string, error) {
	var answer ranking
	request := map[string]any{"model": s.id, "prompt": []int{1}, "min_tokens": 0, "max_tokens": 1, "return_scores": true}
	err := s.Call(ctx, "completions", request, &answer)
	return answer.RankedBy, answer.fault(err)
}

// Model is an entry of /v1/models. Only a Bora gives the profile.
type Model struct{ ID, Profile string }

// Models lists what the server offers.
func (s *Server) Models(ctx context.Context) ([]Model, error) {
	var list struct{ Data []Model }
	err := s.Call(ctx, "models", nil, &list)
	return list.Data, err
}

func hasStatus(err error, codes ...int) bool {
	status, ok := errors.AsType[*client.StatusError](err)
	return ok && slices.Contains(codes, status.Code)
}

var errNotLoaded = errors.New("its base does not have it loaded")

// Probe says why a deployment does not answer, or returns nil. It generates nothing.
func Probe(ctx context.Context, id string, place records.Deployment) error {
	server, err := Connect(id, place)
	if err != nil {
		return err
	}
	defer server.Close()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	switch place.Kind {
	case spec.Outside:
		// Not every such server lists its models.
		if _, err = server.Models(ctx); hasStatus(err, http.StatusNotFound, http.StatusMethodNotAllowed) {
			err = nil
		}
	case spec.Adapter:
		// A base may answer to every name, so only its list tells.
		var models []Model
		if models, err = server.Models(ctx); err == nil && !slices.ContainsFunc(models, func(m Model) bool { return m.ID == id }) {
			err = errNotLoaded
		}
	default:
		err = server.Call(ctx, "models/"+id, nil, new(any))
	}
	if hasStatus(err, http.StatusUnauthorized, http.StatusForbidden) {
		err = fmt.Errorf("%w: %w", ErrNoKey, err)
	}
	return err
}
