package server

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/registry"
	"bora/internal/testkit/testmodel"
	borav1 "bora/proto/bora/v1"
)

const (
	weatherTool = `{"type":"function","function":{"name":"weather","description":"<b>","parameters":` + awkwardSchema + `}}`
	clockTool   = `{"function":{"strict":true,"name":"clock"},"type":"function"}`
	twoTools    = `"tools":[` + weatherTool + `,` + clockTool + `]`
)

func chatRequest(chat *borav1.Chat) *borav1.PredictRequest {
	return &borav1.PredictRequest{Input: &borav1.PredictRequest_Chat{Chat: chat}}
}

// callingFake thinks, and then makes two calls.
func callingFake(t *testing.T) *harness {
	h := servingFake(t, Config{})
	h.model.script = []predict.Delta{
		{Reasoning: "Hm."},
		{ToolCalls: []predict.ToolCallDelta{{ID: "a", Name: "weather", Arguments: `{"at"`}}},
		{ToolCalls: []predict.ToolCallDelta{{Arguments: `:1}`}, {Index: 1, ID: "b", Name: "clock", Arguments: `{}`}}, FinishReason: predict.FinishToolCalls},
	}
	return h
}

func TestToolsReachTheServiceAsWritten(t *testing.T) {
	h := servingFake(t, Config{})
	weather := prompt.Tool{Name: "weather", Parameters: json.RawMessage(awkwardSchema), JSON: json.RawMessage(weatherTool)}
	clock := prompt.Tool{Name: "clock", JSON: json.RawMessage(clockTool)}
	for fields, want := range map[string]predict.ToolChoice{
		`"tool_choice":null,"parallel_tool_calls":true`:                 {},
		`"tool_choice":"auto","parallel_tool_calls":false`:              {Single: true},
		`"tool_choice":"none"`:                                          {Mode: predict.ToolsNone},
		`"tool_choice":"required"`:                                      {Mode: predict.ToolsRequired},
		`"tool_choice":"any"`:                                           {Mode: predict.ToolsRequired},
		`"tool_choice":{"type":"function","function":{"name":"clock"}}`: {Mode: predict.ToolsRequired, Name: "clock"},
	} {
		h.post(chat, `{`+userSaysHi+`,`+twoTools+`,`+fields+`}`).is(200)
		got := h.only()
		equal(t, got.Chat.Tools, []prompt.Tool{weather, clock})
		equal(t, got.ToolChoice, want)
	}

	h.post(chat, `{`+userSaysHi+`,`+twoTools+`,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"required","tools":[`+clockTool+`]}}}`).is(200)
	got := h.only()
	equal(t, []any{got.Chat.Tools, got.ToolChoice.Mode}, []any{[]prompt.Tool{clock}, predict.ToolsRequired})

	h.post(chat, `{`+userSaysHi+`,"tools":[`+strings.Replace(weatherTool, `"type":"function",`, "", 1)+`]}`).is(200)
	equal(t, h.only().Chat.Tools, []prompt.Tool{weather})

	for _, parameters := range []string{awkwardSchema, strconv.Quote(awkwardSchema)} {
		h.post("/playground/chat", `{"chat":{`+userSaysHi+`,"tools":[{"name":"weather","description":"<b>","parameters":`+parameters+`}],
			"required_tool":"weather","parallel_tool_calls":false,"include_reasoning":false}}`).is(200)
		got = h.only()
		equal(t, got.Chat.Tools, []prompt.Tool{weather})
		equal(t, []any{got.ToolChoice, got.HideReasoning}, []any{predict.ToolChoice{Mode: predict.ToolsRequired, Name: "weather", Single: true}, true})
	}
	equal(t, strings.Contains(h.log.String(), "unknown field"), false)
}

func TestAHistoryWithCallsAndThoughts(t *testing.T) {
	h := servingFake(t, Config{})
	want := []prompt.Message{
		{Role: "assistant", Reasoning: "Hm.", ToolCalls: []prompt.ToolCall{{ID: "a", Name: "weather", Arguments: `{"b":1,"a":null}`}}},
		{Role: "tool", Content: "Rain", ToolCallID: "a"},
	}
	for _, assistant := range []string{
		`"content":null,"reasoning":"Hm.","reasoning_content":"old","parsed":null,"refusal":null,"function_call":null,"audio":null,"tool_calls":[
			{"index":0,"id":"a","type":"function","function":{"name":"weather","arguments":"{\"b\":1,\"a\":null}","parsed_arguments":{"b":1}}}]`,
		`"reasoning_content":"Hm.","tool_calls":[{"id":"a","function":{"name":"weather","arguments":{"b":1,"a":null}}}]`,
		`"content":[{"type":"thinking","thinking":[{"type":"text","text":"Hm"}],"closed":true},{"type":"thinking","thinking":"."}],
			"tool_calls":[{"id":"a","function":{"name":"weather","arguments":{"b":1,"a":null}}}]`,
	} {
		h.post(chat, `{"messages":[{"role":"assistant",`+assistant+`},{"role":"tool","tool_call_id":"a","content":"Rain"}],"include_reasoning":false}`).is(200)
		got := h.only()
		equal(t, got.Chat.Messages, want)
		equal(t, got.HideReasoning, true)
	}
	equal(t, strings.Contains(h.log.String(), "unknown field"), false)

	_, err := h.bora.Predict(t.Context(), chatRequest(&borav1.Chat{Messages: []*borav1.Message{
		{Role: "assistant", Reasoning: "Hm.", ToolCalls: []*borav1.ToolCall{{Id: "a", Name: "weather", Arguments: `{"b":1,"a":null}`}}},
		{Role: "tool", Content: "Rain", ToolCallId: "a"},
	}}))
	must(t, err)
	equal(t, h.only().Chat.Messages, want)
}

func TestBadToolsNameTheField(t *testing.T) {
	h := servingFake(t, Config{})
	allowed := `,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[` + clockTool + `]}}`
	for fields, field := range map[string]string{
		userSaysHi + `,"tools":[{"type":"custom","custom":{"name":"a"}}]`:    "tools[0].type",
		userSaysHi + `,"tools":[{"type":"function","name":"a"}]`:             "tools[0].function",
		userSaysHi + `,"tools":[{"function":{"name":"a","parameters":[1]}}]`: "tools[0].function.parameters",
		userSaysHi + `,"tool_choice":"clock"`:                                "tool_choice",
		userSaysHi + `,"tool_choice":{"function":{"name":""}}`:               "tool_choice",
		userSaysHi + `,"tools":[` + weatherTool + `]` + allowed:              "tool_choice.allowed_tools.tools[0]",
		userSaysHi + `,"functions":[{"name":"a"}]`:                           "functions",
		userSaysHi + `,"separate_reasoning":false`:                           "separate_reasoning",
		userSaysHi + `,"reasoning_format":"none"`:                            "reasoning_format",

		`"messages":[{"role":"user","content":"a","tool_calls":[{}]}]`:                                   "messages[0].tool_calls",
		`"messages":[{"role":"assistant","tool_call_id":"a"}]`:                                           "messages[0].tool_call_id",
		`"messages":[{"role":"user","content":[{"type":"thinking","thinking":"a"}]}]`:                    "messages[0].content[0].type",
		`"messages":[{"role":"assistant","content":[{"type":"thinking","thinking":"","closed":false}]}]`: "messages[0].content[0].closed",
	} {
		h.post(chat, "{"+fields+"}").is(400).has("error.param", strconv.Quote(field))
	}
	for _, field := range []string{twoTools, `"tool_choice":"required"`} {
		h.post(completions, `{"prompt":"hi",`+field+`}`).is(400, "belongs to a chat")
	}
	_, err := h.bora.Predict(t.Context(), chatRequest(&borav1.Chat{ToolChoice: "clock"}))
	failsWith(t, err, codes.InvalidArgument, "tool_choice: must be")
	_, err = h.bora.Predict(t.Context(), chatRequest(&borav1.Chat{ToolChoice: "none", RequiredTool: "clock"}))
	failsWith(t, err, codes.InvalidArgument, "required_tool: cannot")

	h.model.failWith(&invalid.Error{Field: "tools[0].function.parameters", Reason: "is too deep"})
	h.post(chat, `{`+userSaysHi+`,`+twoTools+allowed+`}`).has("error.param", `"tools[1].function.parameters"`)
	_, err = h.bora.Predict(t.Context(), chatRequest(&borav1.Chat{}))
	failsWith(t, err, codes.InvalidArgument, "tools[0].parameters: is too deep")
}

func TestAReplyWithCalls(t *testing.T) {
	h := callingFake(t)
	h.post(chat, `{`+userSaysHi+`,`+twoTools+`,"best_of":3}`).is(200).
		has("choices.0.finish_reason", `"tool_calls"`).has("usage.completion_tokens_details.reasoning_tokens", "3").
		has("choices.0.message", `{"role":"assistant","content":null,"reasoning":"Hm.","reasoning_content":"Hm.","tool_calls":[
			{"id":"a","type":"function","function":{"name":"weather","arguments":"{\"at\":1}"}},
			{"id":"b","type":"function","function":{"name":"clock","arguments":"{}"}}]}`)
	h.get("/metrics").is(200, `vllm:request_success_total{finished_reason="tool_calls",model_name="org/model"} 1`)
	h.post(chat, `{`+userSaysHi+`,`+twoTools+`,"tool_choice":{"function":{"name":"clock"}}}`).has("choices.0.finish_reason", `"stop"`)

	deltas, reply, err := h.stream(chatRequest(&borav1.Chat{}))
	must(t, err)
	equal(t, []any{reply.Reasoning, reply.Candidates[0].Reasoning, deltas[0].Reasoning, reply.Candidates[0].ReasoningTokens}, []any{"Hm.", "Hm.", "Hm.", int32(1)})
	equal(t, proto.Equal(reply.ToolCalls[0], &borav1.ToolCall{Id: "a", Name: "weather", Arguments: `{"at":1}`}), true)
	equal(t, proto.Equal(deltas[2].ToolCalls[1], &borav1.ToolCallDelta{Index: 1, Id: "b", Name: "clock", Arguments: `{}`}), true)
}

// deltasOf lists a streamed choice's deltas, each with any finish_reason after it.
func deltasOf(stream answer, index int) (deltas []string) {
	for _, event := range stream.pieces() {
		var chunk struct {
			Choices []struct {
				Index  int
				Delta  json.RawMessage
				Finish string `json:"finish_reason"`
			}
		}
		must(stream.t, json.Unmarshal([]byte(event.body), &chunk))
		if choice := chunk.Choices[0]; choice.Index == index {
			deltas = append(deltas, string(choice.Delta)+choice.Finish)
		}
	}
	return deltas
}

func TestCallsStreamAsOpenAIs(t *testing.T) {
	h := callingFake(t)
	around := func(arguments ...string) []string {
		deltas := []string{
			`{"role":"assistant","content":null}`,
			`{"reasoning":"Hm.","reasoning_content":"Hm."}`,
			`{"tool_calls":[{"index":0,"id":"a","type":"function","function":{"name":"weather","arguments":""}}]}`,
		}
		for _, piece := range arguments {
			deltas = append(deltas, `{"tool_calls":[{"index":0,"function":{"arguments":`+strconv.Quote(piece)+`}}]}`)
		}
		return append(deltas,
			`{"tool_calls":[{"index":1,"id":"b","type":"function","function":{"name":"clock","arguments":""}}]}`,
			`{"tool_calls":[{"index":1,"function":{"arguments":"{}"}}]}`,
			`{}tool_calls`)
	}
	for fields, want := range map[string][]string{
		`"n":2`: around(`{"at"`, `:1}`), `"n":2,"return_scores":true`: around(`{"at"`, `:1}`), `"n":2,"best_of":3`: around(`{"at":1}`),
	} {
		stream := h.post(chat, `{`+userSaysHi+`,`+twoTools+`,"stream":true,`+fields+`}`).is(200)
		equal(t, deltasOf(stream, 0), want)
		equal(t, deltasOf(stream, 1), want)
	}
}

func TestAThoughtStreamsBeforeItsAnswer(t *testing.T) {
	h := servingFake(t, Config{})
	h.model.script = []predict.Delta{{Reasoning: "Hm"}, {Reasoning: ".", Text: "Hi", FinishReason: predict.FinishStop}}
	equal(t, deltasOf(h.post(chat, `{`+userSaysHi+`,"stream":true}`), 0), []string{
		`{"role":"assistant","content":""}`, `{"reasoning":"Hm","reasoning_content":"Hm"}`, `{"reasoning":".","reasoning_content":"."}`, `{"content":"Hi"}stop`,
	})
	// A reply that ends inside its thought has an empty content, streamed or not.
	h.model.set(func() { h.model.script = []predict.Delta{{Reasoning: "Hm", FinishReason: predict.FinishLength}} })
	h.post(chat, `{`+userSaysHi+`,`+twoTools+`}`).has("choices.0.message.content", `""`)
	equal(t, deltasOf(h.post(chat, `{`+userSaysHi+`,`+twoTools+`,"stream":true}`), 0)[1], `{"content":"","reasoning":"Hm","reasoning_content":"Hm"}length`)
}

func TestAHiddenThoughtIsInNoPartOfAReply(t *testing.T) {
	template := testmodel.Path("../../prompt/testdata/templates/qwen-tools.jinja")
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), ChatTemplate: template, KVTokens: 1024})
	const request = `{` + userSaysHi + `,"seed":1,"max_tokens":30,"thinking_token_budget":8,"logprobs":true,"top_logprobs":1,"return_token_ids":true`
	shown := h.post(chat, request+`}`).is(200)
	thought := int(shown.at("usage.completion_tokens_details.reasoning_tokens").(float64))
	equal(t, thought > 8 && shown.at("choices.0.message.reasoning") != nil, true)

	for _, fields := range []string{`"n":1`, `"stream":true,"stream_options":{"include_usage":true}`} {
		hidden := h.post(chat, request+`,"include_reasoning":false,`+fields+`}`).is(200)
		equal(t, strings.Contains(hidden.body, `"reasoning"`) || strings.Contains(hidden.body, "reasoning_content"), false)
		equal(t, hidden.last().at("usage.completion_tokens_details"), shown.at("usage.completion_tokens_details"))
		equal(t, hidden.last().at("usage.completion_tokens"), shown.at("usage.completion_tokens"))
		for _, path := range []string{"choices.0.token_ids", "choices.0.logprobs.content"} {
			var entries []any
			for _, piece := range hidden.pieces() {
				more, _ := piece.at(path).([]any)
				entries = append(entries, more...)
			}
			equal(t, entries, shown.at(path).([]any)[thought:])
		}
	}
}
