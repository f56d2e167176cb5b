package registry

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
)

var question = prompt.Message{Role: "user", Content: "What colour is the light?"}

func withTemplate(name string) Options {
	return Options{ChatTemplate: testmodel.Path("../../prompt/testdata/templates/" + name + ".jinja")}
}

// streamed checks that a request's deltas add up to its reply, which is the one that it gets without a stream.
func streamed(t *testing.T, service predict.Service, request *predict.Request) *predict.Reply {
	t.Helper()
	sums := map[int]predict.Candidate{}
	reply, err := service.Predict(t.Context(), request, func(d predict.Delta) error {
		c := sums[d.Candidate]
		c.Text, c.Reasoning, c.Tokens, c.FinishReason = c.Text+d.Text, c.Reasoning+d.Reasoning, append(c.Tokens, d.Tokens...), d.FinishReason
		for _, call := range d.ToolCalls {
			if call.Index == len(c.ToolCalls) {
				c.ToolCalls = append(c.ToolCalls, prompt.ToolCall{ID: call.ID, Name: call.Name})
			}
			c.ToolCalls[call.Index].Arguments += call.Arguments
		}
		sums[d.Candidate] = c
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range reply.Candidates {
		sum := sums[c.Index]
		if sum.Text != c.Text || sum.Reasoning != c.Reasoning || len(sum.Tokens) != len(c.Tokens) || sum.FinishReason != c.FinishReason || !reflect.DeepEqual(sum.ToolCalls, c.ToolCalls) {
			t.Errorf("the deltas add up to %+v, not %+v", sum, c)
		}
	}
	if plain := mustPredict(t, service, request); !reflect.DeepEqual(plain.Candidates, reply.Candidates) {
		t.Errorf("without a stream, got %+v, want %+v", plain.Candidates, reply.Candidates)
	}
	return reply
}

func TestAConstraintHoldsBesideEveryOtherSetting(t *testing.T) {
	const schema = `{json: {type: object, properties: {colour: {enum: [red, blue]}, note: {type: string, maxLength: 30}}, required: [colour, note], additionalProperties: false}}`
	options := withScorers(t, "{name: fun, model: %q}", templated)
	options.Adapters.Modules = []Module{{"a", writeAdapter(t, t.TempDir(), 2, 1)}}
	instance := start(t, options)
	for _, params := range []string{
		"temperature: 1.5", "temperature: 0", "top_k: 2, top_p: 0.5, min_p: 0.2", "top_n_sigma: 1", "xtc_probability: 1, dry_multiplier: 2, repetition_penalty: 2",
		`stopping_words: ["\n", '"', " "]`, "min_output_tokens: 150", "banned_strings: [red, the]", "prune: [{after_tokens: 6, keep: 2}]",
	} {
		for _, service := range []predict.Service{instance, acquire(t, instance, "a")} {
			reply := streamed(t, service, chatRequest(t, "seed: 1, best_of: 4, structured_outputs: "+schema+", "+params, question))
			for i, c := range reply.Candidates {
				var value struct{ Colour, Note string }
				err := json.Unmarshal([]byte(c.Text), &value)
				sound := c.FinishReason == predict.FinishStop && err == nil && (value.Colour == "red" || value.Colour == "blue") && len([]rune(value.Note)) <= 30
				if banned := strings.HasPrefix(params, "banned") && regexp.MustCompile("(?i)red|the").MatchString(c.Text); banned || !sound && (i == 0 || c.FinishReason != predict.FinishPruned) {
					t.Errorf("%s: got %q, which ended with %s", params, c.Text, c.FinishReason)
				}
			}
		}
	}
}

func TestAWholeValueBeatsOneThatWasCutShort(t *testing.T) {
	service := start(t, Options{})
	request := textRequest(t, "The", `seed: 2, best_of: 16, max_output_tokens: 6, structured_outputs: {regex: " [a-z]+ (the |of |and )*[a-z]{1,3}"}`)
	var finishes []string
	for _, c := range mustPredict(t, service, request).Candidates {
		finishes = append(finishes, c.FinishReason)
	}
	if got := strings.Join(finishes, " ") + " "; !regexp.MustCompile(`^(stop )+(length )+$`).MatchString(got) {
		t.Errorf("from best to worst, got %s", got)
	}
	// The default length would cut this one.
	if c := mustPredict(t, service, textRequest(t, "A", `structured_outputs: {regex: "é{50}"}`)).Candidates[0]; c.Text != strings.Repeat("é", 50) {
		t.Errorf("got %q", c.Text)
	}
}

var paint = prompt.Tool{Name: "paint", Parameters: []byte(`{"properties": {"colour": {"const": "red"}}, "required": ["colour"], "additionalProperties": false}`)}

func TestARequiredCallInEachTemplatesFormat(t *testing.T) {
	for _, name := range []string{"mistral-tools", "qwen-tools", "llama-tools"} {
		options := withScorers(t, "{name: fun, model: %q}, {name: safe, model: %q, min: 0}", templated, guardAgainst(t, "nothing like it"))
		options.ChatTemplate = withTemplate(name).ChatTemplate
		service := start(t, options)
		request := chatRequest(t, "seed: 1, best_of: 2, thinking_token_budget: 3", question)
		request.Chat.Tools, request.ToolChoice = []prompt.Tool{{Name: "clock"}, paint}, predict.ToolChoice{Mode: predict.ToolsRequired, Name: "paint"}
		reply := streamed(t, service, request)
		for _, c := range reply.Candidates {
			var arguments map[string]string
			if c.FinishReason != predict.FinishToolCalls || c.Text != "" || len(c.ToolCalls) != 1 || c.ToolCalls[0].Name != "paint" ||
				json.Unmarshal([]byte(c.ToolCalls[0].Arguments), &arguments) != nil || arguments["colour"] != "red" {
				t.Fatalf("%s: got %+v", name, c)
			}
		}
		// A call that is cut short is still scored, also inside its arguments.
		short, halves := *request, 0
		for length := len(reply.Candidates[0].Tokens) - 1; length > 0 && halves == 0; length -= 4 {
			short.Params.MaxOutputTokens = &length
			for _, c := range mustPredict(t, service, &short).Candidates {
				if c.FinishReason == predict.FinishLength && len(c.ToolCalls) == 1 && !json.Valid([]byte(c.ToolCalls[0].Arguments)) {
					halves++
				}
			}
		}
		if halves == 0 {
			t.Errorf("%s: no call was cut inside its arguments", name)
		}
		// The next turn takes the call back, and gives another id.
		first := reply.Candidates[0].ToolCalls
		request.Chat.Messages = append(request.Chat.Messages, prompt.Message{Role: "assistant", ToolCalls: first}, prompt.Message{Role: "tool", ToolCallID: first[0].ID, Content: "done"})
		for _, c := range mustPredict(t, service, request).Candidates {
			if len(c.ToolCalls) != 1 || c.ToolCalls[0].ID == first[0].ID {
				t.Errorf("%s: after %+v, got %+v", name, first, c)
			}
		}
	}
}

func TestAThoughtThatTheTemplateOpens(t *testing.T) {
	service := start(t, withTemplate("qwen-tools"))
	request := chatRequest(t, "seed: 1, max_output_tokens: 40, thinking_token_budget: 10, stopping_words: [e]", question)
	shown := streamed(t, service, request).Candidates[0]
	if !strings.Contains(shown.Reasoning, "e") || strings.ContainsAny(shown.Text, "e<") || shown.FinishReason != predict.FinishStop || shown.ReasoningTokens <= 10 {
		t.Errorf("got %+v", shown)
	}
	request.HideReasoning = true
	reply := streamed(t, service, request)
	if c := reply.Candidates[0]; c.Reasoning != "" || c.Text != shown.Text || !reflect.DeepEqual(c.Tokens, shown.Tokens[shown.ReasoningTokens:]) || reply.GeneratedTokens() != len(shown.Tokens) {
		t.Errorf("hidden, got %+v", reply)
	}
}

func TestShapesThatAreRefused(t *testing.T) {
	xml := writeFile(t, t.TempDir(), "xml.jinja", `{{ tools|tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<call {{ c.function.name }}>{{ c.function.arguments|tojson }}{% endfor %}{% endfor %}`)
	plain, unknown := start(t, Options{}), start(t, Options{ChatTemplate: xml})
	known := start(t, withTemplate("qwen-tools"))
	odd := prompt.Tool{Name: "odd", Parameters: []byte(`{"$ref": "other.json"}`)}
	for _, test := range []struct {
		service       predict.Service
		tools         []prompt.Tool
		choice        predict.ToolChoice
		field, reason string
	}{
		{plain, []prompt.Tool{paint}, predict.ToolChoice{}, "tools", "template"},
		{unknown, []prompt.Tool{paint}, predict.ToolChoice{}, "tools", "Llama 3"},
		{known, nil, predict.ToolChoice{Mode: predict.ToolsRequired}, "tool_choice", "no tools"},
		{known, []prompt.Tool{paint}, predict.ToolChoice{Mode: predict.ToolsRequired, Name: "draw"}, "tool_choice", "draw"},
		{known, []prompt.Tool{paint, odd}, predict.ToolChoice{}, "tools[1].function.parameters", "$ref"},
	} {
		request := chatRequest(t, "", question)
		request.Chat.Tools, request.ToolChoice = test.tools, test.choice
		_, err := test.service.Predict(t.Context(), request, nil)
		wantInvalid(t, err, test.field, test.reason)
	}
	_, err := plain.Predict(t.Context(), textRequest(t, "A", "thinking_token_budget: 5"), nil)
	wantInvalid(t, err, "thinking_token_budget", "needs messages")
	// The server's own budget is for its chats.
	mustPredict(t, start(t, Options{Settings: decode[settings.File](t, "{generation_params: {thinking_token_budget: 5}}")}), textRequest(t, "A", ""))
}

// BenchmarkConstrained alternates best-of-8 requests of 1,024 tokens in and 64 out, with and without a
// schema, and reports the share of the throughput that the schema leaves.
func BenchmarkConstrained(b *testing.B) {
	options := Options{Model: *benchModel, NoPrefixCache: true}
	options.Backend.Threads = runtime.NumCPU()
	service := start(b, options)
	prose, err := os.ReadFile(testmodel.Prose())
	if err != nil {
		b.Fatal(err)
	}
	for _, clients := range []int{1, 8} {
		b.Run(fmt.Sprint("clients=", clients), func(b *testing.B) {
			var spent [2]time.Duration
			for round := 0; b.Loop(); round++ {
				for n := range spent {
					kind := (round + n) % 2
					request := textRequest(b, string(prose[:8000])+"\n\nThe people in this story, as JSON:\n", "best_of: 8, top_k: 40, max_input_tokens: 1024, max_output_tokens: 64, ignore_eos: true")
					if kind == 1 {
						request.Params.StructuredOutputs = &settings.Structured{JSON: []byte(testmodel.LongSchema)}
					}
					var all sync.WaitGroup
					started := time.Now()
					for range clients {
						all.Go(func() {
							if reply, err := service.Predict(b.Context(), request, nil); err != nil || reply.GeneratedTokens() != 8*64 {
								b.Error(err, reply)
							}
						})
					}
					all.Wait()
					spent[kind] += time.Since(started)
				}
			}
			b.ReportMetric(float64(spent[0])/float64(spent[1]), "kept")
		})
	}
}
