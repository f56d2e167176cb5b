package rank

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.opentelemetry.io/otel/propagation"

	"bora/internal/bearer"
)

const (
	maxScoresBytes = 1 << 20
	// A busy or restarting service gets so many tries, within the timeout.
	maxTries   = 4
	firstPause = 50 * time.Millisecond
	// So much of a refusal is logged.
	loggedBytes = 300
)

var retriedStatuses = []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable}

// tooLongRefusal matches the words of vLLM, text-embeddings-inference and Bora, and their like.
var tooLongRefusal = regexp.MustCompile(`(?i)context length|must have less than \d+ tokens|max(imum)?.model.len|too (long|many tokens)|tokens in one text`)

// endpoint is the HTTP side of a Service.
type endpoint struct {
	url    *url.URL
	apiKey string
	client *http.Client
}

func newEndpoint(address *url.URL, apiKey string) *endpoint {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	// Every request goes to this one host.
	transport.MaxIdleConnsPerHost = transport.MaxIdleConns
	return &endpoint{address, apiKey, bearer.Client(address, apiKey, transport)}
}

// post sends a body that holds texts, which stay out of the error.
func (e *endpoint) post(ctx context.Context, body any, texts []string, answer any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.5}
	deadline, _ := ctx.Deadline()
	var last error
	_, err = backoff.Retry(ctx, func() (struct{}, error) {
		last = e.call(ctx, http.MethodPost, e.url, encoded, texts, answer)
		return struct{}{}, last
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(maxTries), backoff.WithMaxElapsedTime(time.Until(deadline)))
	if err != nil {
		return last
	}
	return nil
}

// call marks as permanent the errors that another try would not mend.
func (e *endpoint) call(ctx context.Context, method string, address *url.URL, body []byte, texts []string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(err)
	}
	request.Header.Set("Content-Type", "application/json")
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	response, err := e.client.Do(request)
	if err != nil {
		// The URL that wraps it may hold a key.
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxScoresBytes))
	if err != nil {
		return err
	}
	if response.StatusCode == http.StatusOK {
		return backoff.Permanent(json.Unmarshal(data, answer))
	}
	said := withoutQuotes(string(data[:min(len(data), loggedBytes)]), append(slices.Clip(texts), e.apiKey, e.url.RawQuery))
	refusal := fmt.Errorf("it answered %s: %s", response.Status, said)
	seconds, err := strconv.Atoi(response.Header.Get("Retry-After"))
	switch retried := slices.Contains(retriedStatuses, response.StatusCode); {
	case retried && err == nil:
		return fmt.Errorf("%w; %w", refusal, backoff.RetryAfter(seconds))
	case retried:
		return refusal
	case tooLongRefusal.Match(data):
		return backoff.Permanent(fmt.Errorf("%w: %w", errTooLong, refusal))
	}
	return backoff.Permanent(refusal)
}

// withoutQuotes blanks what a service's answer repeats of secrets, which are never logged.
func withoutQuotes(answer string, secrets []string) string {
	const quoteBytes = 12
	shown := []byte(answer)
	for _, secret := range secrets {
		size := min(quoteBytes, len(secret))
		for start := 0; size > 0 && start+size <= len(answer); start++ {
			if strings.Contains(secret, answer[start:start+size]) {
				copy(shown[start:], strings.Repeat("*", size))
			}
		}
	}
	return strings.ToValidUTF8(strings.TrimSpace(string(shown)), "")
}
