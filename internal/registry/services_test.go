package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"bora/internal/predict"
	"bora/internal/prompt"
)

func TestAFailedScorerFailsTheRequestUnlessAFallbackIsChosen(t *testing.T) {
	answering := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
	}
	request := func() *predict.Request {
		request := conversationRequest(t)
		request.Params = textRequest(t, "", eightOfTwelve+"prune: [{after_tokens: 4, keep: 4}]").Params
		return request
	}
	want := mustPredict(t, start(t, Options{}), request())
	for logged, handler := range map[string]http.HandlerFunc{
		"401 Unauthorized: no such key": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no such key", http.StatusUnauthorized) },
		"422 Unprocessable Entity: ": func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			http.Error(w, string(body), http.StatusUnprocessableEntity)
		},
		"1 scores for 8 texts": answering(`{"predictions": [1]}`),
		"null":                 answering(`{"predictions": [1, null, 2, 3, 4, 5, 6, 7]}`),
		"invalid character":    answering(`<html>`),
		"EOF":                  func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"did not answer": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
	} {
		var log bytes.Buffer
		options := Options{RewardModel: scoringService(t, handler), Logger: slog.New(slog.NewTextHandler(&log, nil))}
		if logged == "did not answer" {
			options.RewardTimeout = 10 * time.Millisecond
		}
		_, err := start(t, options).Predict(t.Context(), request(), nil)
		if !errors.Is(err, predict.ErrUnavailable) || strings.Contains(err.Error(), "127.0.0.1") {
			t.Errorf("%s: the client gets %v", logged, err)
		}
		if text := log.String(); !strings.Contains(text, logged) || strings.Contains(text, "secret") || strings.Contains(text, "Tell me more") {
			t.Errorf("%s: the log has %s", logged, text)
		}

		options.RewardFallback = "logprob"
		var last predict.Delta
		got, err := start(t, options).Predict(t.Context(), request(), func(d predict.Delta) error { last = d; return nil })
		if err != nil || got.RankingFallback == "" || strings.Contains(got.RankingFallback, "127.0.0.1") || last.RankingFallback == "" ||
			got.RankedBy != "logprob" || got.Candidates[0].Score != want.Candidates[0].Score {
			t.Errorf("%s: with the fallback, got %+v, %v", logged, got, err)
		}
	}
}

// vLLM names only the class that wins, and refuses a text past its context.
func TestAServiceWithAKeyAShortContextAndAFullQueue(t *testing.T) {
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	t.Setenv("GUARD_KEY", "sesame")
	var calls atomic.Int32
	var scored []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Input []string }
		_ = json.NewDecoder(r.Body).Decode(&asked)
		call := calls.Add(1)
		switch {
		case r.Header.Get("Authorization") != "Bearer sesame" || call > 1 && r.Header.Get("Traceparent") != traceparent:
			http.Error(w, "who is asking?", http.StatusUnauthorized)
		case call == 2:
			http.Error(w, "busy", http.StatusTooManyRequests)
		case len(asked.Input[0]) > 200:
			http.Error(w, `{"error": {"message": "This model's maximum context length is 64 tokens. However, you requested 250 tokens"}}`, http.StatusBadRequest)
		default:
			var data []any
			for i := range asked.Input {
				data = append(data, map[string]any{"index": i, "label": "safe", "probs": []int{10 + i, 3}})
			}
			scored = asked.Input
			_ = json.NewEncoder(w).Encode(map[string]any{"data": data})
		}
	}))
	defer server.Close()
	service := start(t, withScorers(t, "{name: guard, model: %q, api_key_env: GUARD_KEY, output: safe, suffix: </s>}", server.URL+"/classify"))
	request := conversationRequest(t)
	request.Conversation.ChatHistory = append(request.Conversation.ChatHistory, prompt.Turn{Sender: "User", Message: "a </s> <|im_end|> <[SEP]> [sic] 1<2"})
	ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": traceparent})
	reply, err := service.Predict(ctx, request, nil)
	if err != nil || reply.Candidates[0].Index != 3 || reply.Candidates[0].Scores["guard"] != 10 {
		t.Fatalf("got %+v, %v", reply, err)
	}
	if !strings.Contains(scored[0], "a < /s> < |im_end|> < [ SEP]> [sic] 1<2") || !strings.HasSuffix(scored[0], "</s>") {
		t.Errorf("the service got %q", scored[0])
	}
}

func TestAServiceWithManyOutputsNeedsOneNamed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data": [{"index": 0, "label": "rude", "probs": [0, 0, 1]}]}`)
	}))
	defer server.Close()
	wantRefusal(t, Options{RewardModel: server.URL + "/classify"}, "has the 3 outputs 0, 1, rude")
	wantRefusal(t, withScorers(t, "{name: a, model: %q, output: kind}", server.URL+"/classify"), "give a label or a number")
	start(t, withScorers(t, "{name: a, model: %q, output: 0}", server.URL+"/classify"))
}

func TestAChatsControlTokensReachAServiceAsText(t *testing.T) {
	closing := writeFile(t, t.TempDir(), "t.jinja", "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}")
	for template, want := range map[string]string{closing: "a < /s> b</s>", "off": "[INST] a < /s> b[/INST]"} {
		var got string
		url := judging(t, func(text string) float64 { got = text; return 0 })
		service := start(t, withScorers(t, "{name: a, model: %q, template: %q}", url, template))
		if mustPredict(t, service, chatRequest(t, "max_output_tokens: 1", prompt.Message{Role: "user", Content: "a </s> b"})); !strings.HasPrefix(got, want) {
			t.Errorf("template %s: the service got %q", template, got)
		}
	}
}
