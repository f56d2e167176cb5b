package server

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
)

const (
	completions = "/v1/completions"
	chat        = "/v1/chat/completions"
	userSaysHi  = `"messages":[{"role":"user","content":"hi"}]`
)

func TestCompletionSettings(t *testing.T) {
	h := servingFake(t, Config{})
	h.post(completions, `{"model":"org/model","prompt":"hi","temperature":0,"top_p":0.9,"min_p":0.05,"top_k":-1,"presence_penalty":0.5,
		"frequency_penalty":0.25,"repetition_penalty":1.1,"stop":"\n","truncate_prompt_tokens":90,"best_of":3,"max_tokens":8.0,
		"min_tokens":2,"seed":9007199254740993,"ignore_eos":false,"logprobs":1,"logit_bias":{"7":-100},"stop_token_ids":[4],
		"skip_special_tokens":false,"add_special_tokens":false,"include_stop_str_in_output":true}`).is(200)
	want := predict.Request{
		Input: predict.Input{Text: new("hi")}, Params: allParams, BatchSize: 1, Choices: 1,
		FallbackOutputTokens: 16, ShowSpecialTokens: true, OmitSpecialTokens: true, KeepStopText: true,
	}
	want.Formatter.TruncateStep = new(0) // for truncate_prompt_tokens
	want.Params.LogitBias, want.Params.StopTokenIDs = map[int32]float64{7: -100}, []int32{4}
	equal(t, h.only(), want)

	h.post(completions, `{"prompt":"hi","stop":[],"seed":-1,"max_tokens":30,"max_completion_tokens":40,"truncate_prompt_tokens":-1}`).is(200)
	equal(t, h.only().Params, settings.Params{StoppingWords: []string{}, Seed: new(int64(-1)), MaxOutputTokens: new(40), MaxInputTokens: new(60), BestOf: new(1)})
}

func TestARequestCarriesItsTruncateStep(t *testing.T) {
	h := servingFake(t, Config{})
	for route, input := range map[string]string{completions: `"prompt":"hi"`, chat: userSaysHi} {
		h.post(route, `{`+input+`,"truncate_prompt_tokens":50,"formatter":{"truncate_step":16}}`).is(200)
		equal(t, h.only().Formatter, prompt.FormatterSettings{TruncateStep: new(16)})
		h.post(route, `{`+input+`,"formatter":{"bot_template":"{message}"}}`).is(400, "bot_template")
	}
}

func TestNullIsUnset(t *testing.T) {
	h := servingFake(t, Config{})
	h.post(completions, `{"prompt":"hi"}`).is(200)
	want := h.only()
	body := `{"prompt":"hi"`
	for name := range strings.FieldsSeq(`model stop seed temperature top_k max_tokens n best_of logprobs logit_bias stream stream_options
		stop_token_ids ignore_eos skip_special_tokens tools response_format echo suffix`) {
		body += fmt.Sprintf(`,%q:null`, name)
	}
	h.post(completions, "\ufeff"+body+"}\r\n").is(200)
	equal(t, h.only(), want)
}

func TestCompletionResponse(t *testing.T) {
	h := servingFake(t, Config{})
	h.header.Set("X-Request-Id", "r1")
	h.post(completions, `{"prompt":"hi","logprobs":1,"return_token_ids":true}`).is(200).
		has("id", `"cmpl-r1"`).has("object", `"text_completion"`).has("model", `"org/model"`).
		has("usage", `{"prompt_tokens":5,"completion_tokens":2,"total_tokens":7,"prompt_tokens_details":{"cached_tokens":2},"completion_tokens_details":{"reasoning_tokens":0}}`).
		has("choices", `[{"index":0,"text":" reply 0","finish_reason":"stop","token_ids":[1000,0],"logprobs":{
			"tokens":[" reply"," 0"],"token_logprobs":[-0.5,-0.5],"text_offset":[0,6],
			"top_logprobs":[{" reply":-0.5,"bytes:\\xf0":-9999},{" 0":-0.5,"bytes:\\xf0":-9999}]}}]`)
	h.post(completions, `{"prompt":"hi","logprobs":0,"return_tokens_as_token_ids":true,"stream":true}`).events()[1].
		has("choices.0.logprobs", `{"tokens":["token_id:0"],"token_logprobs":[-0.5],"text_offset":[6],"top_logprobs":[{"token_id:0":-0.5}]}`)
}

// streamedTexts joins each choice's chunks, and checks that each ends once.
func streamedTexts(events []answer, textPath string) []string {
	t := events[0].t
	t.Helper()
	equal(t, events[len(events)-1].body, "[DONE]")
	texts, finished := map[int]string{}, 0
	for _, event := range events[:len(events)-1] {
		if index, ok := event.at("choices.0.index").(float64); ok {
			texts[int(index)] += event.at("choices.0." + textPath).(string)
		}
		if event.at("choices.0.finish_reason") != nil {
			finished++
		}
	}
	equal(t, finished, len(texts))
	list := make([]string, len(texts))
	for index := range list {
		list[index] = texts[index]
	}
	return list
}

func TestChoicesAndCandidates(t *testing.T) {
	for _, test := range []struct {
		fields                 string
		serverBestOf           int
		replies                []int
		prompts, candidatesPer int
	}{
		{`"prompt":"a"`, 1, []int{0}, 1, 1},
		{`"prompt":[1,2],"n":3`, 1, []int{0, 1, 2}, 1, 3},
		{`"prompt":"a","n":2,"best_of":4`, 1, []int{3, 2}, 1, 4},
		{`"prompt":["a","b"],"n":2`, 1, []int{0, 1, 0, 1}, 2, 2},
		{`"prompt":[[1],[2,3],[4]],"best_of":2`, 1, []int{1, 1, 1}, 3, 2},
		{`"prompt":"a"`, 8, []int{7}, 1, 8},
		{`"prompt":"a","n":1`, 8, []int{7}, 1, 8},
		{`"prompt":"a","n":2`, 8, []int{0, 1}, 1, 2},
		{`"prompt":"a","best_of":1`, 8, []int{0}, 1, 1},
	} {
		t.Run(test.fields, func(t *testing.T) {
			h := servingFake(t, Config{})
			h.model.set(func() { h.model.defaults.BestOf = &test.serverBestOf })
			whole := h.post(completions, "{"+test.fields+"}").is(200).
				has("usage.prompt_tokens", fmt.Sprint(fakePromptTokens*test.prompts)).
				has("usage.completion_tokens", fmt.Sprint(2*test.prompts*test.candidatesPer))
			var want []string
			for index, reply := range test.replies {
				want = append(want, fmt.Sprint(" reply ", reply))
				whole.has(fmt.Sprintf("choices.%d", index), fmt.Sprintf(`{"index":%d,"text":%q,"finish_reason":"stop","logprobs":null}`, index, want[index]))
			}
			equal(t, len(whole.at("choices").([]any)), len(want))

			events := h.post(completions, "{"+test.fields+`,"stream":true,"stream_options":{"include_usage":true}}`).is(200).events()
			equal(t, streamedTexts(events, "text"), want)
			equal(t, events[len(events)-2].has("choices", "[]").at("usage"), whole.at("usage"))
			events[0].has("usage", "null")
		})
	}
}

func TestContinuousUsage(t *testing.T) {
	h := servingFake(t, Config{})
	events := h.post(chat, `{`+userSaysHi+`,"n":2,"stream":true,"stream_options":{"include_usage":true,"continuous_usage_stats":true}}`).events()
	for i, completed := range []string{"1", "1", "2", "2", "3", "4", "4"} {
		events[i].has("usage.prompt_tokens", "5").has("usage.completion_tokens", completed)
	}
}

func TestChat(t *testing.T) {
	h := servingFake(t, Config{})
	h.post(chat, `{"messages":[{"role":"developer","content":"be brief"},{"role":"assistant","content":null,"reasoning_content":"hm","tool_calls":[]},
		{"role":"user","name":"Al","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}],"logprobs":true,"top_logprobs":1}`).is(200).
		has("object", `"chat.completion"`).has("choices.0.message", `{"role":"assistant","content":" reply 0"}`).
		has("choices.0.logprobs.content.1", `{"token":" 0","logprob":-0.5,"bytes":[32,48],"top_logprobs":[{"token":"bytes:\\xf0","logprob":-9999,"bytes":[240]}]}`)
	request := h.only()
	equal(t, request.Chat, &prompt.Chat{AddGenerationPrompt: true, Messages: []prompt.Message{
		{Role: "developer", Content: "be brief"}, {Role: "assistant", Reasoning: "hm"}, {Role: "user", Name: "Al", Content: "a\nb", Parts: []string{"a", "b"}},
	}})
	equal(t, request.FillContext, true)

	events := h.post(chat, `{`+userSaysHi+`,"continue_final_message":true,"n":2,"stream":true,"logprobs":true}`).is(200).events()
	equal(t, h.only().Chat, &prompt.Chat{ContinueFinalMessage: true, Messages: []prompt.Message{{Role: "user", Content: "hi"}}})
	equal(t, streamedTexts(events, "delta.content"), []string{" reply 0", " reply 1"})
	events[2].has("object", `"chat.completion.chunk"`).has("choices.0", `{"index":1,"finish_reason":null,"delta":{"role":"assistant","content":""},"logprobs":{"content":[]}}`)
	events[3].has("choices.0.delta", `{"content":" reply"}`)
	events[4].has("choices.0.delta", `{"content":" 0"}`).has("choices.0.logprobs.content.0.top_logprobs", "[]")
}

func TestSillyTavernIsServed(t *testing.T) {
	h := servingFake(t, Config{})
	for range 2 {
		h.post(completions, `{"prompt":"hi","guided_json":{},"guided_grammar":"","tfs":1,"typical_p":1.0,"mirostat_mode":0,"mirostat_tau":5,
			"api_server":"http://localhost:8080","tab":2,"logit_bias":[],"use_beam_search":false,"length_penalty":1,"tools":[ ],"tool_choice":"auto",
			"response_format":{ "type": "text" },"echo":false,"logprobs":false,"stream_options":{"future":1}}`).is(200)
	}
	for _, field := range []string{"tab", "stream_options.future"} {
		equal(t, strings.Count(h.log.String(), "field="+field), 1)
	}
	equal(t, strings.Count(h.log.String(), "unknown field"), 2)
}

func TestUnknownFieldsCannotFloodTheLog(t *testing.T) {
	h := servingFake(t, Config{})
	for request := range 4 {
		body := `{"prompt":"hi"`
		for field := range 100 {
			body += fmt.Sprintf(`,"%d-%d-%s":1`, request, field, strings.Repeat("x", 1000))
		}
		h.post(completions, body+"}").is(200)
	}
	equal(t, strings.Count(h.log.String(), "unknown field"), 256)
	equal(t, strings.Contains(h.log.String(), strings.Repeat("x", 100)), false)
}

func TestBadOpenAIRequestsNameTheField(t *testing.T) {
	h := servingFake(t, Config{})
	refused := func(path, body, field string) {
		t.Helper()
		h.post(path, body).is(400, field+": ").has("error.param", `"`+field+`"`).has("error.type", `"invalid_request_error"`)
	}
	for body, field := range map[string]string{
		``: "body", `{"prompt":`: "body", `[]`: "body", `null`: "body", `{} {}`: "body", "{\"prompt\":\"\xff\"}": "body",
		`{}`: "prompt", `{"prompt":7}`: "prompt", `{"prompt":[]}`: "prompt", `{"prompt":[1,null]}`: "prompt[1]",
		`{"prompt":[1,"a"]}`: "prompt[1]", `{"prompt":["a",1]}`: "prompt[1]", `{"prompt":[[1.5]]}`: "prompt[0][0]",
		`{"prompt":[4294967296]}`: "prompt[0]", `{"prompt":[` + strings.Repeat(`"a",`, 1024) + `"a"]}`: "prompt",
	} {
		refused(completions, body, field)
	}
	for fields, field := range map[string]string{
		`"temperature":"hot"`: "temperature", `"top_p":1e999`: "top_p", `"max_tokens":1.5`: "max_tokens", `"top_k":1e10`: "top_k",
		`"seed":9223372036854775808`: "seed", `"stream":"yes"`: "stream", `"stop":[1]`: "stop[0]", `"stop":1`: "stop",
		`"n":0`: "n", `"n":129`: "n", `"best_of":129`: "best_of", `"n":2,"best_of":1`: "best_of",
		`"logit_bias":{"hi":1}`: "logit_bias.hi", `"logit_bias":{"1":null}`: "logit_bias.1",
		`"guided_grammar":" "`: "guided_grammar", `"tfs":0.9`: "tfs", `"echo":"yes"`: "echo",
		`"prompt_logprobs":true`: "prompt_logprobs", `"prompt_logprobs":1,"stream":true`: "prompt_logprobs", `"prune":{}`: "prune",
		`"prune":[{"keep":1}]`: "prune[0].after_tokens", `"prune":[{"after_tokens":1,"keep":1,"drop":1}]`: "prune[0].drop",
	} {
		refused(completions, `{"prompt":"hi",`+fields+`}`, field)
		refused(chat, `{`+userSaysHi+`,`+fields+`}`, field)
	}
	for fields, field := range map[string]string{
		`"prompt":"hi"`: "messages", `"messages":[]`: "messages", `"messages":"hi"`: "messages", `"messages":[null]`: "messages[0]",
		`"messages":[{"role":"user"}]`:                                             "messages[0].content",
		`"messages":[{"role":"function","content":""}]`:                            "messages[0].role",
		`"messages":[{"role":"assistant","tool_calls":[{}]}]`:                      "messages[0].tool_calls[0].function",
		`"messages":[{"role":"user","content":[{"type":"image_url"}]}]`:            "messages[0].content[0].type",
		userSaysHi + `,"top_logprobs":2`:                                           "top_logprobs",
		userSaysHi + `,"continue_final_message":true,"add_generation_prompt":true`: "add_generation_prompt",
	} {
		refused(chat, "{"+fields+"}", field)
	}
	h.post(completions, `{"prompt":"hi","model":"other"}`).is(404).has("error.code", `"model_not_found"`)
}

func TestServiceFaultsUseEachProtocolsSpelling(t *testing.T) {
	h := servingFake(t, Config{})
	h.model.failWith(&invalid.Error{Field: "min_output_tokens", Reason: "is above max_output_tokens"})
	h.post(completions, `{"prompt":"hi"}`).is(400, "min_tokens: is above max_tokens")
	h.post(chat, `{`+userSaysHi+`,"max_completion_tokens":1,"stream":true}`).is(400, "min_tokens: is above max_completion_tokens")
	h.post(predictV1, `{"instances":["hi"],"parameters":{"max_tokens":1}}`).is(400, "min_output_tokens: is above max_tokens")
	h.post(predictV1, `{"instances":["hi"]}`).is(400, "min_output_tokens: is above max_output_tokens")

	h.model.failWith(&invalid.Error{Field: "text", Reason: "the text is too long"})
	h.post(completions, `{"prompt":"hi"}`).is(400, "prompt: the text is too long")
	h.post(predictV1, `{"instances":["hi"]}`).is(400, "instances[0]: ")
	h.post("/v2/models/org/model/generate", `{"text_input":"hi"}`).is(400, "text_input: ")
}

func TestAFailureInMidStreamIsTheLastEvent(t *testing.T) {
	h := servingFake(t, Config{})
	h.model.set(func() {
		h.model.hook = func(_ context.Context, _ *predict.Request, onDelta func(predict.Delta) error) error {
			must(t, onDelta(predict.Delta{Text: "so far"}))
			return predict.ErrUnavailable
		}
	})
	events := h.post(completions, `{"prompt":"hi","stream":true}`).is(200).events()
	equal(t, len(events), 2)
	events[1].has("error.type", `"server_error"`)
}

func TestManyPromptsFitASmallQueue(t *testing.T) {
	h := servingFake(t, Config{})
	var queued, refusals atomic.Int32
	h.model.set(func() {
		h.model.hook = func(context.Context, *predict.Request, func(predict.Delta) error) error {
			defer queued.Add(-1)
			if queued.Add(1) > 2 {
				refusals.Add(1)
				return predict.ErrOverloaded
			}
			eventually(t, "a full queue", func() bool { return refusals.Load() > 0 })
			return nil
		}
	})
	h.post(completions, `{"prompt":[`+strings.Repeat(`"a",`, 39)+`"a"]}`).is(200).has("choices.39.index", "39").has("usage.completion_tokens", "80")
}

func TestTokenizeAndDetokenize(t *testing.T) {
	h := servingFake(t, Config{})
	for _, prefix := range []string{"", "/v1", "/openai", "/openai/v1"} {
		h.post(prefix+"/tokenize", `{"prompt":"abc"}`).is(200).has("", `{"count":2,"max_model_len":100,"tokens":[1,3],"token_strs":null}`)
		h.post(prefix+"/detokenize", `{"tokens":[1000,4]}`).is(200).has("prompt", `" reply 4"`)
	}
	h.post("/tokenize", `{"prompt":"abc","add_special_tokens":false,"return_token_strs":true}`).has("token_strs", `[" 3"]`)
	h.post("/tokenize", `{`+userSaysHi+`}`).has("tokens", "[1]")
	h.post("/tokenize", `{}`).is(400, "prompt: is required")
	h.post("/detokenize", `{"tokens":[-1]}`).is(400, "tokens: ")
}

func TestModelNames(t *testing.T) {
	h := servingFake(t, Config{Names: []string{"/mnt/models", "b"}})
	h.get("/v1/models").is(200).has("models", `["/mnt/models","b"]`).has("data.1.id", `"b"`).has("data.0.max_model_len", "100")
	h.get("/v1/models//mnt/models").is(200).has("ready", "true").has("id", `"/mnt/models"`)
	h.post("/v1/models/%2Fmnt%2Fmodels:predict", `{"instances":["hi"]}`).is(200)
	h.post(completions, `{"prompt":"hi","model":"b"}`).has("model", `"b"`)
	h.get("/v1/models/c").is(404)

	h = servingFake(t, Config{Names: []string{"*"}})
	h.get("/v1/models").has("data.0.id", `"default"`)
	h.post(completions, `{"prompt":"hi","model":"gpt-4"}`).is(200).has("model", `"gpt-4"`)
}
