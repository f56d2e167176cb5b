package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"bora/internal/backend"
	"bora/internal/prompt"
	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/kserve/oippb"
)

func openModel(t testing.TB, options registry.Options) *registry.Registry {
	t.Helper()
	options.Backend, options.SkipDeviceCheck = backend.Options{Device: "cpu", Threads: 1}, true
	instance, err := registry.Open(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { must(t, instance.Close()) })
	return instance
}

// servingModel returns a ready server of a real checkpoint.
func servingModel(t testing.TB, options registry.Options) *harness {
	t.Helper()
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	instance := openModel(t, options)
	h := loading(t, Config{Logger: options.Logger}, standardLimits)
	h.gate.Open(instance)
	return h
}

func toJSON(t testing.TB, value any) string {
	data, err := json.Marshal(value)
	must(t, err)
	return string(data)
}

// proseConversation has turns of the given number of words, beginning at word start.
func proseConversation(t testing.TB, start, turns, words int) prompt.Conversation {
	prose, err := os.ReadFile(testmodel.Prose())
	must(t, err)
	all := strings.Fields(strings.Repeat(string(prose), 3))[start:]
	chat := prompt.Conversation{BotName: "Bo", UserName: "Al"}
	for turn := range turns {
		chat.ChatHistory = append(chat.ChatHistory, prompt.Turn{Sender: []string{"Bo", "Al"}[turn%2], Message: strings.Join(all[turn*words:][:words], " ")})
	}
	return chat
}

func TestTheSameSeedGivesTheSameReplyOnEveryProtocol(t *testing.T) {
	defaults := settings.Params{BestOf: new(4), MaxOutputTokens: new(12), MaxInputTokens: new(200), StoppingWords: []string{"\n"}}
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 2048, Settings: settings.File{GenerationParams: defaults}})
	history := toJSON(t, proseConversation(t, 0, 40, 8))
	chaiverse := func(seed int) answer {
		return h.post("/models/org/model/chat", fmt.Sprintf(`{"generation_params":{"seed":%d},%s`, seed, history[1:])).is(200)
	}
	reference := chaiverse(7)
	input, reply := reference.at("model_input").(string), reference.at("model_output").(string)
	if reply == "" || chaiverse(8).at("model_output") == reply {
		t.Fatalf("the reply %q does not depend on the seed", reply)
	}
	text, want := toJSON(t, input), toJSON(t, reply)
	ids := toJSON(t, h.post("/tokenize", `{"prompt":`+text+`}`).at("tokens"))

	const parameters = `,"parameters":{"seed":7}}`
	h.post(predictV1, `{"instances":[`+history+`,`+text+`]`+parameters).has("predictions", "["+want+","+want+"]")
	h.post(modelV2+"/infer", `{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"data":[`+text+`]}]`+parameters).has("outputs.0.data.0", want)
	h.post(modelV2+"/generate", `{"text_input":`+text+parameters).has("text_output", want)
	h.post(completions, `{"seed":7,"prompt":`+ids+`}`).has("choices.0.text", want)
	equal(t, streamedTexts(h.post(completions, `{"seed":7,"stream":true,"prompt":`+text+`}`).events(), "text"), []string{reply})
	events := h.post("/playground/chat", `{"generation_params":{"seed":7},"conversation":`+history+`}`).events()
	events[len(events)-1].has("reply.text", want)

	predicted, err := h.bora.Predict(t.Context(), textRequest(input, &borav1.GenerationParams{Seed: new(int64(7))}))
	must(t, err)
	equal(t, predicted.Text, reply)
	infer := rawInfer(nil, 1)
	infer.RawInputContents, infer.Inputs[0].Contents = nil, &oippb.InferTensorContents{BytesContents: [][]byte{[]byte(input)}}
	infer.Parameters = map[string]*oippb.InferParameter{"seed": {ParameterChoice: &oippb.InferParameter_Int64Param{Int64Param: 7}}}
	inferred, err := h.oip.ModelInfer(t.Context(), infer)
	must(t, err)
	equal(t, string(inferred.Outputs[0].Contents.BytesContents[0]), reply)

	chatIDs := toJSON(t, h.post("/tokenize", `{`+userSaysHi+`}`).at("tokens"))
	equal(t, h.post(chat, `{"seed":7,`+userSaysHi+`}`).is(200).at("choices.0.message.content"),
		h.post(completions, `{"seed":7,"prompt":`+chatIDs+`}`).is(200).at("choices.0.text"))
}

func TestOpenAIRoutesOnARealModel(t *testing.T) {
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 2048, MaxContext: 64})
	h.post(completions, `{"prompt":"Once","ignore_eos":true}`).has("usage.completion_tokens", "16").has("choices.0.finish_reason", `"length"`)
	h.post(chat, `{`+userSaysHi+`,"ignore_eos":true}`).has("usage.total_tokens", "64")

	const four = `{"prompt":"Once","n":4,"seed":7,"stop":"e","min_tokens":3`
	whole := h.post(completions, four+"}").is(200)
	for index, text := range streamedTexts(h.post(completions, four+`,"stream":true}`).events(), "text") {
		whole.has(fmt.Sprintf("choices.%d.text", index), toJSON(t, text))
	}

	for fields, field := range map[string]string{
		`"prompt":[1,1024]`:                             "prompt",
		`"prompt":"` + strings.Repeat("a b ", 64) + `"`: "prompt",
		`"prompt":"a","max_tokens":0`:                   "max_tokens",
		`"prompt":"a","max_tokens":64`:                  "max_tokens",
		`"prompt":"a","max_tokens":2,"min_tokens":3`:    "min_tokens",
		`"prompt":"a","stop":[""]`:                      "stop",
		`"prompt":"a","n":129`:                          "n",
		`"prompt":"a","top_p":1.5`:                      "top_p",
		`"prompt":"a","logit_bias":{"1024":1}`:          "logit_bias",
		`"prompt":"a","truncate_prompt_tokens":0`:       "truncate_prompt_tokens",
	} {
		h.post(completions, "{"+fields+"}").is(400).has("error.param", `"`+field+`"`)
	}
	h.post(chat, `{`+userSaysHi+`,"logprobs":true,"top_logprobs":1000}`).is(400).has("error.param", `"top_logprobs"`)
}

func TestPromptsOfOneBodyShareTheReplyLimit(t *testing.T) {
	h := servingModel(t, registry.Options{Model: testmodel.Dir()})
	prompts := `[` + strings.Repeat(`"hi",`, 999) + `"hi"]`
	h.post(completions, `{"prompt":`+prompts+`,"n":64,"max_tokens":40}`).is(400, "max_tokens: is 40, but may be at most 32")
	h.post(predictV1, `{"instances":`+prompts+`,"parameters":{"best_of":64,"max_tokens":40}}`).is(400, "is 40, but may be at most 32")
}
