//go:build (cuda || emulated) && wholejob

package cuda_test

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"bora/internal/backend"
	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/registry"
	"bora/internal/serving"
	"bora/internal/testkit/testmodel"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
	"bora/quant"
	"bora/server"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// stored quantizes a model on the CPU, so that both back ends get the same weights.
func stored(t *testing.T, ref string, profile quant.Profile) string {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dev, source := must(backend.Open(backend.Options{Device: "cpu"})), must(model.Open(t.Context(), ref, model.OpenOptions{}))
	defer dev.Close()
	defer source.Close()
	folder := filepath.Join(t.TempDir(), "model")
	if err := model.Quantize(t.Context(), dev, source, folder, model.QuantizeOptions{Profile: profile}); err != nil {
		t.Fatal(err)
	}
	return folder
}

func start(t *testing.T, deviceName string, options registry.Options) *registry.Registry {
	options.Backend.Device, options.KVTokens, options.Logger = deviceName, cmp.Or(options.KVTokens, 2048), slog.New(slog.DiscardHandler)
	options.SkipDeviceCheck, options.StepTimeout = true, math.MaxInt64
	instance, err := registry.Open(t.Context(), options)
	if err != nil && deviceName == "cuda" && !hasDevice() {
		t.Skipf("no usable GPU: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := instance.Close(); err != nil {
			t.Error(err)
		}
	})
	return instance
}

func hasDevice() bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dev, err := backend.Open(backend.Options{Device: "cuda"})
	return err == nil && dev.Close() == nil
}

func overGRPC(t *testing.T, service predict.Service) borav1.InferenceClient {
	ports := must(server.Listen(server.Config{HTTPAddr: "127.0.0.1:0", GRPCAddr: "127.0.0.1:0", Names: []string{"*"}, Logger: slog.New(slog.DiscardHandler)}))
	serving.Ready(ports, service)
	connection := must(client.Dial(ports.GRPCAddr(), client.Options{}))
	t.Cleanup(func() {
		connection.Close()
		_ = ports.Shutdown(context.Background())
	})
	return borav1.NewInferenceClient(connection)
}

// liveTurn has two chats take turns in a pool that holds only one, and returns the first
// one's second turn, whose start has been on the host.
func liveTurn(t *testing.T, options registry.Options) (*prompt.Conversation, *borav1.PredictResponse) {
	options.KVTokens = 160
	instance := start(t, "cuda", options)
	inference := overGRPC(t, instance)
	ask := func(c *prompt.Conversation, message string, tokens int32) *borav1.PredictResponse {
		c.ChatHistory = append(c.ChatHistory, prompt.Turn{Sender: c.UserName, Message: message})
		sent := &borav1.Conversation{BotName: c.BotName, UserName: c.UserName}
		for _, turn := range c.ChatHistory {
			sent.ChatHistory = append(sent.ChatHistory, &borav1.Turn{Sender: turn.Sender, Message: turn.Message})
		}
		reply := must(inference.Predict(t.Context(), &borav1.PredictRequest{
			Input: &borav1.PredictRequest_Conversation{Conversation: sent},
			GenerationParams: &borav1.GenerationParams{
				BestOf: new(int32(8)), MaxOutputTokens: &tokens, IgnoreEos: new(true), Logprobs: new(int32(0)), Seed: new(int64(1)),
			},
		}))
		if reply.RankedBy != "classifier" || len(reply.Candidates) != 8 {
			t.Fatalf("got %v", reply)
		}
		return reply
	}
	first := &prompt.Conversation{BotName: "Bo", UserName: "Al"}
	answer := ask(first, "Hello!", 2).Text
	first.ChatHistory = append(first.ChatHistory, prompt.Turn{Sender: first.BotName, Message: strings.TrimSpace(answer)})
	ask(&prompt.Conversation{BotName: "Cy", UserName: "Di"}, "Is the ferry late again, or have I come to the wrong side of the river?", 2)
	reply := ask(first, "Why is the sky blue?", 6)
	if stats := instance.Stats(); reply.CachedTokens == 0 || stats.RestoredTokens != int64(reply.CachedTokens) {
		t.Fatalf("%d tokens were cached, and all should have come from the host: %+v", reply.CachedTokens, stats)
	}
	return first, reply
}

// figures are those of a reply's candidates, in order.
type figures struct{ logprobs, scores []float64 }

func reported(reply *borav1.PredictResponse) (f figures) {
	for _, candidate := range reply.Candidates {
		for _, token := range candidate.Logprobs {
			f.logprobs = append(f.logprobs, float64(token.Logprob))
		}
		f.scores = append(f.scores, candidate.Score)
	}
	return f
}

// forced puts a service through a reply's tokens and texts.
func forced(t *testing.T, service predict.Service, conversation *prompt.Conversation, reply *borav1.PredictResponse) (f figures) {
	input := must(service.Tokenize(t.Context(), predict.Input{Text: &reply.ModelInput}, true))
	for _, candidate := range reply.Candidates {
		request := &predict.Request{
			Input: predict.Input{Tokens: slices.Concat(input, candidate.TokenIds)}, PromptLogprobs: new(0), PromptOnly: true, Order: predict.AsSampled,
		}
		for _, token := range must(service.Predict(t.Context(), request, nil)).Prompt[len(input):] {
			f.logprobs = append(f.logprobs, float64(token.Logprob))
		}
		chat := conversation.Chat()
		chat.Messages = append(chat.Messages, prompt.Message{Role: "assistant", Content: candidate.Text})
		classes := must(service.Classify(t.Context(), &predict.ClassifyRequest{Inputs: []predict.Input{{Chat: chat}}}))
		f.scores = append(f.scores, classes[0].Score)
	}
	return f
}

func meanDistance(a, b []float64) (mean float64) {
	for i := range a {
		mean += math.Abs(a[i]-b[i]) / float64(len(a))
	}
	return mean
}

// TestWholeJob answers live best-of-8 conversations over gRPC, ranked on the same device, with graphs,
// overlap and the host tier on. The CPU is then forced through the last turn's tokens and texts.
//
// The least noise flips int8 roundings, so two right back ends differ by about what s0 and the
// pool's precision cost on those tokens: by √2 times as much, if they had no error in common. The
// bound adds three standard errors of a ratio of two such means.
func TestWholeJob(t *testing.T) {
	generator, classifier := cmp.Or(os.Getenv("BORA_TEST_CHAT_MODEL"), testmodel.Dir()), testmodel.Fixture("mistral-classifier")
	s0 := registry.Options{Model: stored(t, generator, quant.S0), RewardModel: stored(t, classifier, quant.S0), KV: device.KV16}
	q4 := registry.Options{Model: stored(t, generator, quant.Q4), RewardModel: s0.RewardModel, KV: device.KVInt8}
	exact := start(t, "cpu", registry.Options{Model: generator, RewardModel: classifier, Profile: quant.None})
	for name, options := range map[string]registry.Options{"s0": s0, "q4": q4} {
		t.Run(name, func(t *testing.T) {
			conversation, reply := liveTurn(t, options)
			gpu, cpu := reported(reply), forced(t, start(t, "cpu", options), conversation, reply)
			rounded := start(t, "cpu", registry.Options{Model: s0.Model, RewardModel: s0.RewardModel, KV: options.KV})
			before, after := forced(t, exact, conversation, reply), forced(t, rounded, conversation, reply)
			check := func(what string, got, want []float64, noise float64) {
				distance, bound := meanDistance(got, want), math.Sqrt2*noise*(1+3/math.Sqrt(float64(len(got))))
				t.Logf("%s are %.4f from the CPU's, which rounding moves by %.4f", what, distance, noise)
				if !(distance < bound) {
					t.Errorf("the back ends' %s disagree", what)
				}
			}
			check("logprobs", gpu.logprobs, cpu.logprobs, meanDistance(before.logprobs, after.logprobs))
			check("scores", gpu.scores, cpu.scores, meanDistance(before.scores, after.scores))
		})
	}
}
