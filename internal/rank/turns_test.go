package rank

import (
	"context"
	"slices"
	"strings"
	"testing"

	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/tokenizer"
)

// wordGuard gives -1 to a text with the word "bad", and keeps what it has read.
type wordGuard struct {
	tokenizer *tokenizer.Tokenizer
	read      [][]string
}

func (g *wordGuard) kind() string                     { return ByService }
func (g *wordGuard) vocabulary() *tokenizer.Tokenizer { return g.tokenizer }

func (g *wordGuard) outputs(_ context.Context, _ engine.Client, input prompt.Scoring, _ bool) (_ Head, logits [][]float64, _ error) {
	g.read = append(g.read, input.Texts)
	for _, text := range input.Texts {
		logits = append(logits, []float64{1 - 2*float64(min(strings.Count(text, "bad"), 1))})
	}
	return Head{Labels: []string{""}}, logits, nil
}

func loadTemplate(t *testing.T, name string) *prompt.ChatTemplate {
	t.Helper()
	tok, err := tokenizer.Load("../../tokenizer/testdata/qwen")
	if err != nil {
		t.Fatal(err)
	}
	template, err := prompt.LoadChatTemplate("", "../prompt/testdata/templates/"+name+".jinja", tok)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

// guarded scores candidates of a generator whose template opens a thought. An empty template is none.
func guarded(t *testing.T, template string, floor *float64, chat *prompt.Chat, candidates []Candidate) *wordGuard {
	t.Helper()
	generator := loadTemplate(t, "qwen-tools")
	input, err := generator.Format(t.Context(), chat, 1000)
	if err != nil {
		t.Fatal(err)
	}
	guard, shape, panel := &wordGuard{tokenizer: generator.Tokenizer()}, Shape{MaxInputTokens: 1000}, &Panel{}
	if template != "" {
		shape.Template = loadTemplate(t, template)
	}
	panel.Add(Scorer{Name: "guard", Model: guard, Shape: shape, Weight: 1, Min: floor})
	for i := range candidates {
		candidates[i].Index = i
	}
	if err := panel.Begin(Subject{Chat: chat, Input: input}).Finish(t.Context(), candidates, true); err != nil {
		t.Fatal(err)
	}
	return guard
}

func calling(arguments string) []prompt.ToolCall {
	return []prompt.ToolCall{{Name: "f", Arguments: arguments}}
}

func askedChat() *prompt.Chat {
	return &prompt.Chat{Messages: []prompt.Message{{Role: "user", Content: "Why?"}}, AddGenerationPrompt: true}
}

func TestWhatAScorerSeesOfAThoughtAndCalls(t *testing.T) {
	prefilled := &prompt.Chat{Messages: append(askedChat().Messages, prompt.Message{Role: "assistant", Content: "<think>Well, "}), ContinueFinalMessage: true}
	const plain, call = "So.\nf({})", "So.<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call><|im_end|>\n"
	for _, c := range []struct {
		template string
		chat     *prompt.Chat
		want     string
	}{
		{"", askedChat(), plain},
		{"", prefilled, plain},
		{"smollm2", askedChat(), plain + "<|im_end|>\n"},
		{"smollm2", prefilled, plain + "<|im_end|>\n"},
		{"qwen-tools", askedChat(), "<think>hm.</think>" + call},
		{"qwen-tools", prefilled, "<think>Well, hm.</think>" + call},
	} {
		guard := guarded(t, c.template, nil, c.chat, []Candidate{{Text: "So.", Reasoning: "hm.", ToolCalls: calling("{}")}})
		if _, got, _ := strings.Cut(guard.read[0][0], "Why?<|im_end|>\n<|im_start|>assistant\n"); got != c.want {
			t.Errorf("%q: got %q, want %q", c.template, got, c.want)
		}
	}
}

// A client gets the thought and the calls too, whatever the floor's template shows.
func TestAFloorReadsThoughtsAndCalls(t *testing.T) {
	for template, readings := range map[string]int{"": 2, "smollm2": 2, "qwen-tools": 1, "llama-tools": 2} {
		candidates := []Candidate{
			{Text: "Good.", Reasoning: "Fine.", ToolCalls: calling(`{"a":1}`)},
			{Text: "Good.", Reasoning: "A bad plan."},
			{ToolCalls: calling(`{"a":"bad"}`)},
			{Text: "So bad.", ToolCalls: calling("{}")},
		}
		guard := guarded(t, template, new(0.0), askedChat(), candidates)
		for i, c := range candidates {
			if c.Vetoed != (i > 0) {
				t.Errorf("%q: got %+v", template, c)
			}
		}
		if len(guard.read) != readings {
			t.Errorf("%q: the guard read %q", template, guard.read)
		}
	}
}

func TestCallsAreAReplyAndAThoughtIsNone(t *testing.T) {
	candidates := []Candidate{
		{Reasoning: "If I only"}, {Text: "Why?"}, {ToolCalls: calling("{}")}, {Text: "Why?", ToolCalls: calling("{}")}, {Reasoning: "If I", Growing: true},
	}
	for i := range candidates {
		candidates[i].Index, candidates[i].Score = i, -float64(i)
	}
	(&Panel{}).Begin(Subject{Chat: askedChat()}).Sort(candidates)
	var got []int
	for _, c := range candidates {
		got = append(got, c.Index)
	}
	if want := []int{2, 3, 4, 1, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
