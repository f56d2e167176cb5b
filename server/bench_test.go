package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	borav1 "bora/proto/bora/v1"
)

// measure adds the CPU time of client and server together, which other work on the
// machine disturbs less than the elapsed time.
func (h *harness) measure(b *testing.B, request func()) {
	cpuSeconds := func() (seconds float64) {
		_, sample, _ := strings.Cut(h.get("/metrics").body, "\nprocess_cpu_seconds_total ")
		_, err := fmt.Sscan(sample, &seconds)
		must(b, err)
		return seconds
	}
	b.ReportAllocs()
	before := cpuSeconds()
	for b.Loop() {
		request()
	}
	b.ReportMetric(1e3*(cpuSeconds()-before)/float64(b.N), "cpu-ms/op")
}

// BenchmarkProtocols has a model that takes no time. A stream carries 64 steps, each with
// one token for each candidate.
func BenchmarkProtocols(b *testing.B) {
	h := servingFake(b, Config{Logger: slog.New(slog.DiscardHandler)})
	text := strings.Repeat("word ", 1024)
	for _, n := range []int{8, 1} {
		h.model.set(func() {
			h.model.hook = func(_ context.Context, _ *predict.Request, onDelta func(predict.Delta) error) (err error) {
				h.model.seen()
				for i := 0; i < 64*n && err == nil; i++ {
					err = onDelta(predict.Delta{Candidate: i % n, Text: " reply", Tokens: []predict.Token{{ID: wordToken}}, More: i%n < n-1})
				}
				return err
			}
		})
		run := func(name string, request func()) {
			b.Run(fmt.Sprintf("n=%d/%s", n, name), func(b *testing.B) { h.measure(b, request) })
		}
		post := func(name, path, format string) {
			body := fmt.Sprintf(format, n, text)
			run(name, func() { h.post(path, body).is(200) })
		}
		request := textRequest(text, &borav1.GenerationParams{BestOf: new(int32(n))})
		run("grpc", func() {
			_, err := h.bora.Predict(b.Context(), request)
			must(b, err)
		})
		run("grpc_stream", func() {
			_, _, err := h.stream(request)
			must(b, err)
		})
		post("openai", completions, `{"n":%d,"prompt":%q}`)
		post("openai_stream", completions, `{"n":%d,"prompt":%q,"stream":true}`)
		post("chat_stream", "/v1/chat/completions", `{"n":%d,"messages":[{"role":"user","content":%q}],"stream":true}`)
		post("kserve_stream", "/v2/models/"+modelName+"/generate_stream", `{"best_of":%d,"text_input":%q}`)
		post("playground_stream", "/playground/chat", `{"generation_params":{"best_of":%d},"text":%q}`)
	}
}

// BenchmarkLongChat sends 1 MB of history, of which the model gets 256 tokens, so that reading it is most of the work.
func BenchmarkLongChat(b *testing.B) {
	h := servingModel(b, registry.Options{Model: testmodel.Dir(), Settings: settings.File{
		GenerationParams: settings.Params{MaxInputTokens: new(256), MaxOutputTokens: new(1)},
	}})
	conversation := proseConversation(b, 0, 500, 20)
	conversation.ChatHistory = slices.Repeat(conversation.ChatHistory, 16)
	var messages []map[string]string
	message := &borav1.Conversation{BotName: conversation.BotName}
	for i, turn := range conversation.ChatHistory {
		messages = append(messages, map[string]string{"role": []string{"assistant", "user"}[i%2], "content": turn.Message})
		message.ChatHistory = append(message.ChatHistory, &borav1.Turn{Sender: turn.Sender, Message: turn.Message})
	}
	b.Run("grpc", func(b *testing.B) {
		h.measure(b, func() {
			_, err := h.bora.Predict(b.Context(), &borav1.PredictRequest{Input: &borav1.PredictRequest_Conversation{Conversation: message}})
			must(b, err)
		})
	})
	for _, route := range []struct{ name, path, body string }{
		{"openai", "/v1/chat/completions", toJSON(b, map[string]any{"messages": messages[1:]})},
		{"kserve", predictV1, toJSON(b, map[string]any{"instances": []any{conversation}})},
		{"chaiverse", "/models/" + modelName + "/chat", toJSON(b, conversation)},
	} {
		b.Run(route.name, func(b *testing.B) { h.measure(b, func() { h.post(route.path, route.body).is(200) }) })
	}
}

// BenchmarkRequestSize sends the usual request over HTTP, and then with each of its
// sizes in turn ten times as large. Neither time nor memory should grow by more.
func BenchmarkRequestSize(b *testing.B) {
	// The test checkpoint, with a context that has room for the large prompt.
	dir := b.TempDir()
	must(b, os.CopyFS(dir, os.DirFS(testmodel.Dir())))
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	must(b, err)
	config = regexp.MustCompile(`("max_position_embeddings": )\d+`).ReplaceAll(config, []byte("${1}16384"))
	must(b, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	h := servingModel(b, registry.Options{Model: dir, NoPrefixCache: true})

	for _, size := range []struct {
		name                                           string
		instances, turns, input, bestOf, output, stops int
	}{
		{"usual", 1, 40, 1024, 8, 64, 5},
		{"history", 1, 400, 1024, 8, 64, 5},
		{"stopping_words", 1, 40, 1024, 8, 64, 50},
		{"best_of", 1, 40, 1024, 80, 64, 5},
		{"output", 1, 40, 1024, 8, 640, 5},
		{"instances", 10, 40, 1024, 8, 64, 5},
		{"input", 1, 400, 10240, 8, 64, 5},
	} {
		params := settings.Params{MaxInputTokens: &size.input, BestOf: &size.bestOf, MaxOutputTokens: &size.output, IgnoreEOS: new(true), Seed: new(int64(1))}
		for stop := range size.stops {
			params.StoppingWords = append(params.StoppingWords, fmt.Sprint("\nUser ", stop, ":"))
		}
		var instances []prompt.Conversation
		for start := range size.instances {
			instances = append(instances, proseConversation(b, start, size.turns, 20))
		}
		body := toJSON(b, map[string]any{"instances": instances, "parameters": params})
		b.Run(size.name, func(b *testing.B) {
			h.measure(b, func() { h.post(predictV1, body).is(200) })
		})
	}
}
