package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"bora/internal/checkpoint"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	borav1 "bora/proto/bora/v1"
	"bora/quant"
)

func TestClassify(t *testing.T) {
	h := servingFake(t, Config{})
	h.post("/classify", `{"input":["a","bcd"]}`).is(200).has("object", `"list"`).has("model", `"org/model"`).has("usage.prompt_tokens", "4").
		has("data.1", `{"index":1,"label":"good","probs":[0.25,0.75],"num_classes":2,"logits":[-1,3]}`)
	h.post("/classify", `{"input":[7,8],"use_activation":false}`).has("data.0.probs", "[-1,2]")
	h.post("/classify", `{`+userSaysHi+`}`).has("data.0.logits", "[-1,1]")
	h.post("/classify", `{}`).is(400, "input: is required")
	h.post("/classify", `{"input":"a",`+userSaysHi+`}`).is(400, "input: ")
	h.post("/classify", `{"input":"a","model":"other"}`).is(404)
}

func TestALoneClassifierRanksForAnotherServer(t *testing.T) {
	classifier := testmodel.Fixture("mistral-classifier")
	alone := servingModel(t, registry.Options{Model: classifier, Profile: quant.None, KVTokens: 256})
	alone.post(completions, `{"prompt":"hi"}`).is(400, "/classify")
	alone.post("/classify", `{"input":"`+strings.Repeat("a b ", 200)+`"}`).is(400, "input: ")
	_, err := alone.bora.Predict(t.Context(), textRequest("hi", nil))
	failsWith(t, err, codes.FailedPrecondition, "generates no text")

	threeClasses := withThreeOutputs(t, "")
	for _, test := range []struct{ model, output string }{
		{classifier, ""}, {testmodel.Fixture("gpt2-classifier"), ""}, {threeClasses, "dull"}, {threeClasses, "rude"},
		{withThreeOutputs(t, "regression"), "dull"}, {withThreeOutputs(t, "multi_label_classification"), "rude"},
	} {
		ask := func(model string) answer {
			h := servingScorers(t, "", "{name: judge, model: %q, output: %q}", model, test.output)
			return h.post(completions, `{"prompt":"The","n":4,"best_of":5,"seed":1,"max_tokens":4,"return_scores":true}`).is(200, `"scores":{"judge":`)
		}
		alone := servingModel(t, registry.Options{Model: test.model, Profile: quant.None, KVTokens: 256})
		equal(t, ask(alone.url+"/classify").has("ranked_by", `"service"`).at("choices"), ask(test.model).has("ranked_by", `"classifier"`).at("choices"))
	}
}

// withThreeOutputs copies a classifier of two classes, and adds a row of its other weights to its head.
func withThreeOutputs(t *testing.T, problemType string) string {
	folder := t.TempDir()
	must(t, os.CopyFS(folder, os.DirFS(testmodel.Fixture("gpt2-classifier"))))
	rewrite := func(name string, change func([]byte) []byte) {
		data, err := os.ReadFile(filepath.Join(folder, name))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(folder, name), change(data), 0o600))
	}
	rewrite("config.json", func(file []byte) []byte {
		var config map[string]any
		must(t, json.Unmarshal(file, &config))
		config["id2label"], config["problem_type"] = map[int]string{0: "fine", 1: "dull", 2: "rude"}, problemType
		return []byte(toJSON(t, config))
	})
	rewrite("model.safetensors", func(file []byte) []byte {
		const rowBytes = 64 * 2
		tensors, err := checkpoint.ParseSafetensors(file)
		must(t, err)
		head := tensors["score.weight"]
		head.Shape, head.Data = []int{3, 64}, slices.Concat(file[len(file)-rowBytes:], head.Data)
		tensors["score.weight"] = head
		var changed bytes.Buffer
		must(t, checkpoint.WriteSafetensors(&changed, tensors))
		return changed.Bytes()
	})
	return folder
}

func TestClassifyPicksAScorer(t *testing.T) {
	h := servingScorers(t, "", "{name: one, model: %q}, {name: three, model: %q, output: 0}", testmodel.Fixture("mistral-classifier"), withThreeOutputs(t, "regression"))
	h.post("/classify", `{"input":"The"}`).is(200).has("data.0.num_classes", "1")
	h.post("/classify", `{"input":"The","scorer":"three"}`).is(200).has("labels", `["fine","dull","rude"]`).has("problem_type", `"regression"`)
	h.post("/classify", `{"input":"The","scorer":"two"}`).is(400).has("error.param", `"scorer"`)
}

func TestReturnScores(t *testing.T) {
	h := servingFake(t, Config{})
	for path, input := range map[string]string{completions: `"prompt":"hi"`, chat: userSaysHi} {
		h.post(path, `{`+input+`,"n":2}`).has("choices.1.score", "null").has("ranked_by", "null")
		equal(t, h.only().Order, predict.AsSampled)
		h.post(path, `{`+input+`,"n":2,"return_scores":true}`).has("choices.0.score", "0").has("choices.1.score", "1").has("ranked_by", `"logprob"`)
		equal(t, h.only().Order, predict.AsSampledAndScored)
		h.post(path, `{`+input+`,"n":2,"best_of":3,"return_scores":true}`).has("choices.0.score", "2").has("choices.1.score", "1")
		equal(t, h.only().Choices, 2)

		// The text still streams, and each choice ends with its score.
		events := h.post(path, `{`+input+`,"n":2,"return_scores":true,"stream":true}`).events()
		h.only()
		equal(t, len(events), map[string]int{completions: 7, chat: 9}[path])
		events[len(events)-4].has("choices.0.finish_reason", "null").has("choices.0.score", "null")
		events[len(events)-2].has("choices.0.index", "1").has("choices.0.finish_reason", `"stop"`).has("choices.0.score", "1").has("ranked_by", `"logprob"`)
	}
}

func TestPruneOnEveryProtocol(t *testing.T) {
	h := servingFake(t, Config{})
	for cuts, want := range map[string][]settings.Cut{`[{"after_tokens":16,"keep":4}]`: {{AfterTokens: 16, Keep: 4}}, `[]`: {}, `null`: nil} {
		setting := `"prune":` + cuts
		for path, body := range map[string]string{
			completions:                     `"prompt":"hi",` + setting,
			chat:                            userSaysHi + `,` + setting,
			predictV1:                       `"instances":["hi"],"parameters":{` + setting + `}`,
			"/v2/models/org/model/generate": `"text_input":"hi",` + setting,
			"/v2/models/org/model/infer":    fmt.Sprintf(`"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"data":["hi"]}],"parameters":{"prune":%q}`, cuts),
			"/models/org/model/chat":        `"bot_name":"Bo","generation_params":{` + setting + `}`,
			"/playground/chat":              fmt.Sprintf(`"text":"hi","generation_params":{%s,"clear_prune":%t}`, setting, cuts == "[]"),
		} {
			if cuts == "null" && strings.HasSuffix(path, "infer") {
				continue
			}
			h.post(path, "{"+body+"}").is(200)
			equal(t, h.only().Params.Prune, want)
		}
	}
}

func TestAChatOverGRPC(t *testing.T) {
	h := servingFake(t, Config{})
	const fields = `"messages":[{"role":"user","content":"hi","name":"Al"}],"add_special_tokens":true,"chat_template_kwargs":{"enable_thinking":false}`
	want := &prompt.Chat{
		Messages:            []prompt.Message{{Role: "user", Content: "hi", Name: "Al"}},
		AddGenerationPrompt: true, AddSpecialTokens: true, Variables: []byte(`{"enable_thinking":false}`),
	}
	request := &borav1.PredictRequest{}
	must(t, protojson.Unmarshal([]byte(`{"chat":{`+fields+`}}`), request))
	_, err := h.bora.Predict(t.Context(), request)
	must(t, err)
	equal(t, h.only().Chat, want)
	h.post(chat, `{`+fields+`}`).is(200)
	equal(t, h.only().Chat, want)
}

func TestRepliesSayWhatWasDropped(t *testing.T) {
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), MaxContext: 64, KVTokens: 256})
	const line = `"the light of the sun and of the moon and of the stars"`
	const messages = `"messages":[{"role":"user","content":` + line + `},{"role":"assistant","content":` + line + `},{"role":"user","content":"hi"}]`
	h.post(chat, `{`+messages+`,"max_tokens":1}`).is(200).has("dropped_messages", "null")
	h.post(chat, `{`+messages+`,"max_tokens":50}`).is(200).has("dropped_messages", "2")
	h.post(chat, `{`+messages+`,"max_tokens":50,"stream":true}`).events()[0].has("dropped_messages", "2")
	h.post("/models/org/model/chat", `{"user_name":"Al","chat_history":[{"sender":"Al","message":`+line+`},{"sender":"Al","message":"hi"}],"generation_params":{"max_tokens":46}}`).
		is(200).has("dropped_messages", "1")

	const cut = `"prompt":"The","max_tokens":4,"ignore_eos":true,"prune":[{"after_tokens":2,"keep":1}]`
	h.post(completions, `{`+cut+`,"n":3}`).is(400, "prune[0].keep")
	h.post(completions, `{`+cut+`,"best_of":3}`).is(200, `"length"`).has("usage.completion_tokens", "8")
	h.get("/metrics").is(200, "bora_pruned_candidates_total 2")
}

func TestEchoAndPromptLogprobs(t *testing.T) {
	defaults := settings.Params{MaxInputTokens: new(30)}
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), MaxContext: 64, KVTokens: 256, Settings: settings.File{GenerationParams: defaults}})
	list := func(a answer, path string) []any { return a.at(path).([]any) }

	// The logprobs of sampled tokens must come back when those tokens are the prompt.
	sampled := h.post(completions, `{"prompt":[1],"max_tokens":63,"seed":1,"ignore_eos":true,"logprobs":2,"return_token_ids":true}`).is(200)
	ids := toJSON(t, append([]any{1}, list(sampled, "choices.0.token_ids")...))
	for range 2 { // The second time, the prefix is cached.
		echoed := h.post(completions, `{"prompt":`+ids+`,"max_tokens":0,"echo":true,"logprobs":2,"prompt_logprobs":1}`).is(200).
			has("choices.0.finish_reason", `"length"`).has("usage.completion_tokens", "0").has("choices.0.prompt_logprobs.0", "null")
		for _, field := range []string{"choices.0.logprobs.token_logprobs", "choices.0.logprobs.top_logprobs"} {
			equal(t, list(echoed, field), append([]any{nil}, list(sampled, field)...))
		}
		for i, id := range list(sampled, "choices.0.token_ids") {
			place := list(echoed, "choices.0.prompt_logprobs")[i+1].(map[string]any)
			own := place[fmt.Sprint(id)].(map[string]any)
			equal(t, own["logprob"], list(sampled, "choices.0.logprobs.token_logprobs")[i])
			equal(t, own["rank"] == 1.0, len(place) == 1)
		}
	}

	const request = `{"prompt":"The light of","max_tokens":3,"seed":1,"ignore_eos":true,"echo":true,"logprobs":0`
	whole := h.post(completions, request+`}`).is(200).has("choices.0.prompt_logprobs", "null")
	text, tokens := whole.at("choices.0.text").(string), list(whole, "choices.0.logprobs.tokens")
	equal(t, strings.HasPrefix(text, "The light of"), true)
	for i, offset := range list(whole, "choices.0.logprobs.text_offset")[2:] {
		equal(t, strings.HasPrefix(text[int(offset.(float64)):], tokens[2+i].(string)), true)
	}
	events := h.post(completions, request+`,"stream":true}`).events()
	var streamed []any
	for _, event := range events[:len(events)-1] {
		streamed = append(streamed, list(event, "choices.0.logprobs.tokens")...)
	}
	equal(t, streamedTexts(events, "text"), []string{text})
	equal(t, streamed, tokens)

	const begun = `"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":"It is"}],"continue_final_message":true`
	continued := h.post(chat, `{`+begun+`,"echo":true,"prompt_logprobs":0,"max_tokens":0}`).is(200).has("choices.0.message.content", `"It is"`)
	equal(t, float64(len(list(continued, "prompt_logprobs"))), continued.at("usage.prompt_tokens").(float64))
	h.post(chat, `{`+userSaysHi+`,"echo":true,"max_tokens":0}`).is(200).has("choices.0.message.content", `""`)

	h.post(completions, `{"prompt":"hi","max_tokens":0}`).is(400, "max_tokens: ")
	h.post(completions, `{"prompt":"hi","prompt_logprobs":21}`).is(400, "prompt_logprobs: ")
	h.post(completions, `{"prompt":[`+strings.Repeat(ids+",", 15)+ids+`],"n":128,"max_tokens":0,"echo":true,"logprobs":20}`).is(400, `"logprobs: `, "is limited to")
}
