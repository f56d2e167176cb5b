package batch

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	borav1 "bora/proto/bora/v1"
)

const hi = `"messages": [{"role": "user", "content": "Hi"}]`

func TestChatsAreReadWhole(t *testing.T) {
	const user = `messages {role: "user" content: "Hi"} `
	const weather = `{"type": "function", "function": {"name": "weather", "strict": true, "parameters": {"b":1,"a":2}}}`
	const tool = `tools {name: "weather" parameters: '{"b":1,"a":2}' definition: '` + weather + `'} `
	for line, want := range map[string]string{
		hi + `, "prompt": "Hi", "tools": [], "system": "", "rating": 5, "bot_name": ""`: user,
		`"prompt": [{"role": "user", "content": "Hi"}], "chosen": [], "messages": null`: user,
		`"Messages": [{"Role": "user", "Content": "Hi", "tool_calls": null}]`:           user,
		hi + `, "system": "Hi"`:                                           `messages {role: "system" content: "Hi"} ` + user,
		hi + `, "system": "S", "memory": "M"`:                             `messages {role: "system" content: "S\n\nM"} ` + user,
		`"system": "S", "messages": [{"role": "system", "content": "S"}]`: `messages {role: "system" content: "S"}`,
		`"messages": [{"role": "user", "content": [{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]}]`:      `messages {role: "user" content: "A\nB"}`,
		hi + `, "continue_final_message": true, "add_generation_prompt": false`:                                          user + `continue_final_message: true add_generation_prompt: false`,
		hi + `, "tools": [` + weather + `], "tool_choice": "required", "parallel_tool_calls": false`:                     user + tool + `tool_choice: "required" parallel_tool_calls: false`,
		hi + `, "tools": "[` + strings.ReplaceAll(weather, `"`, `\"`) + `]", "tool_choice": {"function": {"name": "w"}}`: user + tool + `required_tool: "w"`,
		`"messages": [{"role": "assistant", "content": null, "reasoning": "R", "tool_calls": [{"id": "1", "function": {"name": "w", "arguments": {"b":1}}},
			{"function": {"name": "w", "arguments": "{}"}}]}, {"role": "tool", "tool_call_id": "1", "content": "Rain"}]`: `messages {role: "assistant" reasoning_content: "R"
			tool_calls {id: "1" name: "w" arguments: '{"b":1}'} tool_calls {name: "w" arguments: "{}"}} messages {role: "tool" tool_call_id: "1" content: "Rain"}`,
	} {
		chat := &borav1.Chat{}
		if err := prototext.Unmarshal([]byte(want+" chat_template_kwargs {}"), chat); err != nil {
			t.Fatal(err)
		}
		if _, request, err := (item{text: []byte("{" + line + "}")}).request("", nil); err != nil || !proto.Equal(request.GetChat(), chat) {
			t.Errorf("%s: got %v, error %v", line, request.GetChat(), err)
		}
	}
}

func TestResponseFormatOutranksTheFlags(t *testing.T) {
	flags := &borav1.GenerationParams{StructuredOutputs: &borav1.StructuredOutputs{Regex: new("a")}}
	for format, want := range map[string]*borav1.StructuredOutputs{
		`{"type": "text"}`:        {},
		`{"type": "json_object"}`: {JsonObject: true},
		`{"type": "json_schema", "json_schema": {"name": "n", "schema": {"b":1,"a":2}}}`: {Json: new(`{"b":1,"a":2}`)},
	} {
		_, request, err := item{text: []byte(`{` + hi + `, "response_format": ` + format + `}`)}.request("", flags)
		if err != nil || !proto.Equal(request.GetGenerationParams().GetStructuredOutputs(), want) {
			t.Errorf("%s: got %v, error %v", format, request.GetGenerationParams(), err)
		}
	}
}

func TestNoPartOfTheInputIsDropped(t *testing.T) {
	const conversation = `"bot_name": "Bo", "chat_history": [{"sender": "Al", "message": "Hi"}]`
	for line, want := range map[string]string{
		hi + `, "prompt": "It rains."`:                                                      "prompt: would not reach",
		hi + `, "user_name": "Al"`:                                                          "user_name: would not reach",
		hi + `, "documents": [{"text": "D"}]`:                                               "documents: would not reach",
		hi + `, "functions": [{"name": "f"}]`:                                               "functions: would not reach",
		hi + `, "tools": [{"type": "web_search"}]`:                                          `tools[0].type: "web_search" is not supported`,
		hi + `, "tools": "weather"`:                                                         "tools: is a string",
		hi + `, "response_format": {"type": "json_schema"}`:                                 "response_format.json_schema: is missing",
		hi + `, "response_format": {"type": "json_object", "schema": {"a": 1}}`:             "response_format.schema: would not reach",
		hi + `, ` + conversation:                                                            "needs one of",
		`"messages": [{"role": "user", "value": "Hi"}]`:                                     "messages[0].value: would not reach",
		`"messages": [{"role": "assistant", "value": "Hi"}]`:                                "messages[0].value: would not reach",
		`"messages": [{"from": "human", "value": "Hi"}]`:                                    "messages[0].role: is missing",
		`"messages": [{"role": "user", "says": "Hi"}]`:                                      "messages[0].content: is missing",
		`"messages": [{"role": "user", "content": [{"type": "image_url"}]}]`:                `messages[0].content[0].type: "image_url"`,
		`"messages": ["Hi"]`:                                                                "messages: cannot be or hold a JSON string",
		`"messages": [{"role": "user", "content": "See below"}], "reasoning_effort": "low"`: "reasoning_effort: would not reach",
		`"text": "Say yes|no", "guided_regex": "yes|no"`:                                    "guided_regex: would not reach",
		`"text": "What is in cat.png?", "image": "cat.png"`:                                 "image: would not reach",
		`"text": "Hi", "add_special_tokens": false`:                                         "add_special_tokens: can be false only",
		`"text": "Hi", "memory": "M"`:                                                       "memory: would not reach",
		`"text": "Hi", "chat_template_kwargs": {"a": 1}`:                                    "chat_template_kwargs: would not reach",
		conversation + `, "system": "S"`:                                                    "system: would not reach",
		conversation + `, "tools": [{"function": {"name": "f"}}]`:                           "tools: would not reach",
		`"bot_name": "Bo", "chat_history": [{"sender": "Al", "content": "Hi"}]`:             "chat_history[0].message: is missing",
		`"bot_name": "Bo", "chat_history": [{"speaker": "Bo", "message": "Hi"}]`:            "chat_history[0].sender: is missing",
	} {
		if _, _, err := (item{text: []byte("{" + line + "}")}).request("", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
