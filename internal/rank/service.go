package rank

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/tokenizer"
)

// ServiceOptions say how a Service is reached.
type ServiceOptions struct {
	URL string
	// APIKey, unless empty, is sent as a bearer token.
	APIKey string
	// Timeout bounds one request's scoring, retries included.
	Timeout time.Duration
	// Tokenizer measures the input. It is the generator's, since the service's own is unknown.
	Tokenizer *tokenizer.Tokenizer
}

// Service is a scorer's model behind a URL.
type Service struct {
	ServiceOptions
	endpoint *endpoint
	// protocols are tried in turn, until one has given scores and is the only one left.
	protocols atomic.Pointer[[]protocol]
	// teiInfo is nil until text-embeddings-inference has described itself.
	teiInfo atomic.Pointer[teiInfo]
	// winners has the label of each class that vLLM has named so far, by its number.
	winners sync.Map
}

// NewService contacts nothing yet.
func NewService(options ServiceOptions) (*Service, error) {
	address, err := url.Parse(options.URL)
	if err != nil || address.Hostname() == "" {
		return nil, errors.New("the scoring service's URL is not valid")
	}
	s := &Service{ServiceOptions: options, endpoint: newEndpoint(address, options.APIKey)}
	// A service that speaks KServe's protocol may have any path, these two included.
	protocols := []protocol{askKServe}
	if named, ok := protocolsByRoute[path.Base(address.Path)]; ok {
		protocols = []protocol{named, askKServe}
	}
	s.protocols.Store(&protocols)
	return s, nil
}

// Address is the URL without the parts that may hold a key.
func (s *Service) Address() string {
	address := s.endpoint.url
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
}

// Head asks a service that may have several outputs what they are, by having it score a word.
// It returns nil for one whose protocol has a single score.
func (s *Service) Head(ctx context.Context) (*Head, error) {
	if _, named := protocolsByRoute[path.Base(s.endpoint.url.Path)]; !named {
		return nil, nil
	}
	head, _, err := s.ask(ctx, question{texts: []string{"Hello"}})
	return &head, err
}

func (s *Service) kind() string                     { return ByService }
func (s *Service) vocabulary() *tokenizer.Tokenizer { return s.Tokenizer }

func (s *Service) outputs(ctx context.Context, _ engine.Client, input prompt.Scoring, whole bool) (Head, [][]float64, error) {
	return s.ask(ctx, question{input.DefusedTexts(), whole})
}

func (s *Service) ask(ctx context.Context, q question) (Head, [][]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	var failure error
	for _, speak := range *s.protocols.Load() {
		head, answers, err := speak(ctx, s, q)
		var logits [][]float64
		if err == nil {
			logits, err = checkAnswers(answers, len(q.texts), len(head.Labels))
		}
		if err == nil {
			s.protocols.Store(&[]protocol{speak})
			return head, logits, nil
		}
		if failure = cmp.Or(failure, err); ctx.Err() != nil {
			failure = fmt.Errorf("it did not answer within %v: %w", s.Timeout, failure)
		}
		if ctx.Err() != nil || errors.Is(err, errTooLong) {
			break
		}
	}
	return Head{}, nil, fmt.Errorf("%s: %w", s.Address(), failure)
}

func checkAnswers(answers [][]*float64, texts, outputs int) ([][]float64, error) {
	if len(answers) != texts {
		return nil, fmt.Errorf("it gave %d scores for %d texts", len(answers), texts)
	}
	logits := make([][]float64, texts)
	for i, answer := range answers {
		for _, logit := range answer {
			if logit != nil {
				logits[i] = append(logits[i], *logit)
			}
		}
		if len(logits[i]) != max(len(answer), 1) || len(answer) != outputs {
			return nil, errors.New("it gave null, or nothing, for a score")
		}
	}
	return logits, nil
}
