package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"bora/internal/registry"
	"bora/internal/testkit/testmodel"
	"bora/server/internal/kserve/oippb"
)

// Each pair is a field that another server acts on, as a request and as its neutral value.
var foreignFields = map[string][2]string{
	"web_search_options": {`{"search_context_size":"low"}`, `null`}, "verbosity": {`"low"`, `"medium"`}, "store": {`true`, `false`},
	"service_tier": {`"flex"`, `"auto"`}, "moderation": {`{"model":"a"}`, `{}`},
	"guided_whitespace_pattern": {`" ?"`, `null`}, "disable_any_whitespace": {`true`, `false`}, "functions": {`[{"name":"a"}]`, `[]`},
	"repetition_detection": {`{"min_count":3}`, `null`}, "vllm_xargs": {`{"a":0}`, `{}`},
	"ebnf": {`"a"`, `""`}, "stop_regex": {`["a"]`, `[]`}, "reasoning": {`{"effort":"none"}`, `null`}, "extra_key": {`"a"`, `null`},
	"lora": {`[{"id":0,"scale":1}]`, `[]`}, "n_keep": {`-1`, `0`}, "t_max_predict_ms": {`50`, `-1`},
	"safe_prompt": {`true`, `false`}, "prompt_mode": {`"reasoning"`, `null`},
	"extra_body": {`{"best_of":8}`, `{}`}, "sampling_params": {`{"temperature":0}`, `null`}, "topP": {`0.5`, `null`}, "best-of": {`8`, `null`},
}

func TestAFieldThatAnotherServerActsOnIsNeverIgnored(t *testing.T) {
	h := servingFake(t, Config{})
	for name, values := range foreignFields {
		for _, route := range textRoutes {
			if route.path == "/playground/chat" {
				continue
			}
			for _, body := range []string{route.with("FIELD"), `{FIELD,` + route.with(`"seed":1`)[1:]} {
				h.post(route.path, strings.Replace(body, "FIELD", `"`+name+`":`+values[0], 1)).is(400, name+": ")
				h.post(route.path, strings.Replace(body, "FIELD", `"`+name+`":`+values[1], 1)).is(200)
			}
		}
	}
	equal(t, strings.Contains(h.log.String(), "unknown field"), false)
}

func TestFieldsAtAnyDepth(t *testing.T) {
	h := servingFake(t, Config{})
	message := func(fields string) string { return `"messages":[{"role":"assistant",` + fields + `}]` }
	crowd := ""
	for i := range 200 {
		crowd += `"a` + strings.Repeat("a", i) + `":1,`
	}
	for _, test := range []struct{ path, fields, refused string }{
		{chat, message(`"content":"a","prefix":true`), "messages[0].prefix"},
		{chat, message(`"content":"a","tools":[{}]`), "messages[0].tools"},
		{chat, message(`"refusal":"No."`), "messages[0].refusal"},
		{chat, message(`"content":[{"type":"text","text":"a","cache_control":{"type":"ephemeral"}}],"prefix":false,"refusal":null,"annotations":[]`), ""},
		{chat, userSaysHi + `,"stream_options":{"include_obfuscation":true}`, "stream_options.include_obfuscation"},
		{chat, userSaysHi + `,"system":"Be brief."`, "system"},
		{chat, userSaysHi + `,"prompt":"hi"`, "prompt"},
		{chat, userSaysHi + `,"reasoning_effort":"some"`, "reasoning_effort"},
		{completions, `"prompt":"hi","reasoning_effort":"none"`, "reasoning_effort"},
		{completions, crowd + `"prompt":"hi","ebnf":"a"`, "ebnf"},
		{"/classify", `"input":"hi","max_input_tokens":4`, "max_input_tokens"},
		{"/tokenize", userSaysHi + `,"temperature":0,"stream":true`, ""},
		{completions, `"prompt":"hi","separate_reasoning":false,"include_reasoning":true`, ""},
		{completions, `"prompt":"hi","include_reasoning":false`, "include_reasoning"},
		{chat, userSaysHi + `,"separate_reasoning":true,"reasoning_format":"deepseek"`, ""},
		{chaiversePath, `"bot_name":"Bo","temperature":0`, "temperature"},
		{chaiversePath, `"bot_name":"Bo","stream":true`, "stream"},
		{chaiversePath, `"bot_name":"Bo","model":"poet"`, "model"},
		{chaiversePath, `"bot_name":"Bo","model_name":"org/model","stream":false,"stop":[],"conversation_id":"7"`, ""},
		{chaiversePath, `"bot_name":"Bo","generation_params":{"logprobs":0}`, "generation_params.logprobs"},
		{predictV1, `"instances":[{"bot_name":"Bo","generation_params":{"seed":1}}]`, "instances[0].generation_params"},
		{predictV1, `"instances":["hi"],"cache_salt":"a"`, "cache_salt"},
		{predictV1, `"instances":["hi"],"parameters":{"lora_path":"poet"}`, "parameters.lora_path"},
		{modelV2 + "/generate", `"text_input":"hi","stream":true`, "stream"},
		{modelV2 + "/generate_stream", `"text_input":"hi","stream":true`, ""},
		{inferRoute.path, hiTensor + `,"model_name":"poet"`, "model_name"},
		{inferRoute.path, hiTensor + `,"outputs":[{"name":"text_output","parameters":{"classification":2}}]`, "outputs[0].parameters.classification"},
	} {
		if reply := h.post(test.path, "{"+test.fields+"}"); test.refused == "" {
			reply.is(200)
		} else {
			reply.is(400, `"`+test.refused+": ")
		}
	}
	request := rawInfer([]byte("\x02\x00\x00\x00hi"), 1)
	request.Inputs[0].Parameters = map[string]*oippb.InferParameter{"seed": {ParameterChoice: &oippb.InferParameter_Int64Param{Int64Param: 7}}}
	_, err := h.oip.ModelInfer(t.Context(), request)
	failsWith(t, err, codes.InvalidArgument, "parameters.seed: is not read here")
}

func TestOtherServersFieldsThatAreApplied(t *testing.T) {
	h := servingFake(t, Config{})
	h.post(completions, `{"prompt":"hi","random_seed":7,"n_cmpl":2,"no_stop_trim":true,"n_predict":-1,"request_id":"mine"}`).is(200).has("id", `"cmpl-mine"`)
	got := h.only()
	equal(t, []any{*got.Params.Seed, got.Choices, got.KeepStopText, got.FillContext}, []any{int64(7), 2, true, true})
}

func TestReasoningEffortReachesTheTemplate(t *testing.T) {
	template := filepath.Join(t.TempDir(), "template.jinja")
	must(t, os.WriteFile(template, []byte(`{{ messages[0].content }} {{ enable_thinking }} {{ reasoning_effort }} {{ mood }}`), 0o600))
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), ChatTemplate: template, KVTokens: 256})
	for fields, want := range map[string]string{
		`"reasoning_effort":null`:   "hi   ",
		`"reasoning_effort":"none"`: "hi False none ",
		`"reasoning_effort":"low"`:  "hi True low ",
		`"reasoning_effort":"high","chat_template_kwargs":{"enable_thinking":false,"reasoning_effort":"low","mood":"<3"}`: "hi False high <3",
	} {
		ids := h.post("/tokenize", `{`+userSaysHi+`,`+fields+`}`).is(200).at("tokens")
		equal(t, ids, h.post("/tokenize", `{"add_special_tokens":false,"prompt":"`+want+`"}`).at("tokens"))
		h.post(chat, `{`+userSaysHi+`,"max_tokens":1,`+fields+`}`).has("usage.prompt_tokens", toJSON(t, len(ids.([]any))))
	}
}
