package bench

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	borav1 "bora/proto/bora/v1"
)

// startOpenAI serves over TLS, wants the key "secret", and always answers with reply.
func startOpenAI(t *testing.T, reply string) (*httptest.Server, Target) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data": [{"id": "org/model"}]}`)
	})
	routes.HandleFunc("POST /v1/completions", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Model     string
			Prompt    []int
			N         int
			Stop      []string
			MaxTokens int  `json:"max_tokens"`
			TopK      int  `json:"top_k"`
			IgnoreEOS bool `json:"ignore_eos"`
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			return // a surplus request, cancelled on its way
		}
		if request.Model != "org/model" || len(request.Prompt) != 32 || slices.Max(request.Prompt) > 255 ||
			request.N != 3 || request.MaxTokens != 4 || request.TopK != 40 || !request.IgnoreEOS || request.Stop == nil {
			t.Errorf("request %+v", request)
		}
		fmt.Fprint(w, reply)
	})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer secret" {
			http.Error(w, "no key", http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	return server, Target{URL: server.URL, APIKey: "secret", CAFile: caFile}
}

const wholeCompletion = `{"choices": [{"finish_reason": "length"}, {"finish_reason": "length"}, {"finish_reason": "length"}],
	"usage": {"prompt_tokens": 32, "completion_tokens": 12, "prompt_tokens_details": {"cached_tokens": 8}}}`

func TestOpenAI(t *testing.T) {
	_, target := startOpenAI(t, wholeCompletion)
	for _, suffix := range []string{"", "/", "/v1", "/v1/"} {
		target := target
		target.URL += suffix
		summary, err := Profile(t.Context(), target, smallProfile(1))
		if err != nil || summary.Protocol != "openai" || summary.Latencies[0].CacheHitRate != 0.25 {
			t.Errorf("%s: summary %+v, error %v", target.URL, summary, err)
		}
	}
	target.APIKey = ""
	_, err := Profile(t.Context(), target, smallProfile(1))
	wantError(t, err, "401")
}

func TestOpenAIWithoutUsageReportsThePromptAsSent(t *testing.T) {
	_, target := startOpenAI(t, strings.Replace(wholeCompletion, "usage", "other", 1))
	summary, err := Profile(t.Context(), target, smallProfile(1))
	if err != nil || summary.Latencies[0].PromptTokensMean != 32 {
		t.Errorf("summary %+v, error %v", summary, err)
	}
}

func TestOpenAISkimpedWork(t *testing.T) {
	for want, change := range map[string][2]string{
		"ignore_eos":           {`"length"`, `"stop"`},
		"content_filter":       {`"length"`, `"content_filter"`},
		"24 of 12 tokens":      {"12", "24"},
		"11 of 12 tokens":      {"12", "11"},
		"31 prompt tokens":     {"32", "31"},
		"2 candidates":         {`{"finish_reason": "length"}, `, ""},
		"not answer in OpenAI": {"{", "<"},
	} {
		_, target := startOpenAI(t, strings.Replace(wholeCompletion, change[0], change[1], 1))
		_, err := Profile(t.Context(), target, smallProfile(1))
		wantError(t, err, want)
	}
}

func TestGRPCWithTLSAndKey(t *testing.T) {
	certified, trusting := startOpenAI(t, "")
	server := &fakeServer{alter: func(ctx context.Context, _ int, _ *borav1.PredictResponse) error {
		if !slices.Equal(metadata.ValueFromIncomingContext(ctx, "authorization"), []string{"Bearer secret"}) {
			return errors.New("no key")
		}
		return nil
	}}
	target := server.start(t, grpc.Creds(credentials.NewServerTLSFromCert(&certified.TLS.Certificates[0])))
	target.TLS, target.APIKey = true, "secret"
	_, err := Profile(t.Context(), target, smallProfile(1))
	wantError(t, err, "certificate")

	target.CAFile = trusting.CAFile
	if _, err := Profile(t.Context(), target, smallProfile(1)); err != nil {
		t.Error(err)
	}
}
