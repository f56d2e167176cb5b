package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
)

func withTestDefaults(options Options) Options {
	options.Model = cmp.Or(options.Model, testmodel.Dir())
	options.Backend.Device, options.Backend.Threads = "cpu", cmp.Or(options.Backend.Threads, 1)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.SkipDeviceCheck = true
	return options
}

func start(t testing.TB, options Options) *Registry {
	t.Helper()
	instance, err := Open(t.Context(), withTestDefaults(options))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if used := instance.Stats().PagesInUse; used != 0 {
			t.Errorf("%d pages are still held", used)
		}
		if err := instance.Close(); err != nil {
			t.Error(err)
		}
	})
	return instance
}

func decode[T any](t testing.TB, yaml string) (value T) {
	t.Helper()
	if err := settings.Decode([]byte(yaml), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// textRequest takes its generation_params as the inside of a YAML mapping.
func textRequest(t testing.TB, text, params string) *predict.Request {
	return &predict.Request{Input: predict.Input{Text: &text}, Params: decode[settings.Params](t, "{"+params+"}")}
}

func mustPredict(t testing.TB, service predict.Service, request *predict.Request) *predict.Reply {
	t.Helper()
	reply, err := service.Predict(t.Context(), request, nil)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

func wantInvalid(t *testing.T, err error, field, reason string) {
	t.Helper()
	if fault, ok := errors.AsType[*invalid.Error](err); !ok || fault.Field != field || !strings.Contains(fault.Reason, reason) {
		t.Errorf("got %v, want a fault of %s with %q", err, field, reason)
	}
}

// editedModel copies the test checkpoint, and lets edit change one of its JSON files.
func editedModel(t *testing.T, file string, edit func(map[string]any)) string {
	t.Helper()
	folder := filepath.Join(t.TempDir(), "model")
	var content map[string]any
	data, err := os.ReadFile(filepath.Join(testmodel.Dir(), file))
	if err = errors.Join(err, json.Unmarshal(data, &content), os.CopyFS(folder, os.DirFS(testmodel.Dir()))); err != nil {
		t.Fatal(err)
	}
	edit(content)
	data, err = json.Marshal(content)
	if err = errors.Join(err, os.WriteFile(filepath.Join(folder, file), data, 0o600)); err != nil {
		t.Fatal(err)
	}
	return folder
}

func TestSettingsComeFromRequestThenConfigThenCheckpoint(t *testing.T) {
	folder := editedModel(t, "generation_config.json", func(c map[string]any) {
		c["do_sample"], c["temperature"], c["top_p"], c["max_new_tokens"] = true, 0.7, 0.9, 9
	})
	var log bytes.Buffer
	service := start(t, Options{
		Model: folder, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Settings: decode[settings.File](t, "{generation_params: {temperature: 1.5, best_of: 3, ignore_eos: true}}"),
	})
	for _, want := range []string{"max_context=2048", "temperature=1.5", "top_p=0.9 ", "min_p=0", "kv_tokens=32768"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("start-up does not print %q:\n%s", want, &log)
		}
	}
	// Zero is a value: the three candidates are all the greedy one.
	candidates := mustPredict(t, service, textRequest(t, "The", "temperature: 0")).Candidates
	if len(candidates) != 3 || len(candidates[0].Tokens) != 9 || !reflect.DeepEqual(candidates[0].Tokens, candidates[2].Tokens) {
		t.Errorf("got %+v", candidates)
	}
}

func TestDefaultLengthGivesWayToAConfiguredMinimum(t *testing.T) {
	service := start(t, Options{Settings: decode[settings.File](t, "generation_params: {min_output_tokens: 70}")})
	if got := len(mustPredict(t, service, textRequest(t, "The", "")).Candidates[0].Tokens); got != 70 {
		t.Errorf("got %d tokens", got)
	}
}

func TestLargestRequestLeavesRoomForOthers(t *testing.T) {
	service := start(t, Options{})
	done := errors.New("the other request was answered")
	_, err := service.Predict(t.Context(), textRequest(t, "The", "best_of: 128, max_output_tokens: 2000, ignore_eos: true"), func(predict.Delta) error {
		mustPredict(t, service, textRequest(t, "The", "best_of: 8, max_output_tokens: 2"))
		if service.Stats().Running != 1 {
			t.Error("the other request waited for the largest to end")
		}
		return done
	})
	if !errors.Is(err, done) {
		t.Error(err)
	}
	// The engine sees the withdrawal no later than this request.
	mustPredict(t, service, textRequest(t, "The", "max_output_tokens: 1"))
}

func TestBadRequestIsNotToldToRetry(t *testing.T) {
	service := start(t, Options{MaxQueue: 1})
	ctx, hangUp := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	// Two of these cannot run at once, so the second fills the queue.
	for waiting := range 2 {
		request := textRequest(t, "The", "best_of: 128, max_output_tokens: 2000, ignore_eos: true")
		clients.Go(func() { _, _ = service.Predict(ctx, request, nil) })
		for stats := service.Stats(); stats.Running != 1 || stats.Waiting != waiting; stats = service.Stats() {
			time.Sleep(time.Millisecond)
		}
	}
	if _, err := service.Predict(ctx, textRequest(t, "The", ""), nil); !errors.Is(err, predict.ErrOverloaded) {
		t.Errorf("got %v", err)
	}
	_, err := service.Predict(ctx, &predict.Request{Input: predict.Input{Tokens: []int32{-1}}}, nil)
	wantInvalid(t, err, "tokens", "-1")
	hangUp()
	clients.Wait()
	for stats := service.Stats(); stats.Running+stats.Waiting > 0; stats = service.Stats() {
		time.Sleep(time.Millisecond)
	}
}

func TestTemplateLimitIsNamed(t *testing.T) {
	template := filepath.Join(t.TempDir(), "greedy.jinja")
	source := "{% for m in messages %}{{ m.content }}{% if m.content == 'go' %}{% for i in range(200000) %}{% endfor %}{% endif %}{% endfor %}"
	if err := os.WriteFile(template, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	chat := &prompt.Chat{Messages: []prompt.Message{{Role: "user", Content: "go"}}}
	_, err := start(t, Options{ChatTemplate: template}).Predict(t.Context(), &predict.Request{Input: predict.Input{Chat: chat}}, nil)
	wantInvalid(t, err, "messages", "range")
}

func TestContextIsTheLeastOfModelFlagAndPool(t *testing.T) {
	for want, options := range map[int]Options{2048: {}, 300: {MaxContext: 300}, 100: {KVTokens: 100}} {
		service := start(t, options)
		// The pool must really hold that much, for several candidates in turn.
		request := textRequest(t, "", "best_of: 3, ignore_eos: true")
		request.Input, request.FillContext = predict.Input{Tokens: make([]int32, want-21)}, true
		if got := len(mustPredict(t, service, request).Candidates[2].Tokens); service.Info().MaxContext != want || got != 21 {
			t.Errorf("the context is %d and left room for %d tokens, want %d and 21", service.Info().MaxContext, got, want)
		}
	}
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	for want, options := range map[string]Options{
		"the model's context is 2048": {MaxContext: 4096},
		"--kv-tokens is only 64":      {MaxContext: 128, KVTokens: 64},
		"--kv-tokens is -1":           {KVTokens: -1},
		"lower --kv-tokens":           {KVTokens: 1 << 40},
		`--overlap is "yes"`:          {Overlap: "yes"},
		"generation_params.top_p":     {Settings: decode[settings.File](t, "generation_params: {top_p: 2}")},
		"but max_output_tokens is 10": {Settings: decode[settings.File](t, "generation_params: {min_output_tokens: 100, max_output_tokens: 10}")},
		"{name}":                      {Settings: decode[settings.File](t, `reward_formatter: {bot_template: "{name}"}`)},
		"generates nothing":           {Model: testmodel.Fixture("mistral-classifier"), RewardModel: "logprob"},
		"not a sequence classifier":   {RewardModel: testmodel.Dir()},
		"--tokenizer can name one":    {Model: testmodel.Fixture("sliding-window")},
		"missing.jinja":               {ChatTemplate: filepath.Join(t.TempDir(), "missing.jinja")},
	} {
		if _, err := Open(t.Context(), withTestDefaults(options)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTokenizerLargerThanTheModel(t *testing.T) {
	service := start(t, Options{Model: editedModel(t, "tokenizer.json", func(c map[string]any) {
		c["added_tokens"] = append(c["added_tokens"].([]any), map[string]any{"id": 1024, "content": "<|extra|>", "special": true})
	})})
	mustPredict(t, service, textRequest(t, "Hello", "max_output_tokens: 1"))
	_, err := service.Predict(t.Context(), textRequest(t, "Hello<|extra|>", ""), nil)
	wantInvalid(t, err, "text", "token id 1024")
}

func TestRowsWithoutATokenAreNeverSampled(t *testing.T) {
	const size = 261 // The control tokens and the bytes.
	service := start(t, Options{Model: editedModel(t, "tokenizer.json", func(c map[string]any) {
		model := c["model"].(map[string]any)
		model["merges"] = []any{}
		for token, id := range model["vocab"].(map[string]any) {
			if id.(float64) >= size {
				delete(model["vocab"].(map[string]any), token)
			}
		}
	})})
	for _, candidate := range mustPredict(t, service, textRequest(t, "Hi", "temperature: 5, best_of: 8, ignore_eos: true")).Candidates {
		for _, token := range candidate.Tokens {
			if token.ID >= size {
				t.Fatalf("sampled %d", token.ID)
			}
		}
	}
}
