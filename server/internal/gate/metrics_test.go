package gate

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc/codes"

	"bora/internal/predict"
	"bora/server/internal/conns"
)

func secretReply() *predict.Reply {
	return &predict.Reply{
		Candidates: []predict.Candidate{
			{Text: "secret", Score: 1.25, FinishReason: predict.FinishStop, Tokens: make([]predict.Token, 2)},
			{Text: "secret", Score: -3, FinishReason: predict.FinishLength, Tokens: make([]predict.Token, 3)},
		},
		PromptTokens: 40, CachedTokens: 32, ModelInput: "secret", RewardInput: "secret", RankedBy: "classifier", RankingFallback: "secret",
		Timing:    predict.Timing{Queued: 1, FirstToken: 3, Generated: 7, Total: 15},
		TokenGaps: []time.Duration{time.Second, 3 * time.Second},
	}
}

func TestRepliesAreMeasuredByModel(t *testing.T) {
	g := New(Options{Names: []string{"pirate"}, Logger: slog.Default(), Connections: conns.New(conns.Options{}).Usage})
	page := func() string {
		recorder := httptest.NewRecorder()
		g.Metrics().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return strings.ReplaceAll(recorder.Body.String(), `model_name="pirate"`, "")
	}
	g.metrics.replies.observe(t.Context(), "pirate", &predict.Request{}, secretReply())
	for _, want := range []string{
		"vllm:e2e_request_latency_seconds_sum{} 15", "vllm:request_queue_time_seconds_sum{} 1", "vllm:time_to_first_token_seconds_sum{} 3",
		"vllm:request_prefill_time_seconds_sum{} 2", "vllm:request_decode_time_seconds_sum{} 4", "bora_ranking_seconds_sum{} 8",
		"vllm:request_time_per_output_token_seconds_sum{} 2", `vllm:inter_token_latency_seconds_bucket{,le="1"} 1`, "vllm:inter_token_latency_seconds_count{} 2",
		"vllm:prompt_tokens_total{} 40", "vllm:prefix_cache_hits_total{} 32", "vllm:generation_tokens_total{} 5", "vllm:request_max_num_generation_tokens_sum{} 3",
		`vllm:request_success_total{finished_reason="stop",} 1`, `bora_winner_score_sum{,ranked_by="classifier"} 1.25`,
		`vllm:request_success_total{finished_reason="length",} 0`, `vllm:cache_config_info{block_size="16",,num_gpu_blocks="0"} 1`,
	} {
		if !strings.Contains(page(), want+"\n") {
			t.Errorf("the page lacks %s", want)
		}
	}
	if g.metrics.replies.observe(t.Context(), "unloaded", &predict.Request{}, secretReply()); strings.Contains(page(), "unloaded") {
		t.Error("an adapter that is gone keeps its series")
	}
}

func TestTracesFollowTheirParentAndHoldNoText(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)))
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	g := New(Options{Logger: slog.Default(), Connections: conns.New(conns.Options{}).Usage})
	for _, flags := range []string{"01", "00"} {
		for _, access := range []Access{Public, Inference} {
			ctx, end := (&Call{route: "/chat", access: access}).Trace(t.Context(), http.Header{"Traceparent": {"00-" + traceID + "-00f067aa0ba902b7-" + flags}})
			g.metrics.replies.observe(ctx, "base", &predict.Request{}, secretReply())
			end(codes.OK)
		}
	}
	var got []string
	for _, span := range tracetest.SpanStubsFromReadOnlySpans(recorder.Ended()) {
		got = append(got, fmt.Sprint(span.Name, " ", span.EndTime.Sub(span.StartTime).Round(time.Second)))
		if span.SpanContext.TraceID().String() != traceID || strings.Contains(fmt.Sprint(span), "secret") {
			t.Errorf("got the span %+v", span)
		}
	}
	if want := "[queue 1s prompt 2s decoding 4s ranking 8s predict 15s /chat "; !strings.HasPrefix(fmt.Sprint(got), want) || len(got) != 6 {
		t.Errorf("got %v, want %s…]", got, want)
	}
}
