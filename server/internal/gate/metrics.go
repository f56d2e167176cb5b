package gate

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc/codes"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/predict"
)

// errorCodes are counted from the start, so that a rate sees the first of each.
var errorCodes = []codes.Code{
	codes.InvalidArgument, codes.NotFound, codes.Unauthenticated, codes.PermissionDenied, codes.ResourceExhausted,
	codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.Internal,
}

type metrics struct {
	registry         *prometheus.Registry
	requests, errors *prometheus.CounterVec
	replies          *replyMetrics
}

func newMetrics(g *Gate) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		engineCollector{g},
	)
	factory := promauto.With(registry)
	m := &metrics{
		registry: registry,
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "bora_requests_total", Help: "Finished requests, by route and gRPC code.",
		}, []string{"route", "code"}),
		errors: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "bora_errors_total", Help: "Requests that were refused or failed, by gRPC code.",
		}, []string{"code"}),
		replies: newReplyMetrics(factory),
	}
	for _, code := range errorCodes {
		m.errors.WithLabelValues(code.String())
	}
	return m
}

// Metrics serves the Prometheus page.
func (g *Gate) Metrics() http.Handler {
	page := promhttp.HandlerFor(g.metrics.registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.metrics.replies.list(g.BaseNames()[0], g.Adapters().List())
		page.ServeHTTP(w, r)
	})
}

func (m *metrics) countRequest(route string, code codes.Code) {
	m.requests.WithLabelValues(route, code.String()).Inc()
	if code != codes.OK {
		m.errors.WithLabelValues(code.String()).Inc()
	}
}

// engineCollector reads the service's figures once for each scrape.
type engineCollector struct{ gate *Gate }

// Describe names nothing in advance: the GPU's gauges exist only where one does.
func (engineCollector) Describe(chan<- *prometheus.Desc) {}

func (c engineCollector) Collect(out chan<- prometheus.Metric) {
	var stats predict.Stats
	if service, _ := c.gate.state(); service != nil {
		stats = service.Stats()
	}
	emit := func(kind prometheus.ValueType, labels prometheus.Labels) func(string, string, float64) {
		return func(name, help string, value float64) {
			metric, err := prometheus.NewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
			if err != nil {
				metric = prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
			}
			out <- metric
		}
	}
	gauge, counter := emit(prometheus.GaugeValue, nil), emit(prometheus.CounterValue, nil)

	ready := 0.0
	if c.gate.Ready() == nil {
		ready = 1
	}
	gauge("bora_ready", "1 while the server takes new work.", ready)
	emit(prometheus.GaugeValue, prometheus.Labels{"version": c.gate.Version})("bora_build_info", "Always 1; the label names the commit.", 1)
	gauge("bora_request_memory_bytes", "What requests hold of their memory budget.", float64(c.gate.Memory.Held()))
	connections := c.gate.Connections()
	gauge("bora_connections", "Open connections, on both ports.", float64(connections.Connections))
	gauge("bora_connection_memory_bytes", "What connections and unfinished requests hold.", float64(connections.Bytes))
	counter("bora_connections_shed_total", "Connections and unfinished requests that were dropped at their limit of memory.", float64(connections.Shed))
	gauge("bora_kv_pages", "KV pages in the pool.", float64(stats.Pages))
	gauge("bora_kv_pages_in_use", "KV pages that requests hold, leaving out those only in the prefix cache.", float64(stats.PagesInUse))
	counter("bora_prompt_tokens_total", "Prompt tokens, cached ones included.", float64(stats.PromptTokens))
	counter("bora_cached_tokens_total", "Prompt tokens found in the prefix cache.", float64(stats.CachedTokens))
	gauge("bora_kv_host_pages", "KV pages that the prefix cache's host tier may grow to.", float64(stats.HostPages))
	gauge("bora_kv_host_pages_in_use", "KV pages that the host tier holds.", float64(stats.HostPagesInUse))
	for _, tier := range []struct {
		name   string
		hits   int64
		oldest time.Time
	}{{"device", stats.CachedTokens - stats.RestoredTokens, stats.OldestOnDevice}, {"host", stats.RestoredTokens, stats.OldestOnHost}} {
		labels, now := prometheus.Labels{"tier": tier.name}, time.Now()
		emit(prometheus.CounterValue, labels)("bora_prefix_cache_hit_tokens_total", "Prompt tokens found in a tier of the prefix cache.", float64(tier.hits))
		emit(prometheus.GaugeValue, labels)("bora_prefix_cache_idle_seconds", "Time since the last use of the oldest page that a tier still keeps.", now.Sub(cmp.Or(tier.oldest, now)).Seconds())
	}
	var running, waiting int
	for _, lane := range append([]engine.Stats{stats.Stats}, stats.Scorers...) {
		running, waiting = running+lane.Running, waiting+lane.Waiting
		if lane.Name != "" {
			labels := prometheus.Labels{"lane": lane.Name}
			collectLane(lane, emit(prometheus.GaugeValue, labels), emit(prometheus.CounterValue, labels))
		}
	}
	counter("bora_generated_tokens_total", "Tokens sampled, over all candidates.", float64(stats.GeneratedTokens))
	counter("bora_preemptions_total", "Times that a request gave up its KV pages to be resumed later.", float64(stats.Preemptions))
	counter("bora_steps_total", "Forward passes.", float64(stats.Steps))

	// Kubernetes' inference gateway balances on these, under vLLM's names. They are the
	// engine's, so they carry the base's name whichever adapters run.
	base := c.gate.BaseNames()[0]
	emit(prometheus.GaugeValue, prometheus.Labels{
		modelLabel: base, "block_size": strconv.Itoa(device.PageTokens), "num_gpu_blocks": strconv.Itoa(stats.Pages),
	})("vllm:cache_config_info", "Always 1; the labels give the KV pool's page size and pages.", 1)
	gateway := emit(prometheus.GaugeValue, prometheus.Labels{modelLabel: base})
	gateway("vllm:num_requests_running", "Requests in the batch, of the generator or of a scorer.", float64(running))
	gateway("vllm:num_requests_waiting", "Requests in the queue, of the generator or of a scorer.", float64(waiting))
	gateway("vllm:kv_cache_usage_perc", "Share of the KV pool in use, from 0 to 1.", float64(stats.PagesInUse)/float64(max(stats.Pages, 1)))
	emit(prometheus.CounterValue, prometheus.Labels{modelLabel: base})("vllm:num_preemptions_total", "As bora_preemptions_total.", float64(stats.Preemptions))
	out <- prometheus.MustNewConstHistogram(
		prometheus.NewDesc("vllm:iteration_tokens_total", "Tokens in a step: only the count and the sum.", nil, prometheus.Labels{modelLabel: base}),
		uint64(stats.Steps), float64(stats.PromptTokens-stats.CachedTokens+stats.GeneratedTokens), nil)
	if adapters := c.gate.Adapters(); adapters.Slots() > 0 {
		var running, waiting []string
		for _, entry := range adapters.List() {
			if entry.InSlot {
				running = append(running, entry.Name)
			} else if entry.Waiting {
				waiting = append(waiting, entry.Name)
			}
		}
		emit(prometheus.GaugeValue, prometheus.Labels{
			"max_lora": strconv.Itoa(adapters.Slots()), "running_lora_adapters": strings.Join(running, ","), "waiting_lora_adapters": strings.Join(waiting, ","),
		})("vllm:lora_requests_info", "The time, in Unix seconds; the labels name the adapters that are in a slot, and those whose requests wait for one.", float64(time.Now().Unix()))
	}

	if gpu := stats.GPU; gpu != nil {
		gauge("bora_gpu_memory_used_bytes", "GPU memory in use, by any process.", float64(gpu.MemoryUsed))
		gauge("bora_gpu_memory_total_bytes", "GPU memory installed.", float64(gpu.MemoryTotal))
		gauge("bora_gpu_power_watts", "The GPU's power draw.", gpu.PowerWatts)
		gauge("bora_gpu_utilization_ratio", "Share of recent time in which a kernel ran, from 0 to 1.", gpu.Utilization)
	}
}

// collectLane gives the figures of one model in the engine: the generator or a scorer.
func collectLane(lane engine.Stats, gauge, counter func(name, help string, value float64)) {
	gauge("bora_lane_requests_running", "Requests in a model's batch.", float64(lane.Running))
	gauge("bora_lane_requests_waiting", "Requests in a model's queue.", float64(lane.Waiting))
	gauge("bora_lane_kv_pages", "KV pages in a model's pool.", float64(lane.Pages))
	gauge("bora_lane_kv_pages_in_use", "Those of them that requests hold.", float64(lane.PagesInUse))
	gauge("bora_lane_kv_host_pages_in_use", "KV pages that a model's host tier holds.", float64(lane.HostPagesInUse))
	counter("bora_lane_prompt_tokens_total", "Tokens of a model's prompts, cached ones included.", float64(lane.PromptTokens))
	counter("bora_lane_cached_tokens_total", "Those of them that either tier of its prefix cache had.", float64(lane.CachedTokens))
	counter("bora_lane_host_tokens_total", "Those of them that came from the host tier.", float64(lane.RestoredTokens))
	counter("bora_lane_steps_total", "A model's forward passes.", float64(lane.Steps))
	counter("bora_lane_preemptions_total", "Times that a request gave up its pages in a model's pool.", float64(lane.Preemptions))
}
