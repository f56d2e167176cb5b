package predict

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"bora/internal/prompt"
	"bora/tokenizer"
)

const maxScoresBytes = 1 << 20

// ScoringService is a reward model behind a URL that speaks KServe's V1 protocol.
type ScoringService struct {
	url       string
	client    *http.Client
	tokenizer *tokenizer.Tokenizer
}

// NewScoringService returns a Scorer whose input is measured in the generator's
// tokens, since the service's own tokenizer is unknown.
func NewScoringService(address string, generator *tokenizer.Tokenizer) (*ScoringService, error) {
	if parsed, err := url.Parse(address); err != nil || parsed.Hostname() == "" {
		return nil, errors.New("the scoring service's URL is not valid")
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	// Every request goes to this one host.
	transport.MaxIdleConnsPerHost = transport.MaxIdleConns
	return &ScoringService{url: address, client: &http.Client{Transport: transport}, tokenizer: generator}, nil
}

func (s *ScoringService) kind() string                     { return "service" }
func (s *ScoringService) vocabulary() *tokenizer.Tokenizer { return s.tokenizer }

func (s *ScoringService) score(ctx context.Context, input prompt.Scoring) ([]float64, error) {
	instances := make([]string, len(input.Candidates))
	for i, candidate := range input.Candidates {
		instances[i] = input.Context + candidate
	}
	var answer struct {
		// Pointers, since a null would otherwise read as a score of 0.
		Predictions []*float64 `json:"predictions"`
	}
	if err := s.post(ctx, map[string][]string{"instances": instances}, &answer); err != nil {
		return nil, fmt.Errorf("the scoring service failed: %w", err)
	}
	var scores []float64
	for _, prediction := range answer.Predictions {
		if prediction == nil {
			return nil, errors.New("the scoring service gave null for a score")
		}
		scores = append(scores, *prediction)
	}
	if len(scores) != len(instances) {
		return nil, fmt.Errorf("the scoring service gave %d scores for %d texts", len(scores), len(instances))
	}
	return scores, nil
}

func (s *ScoringService) post(ctx context.Context, question, answer any) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		// The error reaches the client, and the URL that wraps it may hold a key.
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("status %s", response.Status)
	}
	return json.NewDecoder(io.LimitReader(response.Body, maxScoresBytes)).Decode(answer)
}
