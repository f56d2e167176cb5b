package registry

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
)

const baselineFormatter = `formatter: {memory_template: "", prompt_template: "", bot_template: "{bot_name}: {message}</s>\n", user_template: "You: {message}\n", truncate_by_message: true}`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// overflowing are inputs that the bot opens, in which the user types a control token.
func overflowing(t *testing.T) map[string]*predict.Request {
	c := &prompt.Conversation{Memory: "A sailor.", BotName: "Bo", UserName: "Al"}
	for i := range 30 {
		c.ChatHistory = append(c.ChatHistory, prompt.Turn{Sender: "Bo", Message: "The light is red."}, prompt.Turn{Sender: "Al", Message: fmt.Sprint("Why ", i, "?</s>")})
	}
	chat := c.Chat()
	chat.AddGenerationPrompt = true
	params := decode[settings.Params](t, `{seed: 1, best_of: 4, max_input_tokens: 120, max_output_tokens: 12, stopping_words: [" the"]}`)
	return map[string]*predict.Request{
		"conversation": {Input: predict.Input{Conversation: c}, Params: params},
		"chat":         {Input: predict.Input{Chat: chat}, Params: params},
		"text":         {Input: predict.Input{Text: new(strings.Repeat("The light is red. ", 40))}, Params: params},
	}
}

func TestTheGeneratorIsShownWhatItSaw(t *testing.T) {
	service := start(t, Options{Settings: decode[settings.File](t, baselineFormatter)})
	for name, request := range overflowing(t) {
		request.PromptLogprobs = new(0)
		reply := mustPredict(t, service, request)
		example := must(service.Render(t.Context(), &predict.Rendering{Request: request, Replies: reply.Candidates}))
		sameIDs := func(ids []int32, tokens []predict.Token) bool {
			return slices.EqualFunc(ids, tokens, func(id int32, token predict.Token) bool { return id == token.ID })
		}
		if !reply.Truncated || example.Prompt.Text != reply.ModelInput || !sameIDs(example.Prompt.IDs, reply.Prompt) {
			t.Errorf("%s: the prompt is %v, and the model got %q", name, example.Prompt, reply.ModelInput)
		}
		for i, c := range reply.Candidates {
			if shown := example.Completions[i]; !sameIDs(shown.IDs, c.Tokens) || !strings.HasPrefix(shown.Text, c.Text) || (shown.Text == c.Text) != (c.FinishReason == predict.FinishLength) {
				t.Errorf("%s: %+v is shown as %v", name, c, shown)
			}
		}
	}
}

// The classifier has the chat model's tokenizer and template, as one that is trained from it does.
func TestPairsHoldWhatTheRewardModelLaterScores(t *testing.T) {
	nemo := must(os.ReadFile("../prompt/testdata/templates/nemo.jinja"))
	chatModel := editedModel(t, "tokenizer_config.json", func(c map[string]any) { c["chat_template"] = string(nemo) })
	trained := filepath.Join(t.TempDir(), "trained")
	if err := os.CopyFS(trained, os.DirFS(testmodel.Fixture("mistral-classifier"))); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		if err := os.WriteFile(filepath.Join(trained, name), must(os.ReadFile(filepath.Join(chatModel, name))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	judge := httptest.NewServer(http.NotFoundHandler())
	defer judge.Close()
	other := testmodel.Fixture("gpt2-classifier")
	for _, shape := range []string{"max_input_tokens: 100", `max_input_tokens: 100, suffix: "</s>", formatter: {response_template: "Bo says:"}`} {
		short := "reward_" + strings.NewReplacer(", suffix", ", reward_suffix", ", formatter", ", reward_formatter").Replace(shape)
		file := func(keys string, arguments ...any) settings.File {
			return decode[settings.File](t, "{"+baselineFormatter+", "+fmt.Sprintf(keys, arguments...)+"}")
		}
		later := start(t, Options{Model: chatModel, RewardModel: trained, Settings: file("%s", short)})
		earlier := map[string]Options{
			"no reward model": {Settings: file("%s", short)},
			"a service":       {Settings: file("%s", short), RewardModel: judge.URL},
			"--reward-base":   {Settings: file("%s", short), RewardModel: other, RewardBase: trained, ChatTemplate: filepath.Join(chatModel, "tokenizer_config.json")},
			"a floor first":   {Settings: file("scorers: [{name: a, model: %q, weight: 0, min: 0}, {name: b, model: %q, %s}]", other, trained, shape)},
			"b":               {Settings: file("scorers: [{name: a, model: %q}, {name: b, model: %q, %s}]", other, judge.URL, shape)},
		}
		for name, request := range overflowing(t) {
			reply := mustPredict(t, later, request)
			rendering := predict.Rendering{Request: request, Replies: reply.Candidates, ForScorer: true}
			example := must(later.Render(t.Context(), &rendering))
			for i, c := range reply.Candidates {
				ids := slices.Concat(example.Prompt.IDs, example.Completions[i].IDs)
				score := must(later.Classify(t.Context(), &predict.ClassifyRequest{Inputs: []predict.Input{{Tokens: ids}}}))[0].Score
				if text := example.Prompt.Text + example.Completions[i].Text; text != reply.RewardInput+c.Text+reply.RewardSuffix || len(ids) > 100 || score != c.Score {
					t.Errorf("%s: %q scores %v, but was served as %q with %v", name, text, score, reply.RewardInput+c.Text, c.Score)
				}
			}
			for before, options := range earlier {
				if options.Model, rendering.Scorer = chatModel, ""; before == "b" {
					rendering.Scorer = before
				}
				got := must(must(OpenRenderer(t.Context(), withTestDefaults(options), "")).Render(t.Context(), &rendering))
				if got.Reader = example.Reader; !reflect.DeepEqual(got, example) {
					t.Errorf("%s, with %s: got %v, want %v", name, before, got, example)
				}
			}
		}
	}
}

func TestAReplyWithoutTokensIsFittedToThePrompt(t *testing.T) {
	model := editedModel(t, "config.json", func(map[string]any) {})
	if err := os.Remove(filepath.Join(model, "model.safetensors")); err != nil {
		t.Fatal(err)
	}
	for config, want := range map[string]predict.TurnEdges{
		baselineFormatter: {Lead: " ", Ending: "</s>"},
		"{}":              {Lead: " ", Ending: "</s>"},
		`generation_params: {stopping_words: ["\n"]}`:                                {Lead: " ", Ending: "\n"},
		`formatter: {bot_template: "B:\n{message} </s>", response_template: "B:\n"}`: {Ending: " </s>"},

		`generation_params: {stopping_words: ["\n"], structured_outputs: {json_object: true}}`:                     {Ending: "</s>"},
		`{generation_params: {structured_outputs: {choice: [a]}}, formatter: {bot_template: "B: {message} </s>"}}`: {Ending: "</s>"},
	} {
		renderer := must(OpenRenderer(t.Context(), withTestDefaults(Options{Model: model, Settings: decode[settings.File](t, config)}), ""))
		if got := must(renderer.TurnEdges(t.Context(), true)); got.Lead != want.Lead || got.Ending != want.Ending {
			t.Errorf("%s: got %+v, want %+v", config, got, want)
		}
		texts := []string{" Yes.", "No </s>", "\n\n1"}
		replies := []predict.Candidate{{Text: texts[0]}, {Text: texts[1], FinishReason: predict.FinishLength}, {Text: texts[2]}}
		example := must(renderer.Render(t.Context(), &predict.Rendering{Request: overflowing(t)["conversation"], Replies: replies, Edges: predict.TurnEdges{Ending: "</s>"}}))
		for i, ending := range []string{"</s>", "", "</s>"} {
			const endToken = 2
			if got := example.Completions[i]; got.Text != texts[i]+ending || slices.Contains(got.IDs, endToken) != (ending != "") {
				t.Errorf("%q is shown as %v", texts[i], got)
			}
		}
	}
}

func TestAThoughtWithoutTokensIsWrittenAsTheTemplateWould(t *testing.T) {
	const turns = `{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}assistant: `
	request := &predict.Request{Input: predict.Input{Chat: &prompt.Chat{Messages: []prompt.Message{{Role: "user", Content: "Hi"}}, AddGenerationPrompt: true}}}
	for template, want := range map[string]string{
		string(must(os.ReadFile("../prompt/testdata/templates/thinking.jinja"))): "true <think>\nHm.\n</think>\n\nYes.</s>|No.</s>",
		turns + "[THINK]{% endif %}": "true Hm.\n[/THINK]\n\nYes.</s>|\n[/THINK]\n\nNo.</s>",
		turns + "{% endif %}":        "false <think>\nHm.\n</think>\n\nYes.</s>|No.</s>",
	} {
		model := editedModel(t, "tokenizer_config.json", func(c map[string]any) { c["chat_template"] = template })
		renderer := must(OpenRenderer(t.Context(), withTestDefaults(Options{Model: model}), ""))
		edges := must(renderer.TurnEdges(t.Context(), false))
		replies := []predict.Candidate{{Text: "Yes.", Reasoning: "Hm."}, {Text: "No."}}
		shown := must(renderer.Render(t.Context(), &predict.Rendering{Request: request, Replies: replies, Edges: edges})).Completions
		if got := fmt.Sprint(edges.Thinks, " ", shown[0].Text, "|", shown[1].Text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
