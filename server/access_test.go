package server

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"bora/internal/engine"
	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/gate"
)

func TestTheKeyGuardsInferenceButNotHealth(t *testing.T) {
	h := servingFake(t, Config{APIKey: "open-sesame\n", Pprof: true})
	for _, addr := range []string{h.GRPCAddr(), h.HTTPAddr()} {
		for _, key := range []string{"", "open-sesam", "open-sesame2"} {
			h.header.Set("Authorization", "Bearer "+key)
			h.dial(addr, client.Options{APIKey: key})
			h.expectRefusals(401, codes.Unauthenticated, "Authorization: Bearer")
			_, err := h.bora.Score(t.Context(), &borav1.ScoreRequest{})
			failsWith(t, err, codes.Unauthenticated, "API key")
		}
	}
	h.header.Del("Authorization")
	h.expectHealth(true, true, "")
	h.get("/debug/pprof/heap").is(401)
	equal(t, len(h.model.seen()), 0)

	h.header.Set("Authorization", "bearer open-sesame")
	h.dial(h.GRPCAddr(), client.Options{APIKey: "open-sesame"})
	for path, body := range inferenceRoutes {
		h.post(path, body).is(200)
	}
	must(t, errors.Join(h.inferenceCalls()...))
	h.get("/debug/pprof/goroutine?debug=1").is(200, "goroutine profile")
	equal(t, strings.Contains(h.log.String(), "sesam"), false)
}

func TestNoPostRouteIsOpen(t *testing.T) {
	for _, route := range routes(gate.New(gate.Options{}), true) {
		if route.Method != http.MethodGet && route.Access != gate.Inference && route.Access != gate.Management {
			t.Errorf("%s %s is not guarded", route.Method, route.Path)
		}
	}
}

// withTLS has a new certificate, which is its own authority.
func withTLS(t testing.TB) Config {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	config := Config{TLSCert: filepath.Join(t.TempDir(), "cert.pem"), TLSKey: filepath.Join(t.TempDir(), "key.pem")}
	must(t, os.WriteFile(config.TLSCert, certificatePEM, 0o600))
	must(t, os.WriteFile(config.TLSKey, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return config
}

func TestTLSOnBothPorts(t *testing.T) {
	config := withTLS(t)
	h := servingFake(t, config)
	h.get("/health").is(400, "HTTPS")
	_, err := h.bora.Predict(t.Context(), textRequest("hi", nil))
	failsWith(t, err, codes.Unavailable, "")

	certificatePEM, err := os.ReadFile(config.TLSCert)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificatePEM)
	h.url, h.http.Transport = "https://"+h.HTTPAddr(), &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	h.post(completions, `{"prompt":"hi","stream":true}`).is(200, "[DONE]")
	for _, addr := range []string{h.GRPCAddr(), h.HTTPAddr()} {
		h.dial(addr, client.Options{CAFile: config.TLSCert})
		must(t, errors.Join(h.inferenceCalls()...))
	}
}

func TestLogsHaveRequestIDsAndNoPrompts(t *testing.T) {
	h := servingFake(t, Config{})
	var header metadata.MD
	_, err := h.bora.Predict(metadata.AppendToOutgoingContext(t.Context(), "x-request-id", "trace-1"), textRequest("private", nil), grpc.Header(&header))
	must(t, err)
	equal(t, header.Get("x-request-id"), []string{"trace-1"})

	h.model.failWith(&invalid.Error{Field: "text", Reason: `"private" is no good`})
	h.header.Set("X-Request-Id", `not "plain"`)
	id := h.post(completions+"?private", `{"prompt":"private"}`).is(400).header.Get("X-Request-Id")
	eventually(t, "two lines", func() bool { return strings.Count(h.log.String(), "\n") == 2 })
	answer{t: t, body: h.log.String()}.is(0,
		"id=trace-1 route=/bora.v1.Inference/Predict code=OK", "prompt_tokens=5 cached_tokens=2 output_tokens=2",
		"id="+id+" route=/v1/completions code=InvalidArgument")
	equal(t, strings.Contains(h.log.String(), "private") || strings.Contains(h.log.String(), "plain"), false)
}

func TestMetrics(t *testing.T) {
	h := servingFake(t, Config{Names: []string{modelName, "*"}})
	equal(t, strings.Contains(h.get("/metrics").body, "bora_gpu"), false)
	h.model.set(func() {
		h.model.fallback = "late"
		h.model.stats = predict.Stats{
			Stats: engine.Stats{
				Name: "generator", Running: 3, Waiting: 4, PagesInUse: 10, Pages: 40, PromptTokens: 500, CachedTokens: 200, GeneratedTokens: 70, Preemptions: 6,
				HostPages: 90, HostPagesInUse: 80, RestoredTokens: 160, OldestOnHost: time.Now().Add(-1000 * time.Second),
			},
			Scorers: []engine.Stats{{Name: "safe", Running: 10, Waiting: 20, Steps: 7}},
			GPU:     &predict.GPUStats{MemoryUsed: 1000, MemoryTotal: 4000, PowerWatts: 250.5, Utilization: 0.75},
		}
	})
	h.post("/v1/models/invented:predict", `{"instances":["hi"]}`).is(200)
	h.post(completions, `{}`).is(400)
	h.get("/invented").is(404)
	eventually(t, "two lines", func() bool { return strings.Count(h.log.String(), "\n") == 2 })
	page := h.get("/metrics").is(200,
		`bora_requests_total{code="OK",route="/v1/models/{model}:predict"} 1`,
		`bora_errors_total{code="InvalidArgument"} 1`, `bora_errors_total{code="Internal"} 0`,
		"bora_queue_seconds_sum 0.002", "bora_time_to_first_token_seconds_sum 0.03", "bora_request_seconds_sum 0.4",
		"bora_prompt_tokens_total 500", "bora_cached_tokens_total 200", "bora_generated_tokens_total 70",
		`bora_prefix_cache_hit_tokens_total{tier="device"} 40`, `bora_prefix_cache_hit_tokens_total{tier="host"} 160`,
		`bora_prefix_cache_idle_seconds{tier="device"} 0`, `bora_prefix_cache_idle_seconds{tier="host"} 10`, "bora_kv_host_pages 90", "bora_kv_host_pages_in_use 80",
		"bora_preemptions_total 6", "bora_ranking_fallbacks_total 1",
		`vllm:num_requests_running{model_name="org/model"} 13`, `vllm:num_requests_waiting{model_name="org/model"} 24`,
		`bora_lane_requests_waiting{lane="generator"} 4`, `bora_lane_requests_waiting{lane="safe"} 20`, `bora_lane_steps_total{lane="safe"} 7`,
		`vllm:kv_cache_usage_perc{model_name="org/model"} 0.25`,
		"bora_gpu_memory_used_bytes 1000", "bora_gpu_power_watts 250.5", "bora_gpu_utilization_ratio 0.75")
	equal(t, strings.Contains(page.body, "invented"), false)
}
