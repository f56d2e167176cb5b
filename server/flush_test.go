package server

import (
	"bufio"
	"context"
	"net/http"
	"strings"
	"testing"

	"bora/internal/predict"
	borav1 "bora/proto/bora/v1"
)

// A step's deltas leave in one write, which must not wait for the next step.
func TestAStepArrivesWholeBeforeTheNext(t *testing.T) {
	h := servingFake(t, Config{})
	const steps = 20
	received := make(chan struct{})
	h.model.set(func() {
		h.model.hook = func(ctx context.Context, _ *predict.Request, onDelta func(predict.Delta) error) error {
			for range steps {
				for candidate, text := range []string{"first", "", "last"} {
					if err := onDelta(predict.Delta{Candidate: candidate, Reasoning: text, Text: text, More: text != "last"}); err != nil {
						return err
					}
				}
				select {
				case <-received:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			return nil
		}
	})
	for _, route := range []struct{ path, body, last string }{
		{completions, `{"prompt":"hi","n":3,"stream":true}`, `"text":"last"`},
		{"/v1/chat/completions", `{"messages":[{"role":"user","content":"hi"}],"n":3,"stream":true}`, `"content":"last"`},
		{"/playground/chat", `{"text":"hi","generation_params":{"best_of":3}}`, `"text":"last"`},
	} {
		response := h.open(t.Context(), http.MethodPost, route.path, strings.NewReader(route.body))
		seen := 0
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			if strings.Contains(lines.Text(), route.last) {
				seen++
				received <- struct{}{}
			}
		}
		must(t, response.Body.Close())
		equal(t, seen, steps)
	}

	stream, err := h.bora.PredictStream(t.Context(), textRequest("hi", &borav1.GenerationParams{BestOf: new(int32(3))}))
	must(t, err)
	for seen := 0; seen < steps; {
		message, err := stream.Recv()
		must(t, err)
		if message.GetDelta().GetText() == "last" {
			seen++
			received <- struct{}{}
		}
	}
}
