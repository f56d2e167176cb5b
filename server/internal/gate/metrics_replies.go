package gate

import (
	"context"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"bora/internal/predict"
	"bora/internal/registry/catalog"
)

var (
	// secondsBuckets are closest around the few seconds that a chat reply takes.
	secondsBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, .75, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 7.5, 10, 20, 40, 80, 160}
	stepBuckets    = []float64{.001, .0025, .005, .01, .015, .02, .03, .04, .05, .06, .075, .1, .15, .2, .3, .5, 1, 2.5, 10}
	tokenBuckets   = []float64{1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000, 50000, 100000}
	// scoreBuckets suit log-probabilities, probabilities and logits alike.
	scoreBuckets = []float64{-32, -16, -8, -6, -4, -3, -2, -1.5, -1, -.75, -.5, -.25, 0, .25, .5, .75, 1, 1.5, 2, 3, 4, 6, 8, 16, 32}
)

// replyHistograms take one value from each answered prompt. The vllm: ones are what
// vLLM's dashboards read.
var replyHistograms = []struct {
	name, help string
	buckets    []float64
	value      func(*predict.Reply) float64
}{
	{"vllm:e2e_request_latency_seconds", "Time until the ranked reply.", secondsBuckets, func(r *predict.Reply) float64 { return r.Timing.Total }},
	{"vllm:request_queue_time_seconds", "Time until the engine first worked on a prompt.", secondsBuckets, func(r *predict.Reply) float64 { return r.Timing.Queued }},
	{"vllm:time_to_first_token_seconds", "Time until the first token.", secondsBuckets, func(r *predict.Reply) float64 { return r.Timing.FirstToken }},
	{"vllm:request_prefill_time_seconds", "Time from the queue to the first token.", secondsBuckets, func(r *predict.Reply) float64 { return r.Timing.FirstToken - r.Timing.Queued }},
	{"vllm:request_decode_time_seconds", "Time from the first token to the last.", secondsBuckets, decodingSeconds},
	{"vllm:request_time_per_output_token_seconds", "A request's mean time between tokens.", stepBuckets, func(r *predict.Reply) float64 { return decodingSeconds(r) / float64(max(len(r.TokenGaps), 1)) }},
	{"vllm:request_prompt_tokens", "Tokens in a prompt.", tokenBuckets, func(r *predict.Reply) float64 { return float64(r.PromptTokens) }},
	{"vllm:request_generation_tokens", "Tokens in all of a prompt's candidates.", tokenBuckets, func(r *predict.Reply) float64 { return float64(r.GeneratedTokens()) }},
	{"vllm:request_max_num_generation_tokens", "Tokens in a prompt's longest candidate.", tokenBuckets, longestCandidate},
	{"bora_ranking_seconds", "Time from the last token to the ranked reply.", secondsBuckets, func(r *predict.Reply) float64 { return r.Timing.Total - r.Timing.Generated }},
}

func decodingSeconds(r *predict.Reply) float64 { return r.Timing.Generated - r.Timing.FirstToken }

func longestCandidate(r *predict.Reply) (tokens float64) {
	for _, candidate := range r.Candidates {
		tokens = max(tokens, float64(len(candidate.Tokens)))
	}
	return tokens
}

const modelLabel = "model_name"

// replyMetrics describe the answered prompts.
type replyMetrics struct {
	queued, firstToken, served  prometheus.Histogram
	fallbacks, pruned, filtered prometheus.Counter

	// These are by model, and are all in byModel.
	histograms                                   []*prometheus.HistogramVec
	tokenGaps, winners                           *prometheus.HistogramVec
	promptTokens, generated, queries, hits, ends *prometheus.CounterVec
	byModel                                      []*prometheus.MetricVec
	// models has the names that have series.
	models sync.Map
}

func newReplyMetrics(factory promauto.Factory) *replyMetrics {
	overall := func(name, help string) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: secondsBuckets})
	}
	m := &replyMetrics{
		queued:     overall("bora_queue_seconds", "Time until the engine first worked on a prompt."),
		firstToken: overall("bora_time_to_first_token_seconds", "Time until a prompt's first token."),
		served:     overall("bora_request_seconds", "Time until a prompt's ranked reply."),
		fallbacks: factory.NewCounter(prometheus.CounterOpts{
			Name: "bora_ranking_fallbacks_total", Help: "Replies ranked by log-probability because a scorer failed, under --reward-fallback.",
		}),
		pruned:   factory.NewCounter(prometheus.CounterOpts{Name: "bora_pruned_candidates_total", Help: "Candidates that pruning dropped."}),
		filtered: factory.NewCounter(prometheus.CounterOpts{Name: "bora_filtered_candidates_total", Help: "Candidates of replies that a scorer's floor withheld."}),
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		vector := factory.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, append(labels, modelLabel))
		m.byModel = append(m.byModel, vector.MetricVec)
		return vector
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vector := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append(labels, modelLabel))
		m.byModel = append(m.byModel, vector.MetricVec)
		return vector
	}
	for _, h := range replyHistograms {
		m.histograms = append(m.histograms, histogram(h.name, h.help, h.buckets))
	}
	m.tokenGaps = histogram("vllm:inter_token_latency_seconds", "Time between two steps that gave a request tokens.", stepBuckets)
	m.winners = histogram("bora_winner_score", "The best candidate's score.", scoreBuckets, "ranked_by")
	m.promptTokens = counter("vllm:prompt_tokens_total", "Tokens of answered prompts, cached ones included.")
	m.generated = counter("vllm:generation_tokens_total", "Tokens of their candidates.")
	m.queries = counter("vllm:prefix_cache_queries_total", "Prompt tokens looked for in the prefix cache.")
	m.hits = counter("vllm:prefix_cache_hits_total", "Prompt tokens found there.")
	m.ends = counter("vllm:request_success_total", "Answered prompts, by how the first candidate ended.", "finished_reason")
	return m
}

// list starts the served models' series at zero, so that a rate sees each one's first
// request, and drops those of adapters that are gone, which would pile up.
func (m *replyMetrics) list(base string, adapters []catalog.Entry) {
	served := []string{base}
	for _, adapter := range adapters {
		served = append(served, adapter.Name)
	}
	for _, model := range served {
		m.models.Store(model, nil)
		for _, vector := range m.byModel {
			_, _ = vector.GetMetricWithLabelValues(model) // Those with a second label wait for its value.
		}
		for _, reason := range []string{predict.FinishStop, predict.FinishLength, predict.FinishToolCalls} {
			m.ends.WithLabelValues(reason, model)
		}
	}
	for model := range m.models.Range {
		if !slices.Contains(served, model.(string)) {
			m.models.Delete(model)
			for _, vector := range m.byModel {
				vector.DeletePartialMatch(prometheus.Labels{modelLabel: model.(string)})
			}
		}
	}
}

// observe measures and traces a reply. model becomes a label, so it is never a client's own word.
func (m *replyMetrics) observe(ctx context.Context, model string, request *predict.Request, reply *predict.Reply) {
	traceReply(ctx, model, reply)
	m.queued.Observe(reply.Timing.Queued)
	m.firstToken.Observe(reply.Timing.FirstToken)
	m.served.Observe(reply.Timing.Total)
	if reply.RankingFallback != "" {
		m.fallbacks.Inc()
	}
	for _, candidate := range reply.Candidates {
		switch candidate.FinishReason {
		case predict.FinishPruned:
			m.pruned.Inc()
		case predict.FinishFiltered:
			m.filtered.Inc()
		}
	}

	defer m.models.Store(model, nil)
	for i, h := range replyHistograms {
		m.histograms[i].WithLabelValues(model).Observe(h.value(reply))
	}
	gaps := m.tokenGaps.WithLabelValues(model)
	for _, gap := range reply.TokenGaps {
		gaps.Observe(gap.Seconds())
	}
	if request.Order == predict.BestFirst {
		m.winners.WithLabelValues(reply.RankedBy, model).Observe(reply.Candidates[0].Score)
	}
	m.promptTokens.WithLabelValues(model).Add(float64(reply.PromptTokens))
	m.queries.WithLabelValues(model).Add(float64(reply.PromptTokens))
	m.hits.WithLabelValues(model).Add(float64(reply.CachedTokens))
	m.generated.WithLabelValues(model).Add(float64(reply.GeneratedTokens()))
	m.ends.WithLabelValues(reply.Candidates[0].FinishReason, model).Inc()
}
