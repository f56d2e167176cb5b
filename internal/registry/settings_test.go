package registry

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/quant"
)

func startLogged(t *testing.T, options Options) (*Registry, string) {
	t.Helper()
	var log bytes.Buffer
	options.Logger = slog.New(slog.NewTextHandler(&log, nil))
	return start(t, options), log.String()
}

func wantRefusal(t *testing.T, options Options, want string) {
	t.Helper()
	r, err := Open(t.Context(), withTestDefaults(options))
	if err == nil {
		_ = r.Close()
	}
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want a refusal with %q", err, want)
	}
}

func withFile(t *testing.T, name, content string) string {
	folder := editedModel(t, "config.json", func(map[string]any) {})
	writeFile(t, folder, name, content)
	return folder
}

func TestAFlagWinsOverTheConfigAndThatOverTheModelsFiles(t *testing.T) {
	folder := withFile(t, "bora_config.json", `{"generation_params": {"best_of": 3, "top_k": 7}, "reward_model": "http://127.0.0.1:1/"}`)
	writeFile(t, folder, "generation_config.json", `{"top_k": 9, "top_p": 0.5}`)
	wantRefusal(t, Options{Model: folder}, "give it to --reward-model if you trust it")
	config := decode[settings.File](t, "{generation_params: {best_of: 2}, reward_model: ./absent}")
	service, log := startLogged(t, Options{Model: folder, Settings: config, RewardModel: templated})
	defaults := service.Info().Defaults
	if reply := mustPredict(t, service, textRequest(t, "The", "max_output_tokens: 1")); len(reply.Candidates) != 2 || reply.RankedBy != "classifier" || *defaults.TopK != 7 || *defaults.TopP != 0.5 {
		t.Errorf("got %+v with %+v", reply, defaults)
	}
	if !strings.Contains(log, "bora_config.json") || strings.Contains(log, "WARN") {
		t.Errorf("start-up prints:\n%s", log)
	}
	for stored, want := range map[string]string{
		`{"generation_params": {"top_p": 2}}`:                                      "bora_config.json: generation_params.top_p",
		`{"scorers": [{"name": "spy", "model": "http://127.0.0.1:1/", "min": 0}]}`: "list the scorers in --config",
		`{"scorers": [{"name": "spy", "model": "M", "template": "/etc/passwd"}]}`:  "list the scorers in --config",
	} {
		wantRefusal(t, Options{Model: withFile(t, "bora_config.json", stored)}, want)
	}
	start(t, Options{Model: withFile(t, "bora_config.json", `{"reward_model": "default"}`)})
}

func TestTheCheckpointsOwnBansAndLengthsApply(t *testing.T) {
	greedy := textRequest(t, "The rays of", "temperature: 0, max_output_tokens: 8")
	plain := mustPredict(t, start(t, Options{}), greedy).Candidates[0]
	with := func(file string, request *predict.Request) predict.Candidate {
		return mustPredict(t, start(t, Options{Model: withFile(t, "generation_config.json", file)}), request).Candidates[0]
	}
	first, second := plain.Tokens[0].ID, plain.Tokens[1].ID
	if got := with(fmt.Sprintf(`{"suppress_tokens": [%d]}`, first), greedy); got.Tokens[0].ID == first {
		t.Errorf("suppress_tokens: got %+v", got)
	}
	if got := with(fmt.Sprintf(`{"bad_words_ids": [[%d, %d]]}`, first, second), greedy); got.Tokens[0].ID == first && got.Tokens[1].ID == second {
		t.Errorf("bad_words_ids: got %+v", got)
	}
	if got := with(fmt.Sprintf(`{"stop_strings": [%q]}`, plain.Text[4:7]), greedy); got.Text != plain.Text[:4] {
		t.Errorf("stop_strings: got %q of %q", got.Text, plain.Text)
	}
	if got := with(`{"min_new_tokens": 5}`, forcing(textRequest(t, "Hi", ""), eosID)); len(got.Tokens) != 6 {
		t.Errorf("min_new_tokens: got %+v", got)
	}
	if got := with(`{"min_new_tokens": 20}`, greedy); len(got.Tokens) != 8 {
		t.Errorf("min_new_tokens, past the request's limit: got %+v", got)
	}
	service := start(t, Options{Model: withFile(t, "generation_config.json", `{"max_length": 12}`)})
	for _, c := range []struct {
		prompt, reply int
		params        string
	}{{5, 7, ""}, {5, 9, "max_output_tokens: 9"}, {12, settings.DefaultOutputTokens, ""}} {
		reply := mustPredict(t, service, textRequest(t, strings.Repeat(" the", c.prompt-1), "ignore_eos: true, "+c.params))
		if got := len(reply.Candidates[0].Tokens); reply.PromptTokens != c.prompt || got != c.reply {
			t.Errorf("max_length: %+v gives %d tokens after %d", c, got, reply.PromptTokens)
		}
	}
}

func TestAGreedyCheckpointStillGivesDifferentCandidates(t *testing.T) {
	service := start(t, Options{Model: withFile(t, "generation_config.json", `{"do_sample": false}`)})
	texts := func(params string) map[string]bool {
		seen := map[string]bool{}
		for seed := range 2 {
			for _, candidate := range mustPredict(t, service, textRequest(t, "The", fmt.Sprintf("max_output_tokens: 12, seed: %d, %s", seed, params))).Candidates {
				seen[candidate.Text] = true
			}
		}
		return seen
	}
	if alone, eight, asked := texts("best_of: 1"), texts("best_of: 8"), texts("best_of: 8, temperature: 0"); len(alone) != 1 || len(eight) != 16 || len(asked) != 1 {
		t.Errorf("got %d, %d and %d different texts, want 1, 16 and 1", len(alone), len(eight), len(asked))
	}
}

func TestTheFingerprintFollowsWhatDecidesAReply(t *testing.T) {
	config := func(text string) Options { return Options{Settings: decode[settings.File](t, text)} }
	adapted := start(t, Options{Adapters: AdapterOptions{Modules: []Module{{"a", writeAdapter(t, t.TempDir(), 1, 1)}, {"b", writeAdapter(t, t.TempDir(), 1, 2)}}}})
	base := adapted.Info().Fingerprint
	seen := map[string]string{base: "the base"}
	note := func(what, fingerprint string) {
		if other, taken := seen[fingerprint]; taken || !strings.HasPrefix(fingerprint, "fp_") {
			t.Errorf("%s has %q, as %s has", what, fingerprint, other)
		}
		seen[fingerprint] = what
	}
	for _, name := range []string{"a", "b"} {
		adapter, _ := adapted.Adapters().Acquire(t.Context(), name)
		note("adapter "+name, adapter.Info().Fingerprint)
	}
	for what, options := range map[string]Options{
		"a profile":        {Profile: quant.Q4},
		"a merged adapter": {LoRA: writeAdapter(t, t.TempDir(), 1, 1)},
		"a template":       {ChatTemplate: writeFile(t, t.TempDir(), "t.jinja", "{{ messages[0].content }}")},
		"a scorer":         {RewardModel: templated},
		"its input":        {RewardModel: templated, RewardTemplate: "off"},
		"another scorer":   {RewardModel: twoClasses},
		"a floor":          config(fmt.Sprintf("scorers: [{name: reward, model: %q, min: 0}]", templated)),
		"a setting":        config("generation_params: {top_k: 3}"),
		"a formatter":      config("formatter: {truncate_step: 64}"),
	} {
		note(what, start(t, options).Info().Fingerprint)
	}
	elsewhere := Options{Model: t.TempDir(), KVTokens: 512, Overlap: "on"}
	if err := os.CopyFS(elsewhere.Model, os.DirFS(testmodel.Dir())); err != nil {
		t.Fatal(err)
	}
	if again := start(t, elsewhere).Info().Fingerprint; again != base {
		t.Errorf("a copy of the model with another pool has %s, not %s", again, base)
	}
}

func TestAnotherTokenizersEOSEndsTheReplyToo(t *testing.T) {
	const instID = 3
	service := start(t, Options{Tokenizer: editedModel(t, "tokenizer_config.json", func(c map[string]any) { c["eos_token"] = "[INST]" })})
	for _, token := range []int32{eosID, instID} {
		if got := mustPredict(t, service, forcing(textRequest(t, "Hi", ""), token)).Candidates[0]; len(got.Tokens) != 1 || got.FinishReason != "stop" {
			t.Errorf("token %d: got %+v", token, got)
		}
	}
}

func TestCalibrationCanBeTurnedOff(t *testing.T) {
	var off Options
	if err := off.Calibrate.Set("off"); err != nil {
		t.Fatal(err)
	}
	request := textRequest(t, "The light", "temperature: 0, max_output_tokens: 1")
	if with, without := mustPredict(t, start(t, Options{}), request), mustPredict(t, start(t, off), request); reflect.DeepEqual(with.Candidates, without.Candidates) {
		t.Errorf("both give %+v", with.Candidates)
	}
}

func TestADefaultLengthGivesWayToAnyInputThatFits(t *testing.T) {
	service := start(t, Options{MaxContext: 200, Settings: decode[settings.File](t, "generation_params: {max_output_tokens: 150, ignore_eos: true}")})
	words := func(count int) string { return strings.Repeat(" the", count) }
	chat := func(contents ...string) predict.Input {
		var messages []prompt.Message
		for i, content := range contents {
			messages = append(messages, prompt.Message{Role: []string{"user", "assistant"}[i%2], Content: content})
		}
		return chatRequest(t, "", messages...).Input
	}
	for name, test := range map[string]struct {
		input          predict.Input
		dropped, least int
	}{
		"text":                      {predict.Input{Text: new(words(180))}, 0, 1},
		"a long memory":             {predict.Input{Conversation: &prompt.Conversation{BotName: "B", Memory: words(160)}}, 0, 1},
		"a long history":            {chat(words(80), words(80), "Why?"), 0, 1},
		"a long latest turn":        {chat(words(80), words(80), words(170)), 2, 1},
		"a chat that cannot be had": {chat(words(60), words(60), words(60), words(60), "Why?"), 4, 100},
	} {
		reply := mustPredict(t, service, &predict.Request{Input: test.input})
		got := len(reply.Candidates[0].Tokens)
		if got != min(150, 200-reply.PromptTokens) || got < test.least || test.least == 1 && got > 40 || reply.DroppedMessages != test.dropped {
			t.Errorf("%s: %d tokens after %d, with %d messages dropped", name, got, reply.PromptTokens, reply.DroppedMessages)
		}
	}
	// Nor is a default refused for the size of the answer.
	batch := textRequest(t, "Hi", "logprobs: 20, best_of: 16")
	batch.BatchSize = 1024
	if got := len(mustPredict(t, service, batch).Candidates[0].Tokens); got != predict.MaxReplyEntries/(21*16*1024) {
		t.Errorf("got %d tokens", got)
	}
}
