package gate

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"

	"bora/internal/predict"
)

// Spans hold counts, codes and the operator's own names, and never a user's text. That
// is why a failure is known by its code alone.

func tracer() trace.Tracer { return otel.Tracer("bora") }

// Trace begins a call's span, in the trace that its traceparent names, and returns a
// function that ends it. Probes and scrapes get none.
func (c *Call) Trace(ctx context.Context, header http.Header) (context.Context, func(codes.Code)) {
	if c.access == Public {
		return ctx, func(codes.Code) {}
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(header))
	ctx, span := tracer().Start(ctx, c.route, trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(attribute.String("bora.request.id", c.ID)))
	return ctx, func(code codes.Code) {
		span.SetAttributes(attribute.String("bora.code", code.String()))
		if code == codes.Internal || code == codes.Unavailable || code == codes.DeadlineExceeded {
			span.SetStatus(otelcodes.Error, code.String())
		}
		span.End()
	}
}

// traceReply adds the stages of a prompt that has just been answered.
func traceReply(ctx context.Context, model string, reply *predict.Reply) {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return
	}
	now, timing := time.Now(), reply.Timing
	at := func(seconds float64) trace.SpanEventOption {
		return trace.WithTimestamp(now.Add(time.Duration((seconds - timing.Total) * float64(time.Second))))
	}
	ctx, whole := tracer().Start(ctx, "predict", at(0), trace.WithAttributes(
		attribute.String("gen_ai.response.model", model),
		attribute.Int("gen_ai.request.choice.count", len(reply.Candidates)),
		attribute.Int("gen_ai.usage.input_tokens", reply.PromptTokens),
		attribute.Int("gen_ai.usage.output_tokens", reply.GeneratedTokens()),
		attribute.Int("bora.cached_tokens", reply.CachedTokens),
		attribute.String("bora.ranked_by", reply.RankedBy),
		attribute.Bool("bora.ranking_fallback", reply.RankingFallback != "")))
	times := []float64{0, timing.Queued, timing.FirstToken, timing.Generated, timing.Total}
	for i, stage := range []string{"queue", "prompt", "decoding", "ranking"} {
		_, span := tracer().Start(ctx, stage, at(times[i]))
		span.End(at(times[i+1]))
	}
	whole.End(at(timing.Total))
}
