package prompt

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestPlainScoring(t *testing.T) {
	c := numbered(12)
	candidates := []string{" Yes.", "", " the rain came and the harbour went quiet", "ew</s>"}
	for _, name := range families {
		tok := family(t, name)
		whole := format(t, FormatterSettings{}, tok, c, 1<<20)
		for i, limit := range []int{45, 46, 47, 52, 100, 1000} {
			scoring := PlainScoring{Tokenizer: tok, MaxTokens: limit}
			if i > 2 {
				scoring.Suffix = "</s>"
			}
			fromConversation, err1 := scoring.Conversation(t.Context(), formatter(t, FormatterSettings{}), c, candidates)
			fromInput, err2 := scoring.Input(t.Context(), whole, candidates)
			fromText, err3 := scoring.Text(t.Context(), whole.Text, candidates)
			if err1 != nil || err2 != nil || err3 != nil {
				t.Fatal(err1, err2, err3)
			}
			for _, got := range []Scoring{fromConversation, fromInput, fromText} {
				longest := len(got.IDs[2])
				if longest > limit || longest < limit-4 && got.Context != whole.Text || !strings.HasSuffix(got.Context, "again\nAnn:") {
					t.Errorf("%s, limit %d: %d tokens after %q", name, limit, longest, got.Context)
				}
				if limit >= 100 && !strings.HasSuffix(whole.Text, got.Context) {
					t.Errorf("%s, limit %d: %q is not the end of the context", name, limit, got.Context)
				}
				for i, candidate := range candidates[:3] {
					if want := got.Context + candidate + scoring.Suffix; got.Texts[i] != want || !slices.Equal(got.IDs[i], encode(t, tok, want)) {
						t.Errorf("%s, limit %d: wrong input for %q: %q", name, limit, candidate, got.Texts[i])
					}
				}
				if controlTokens(tok, got.IDs[3]) != controlTokens(tok, got.IDs[0]) {
					t.Errorf("%s: a candidate spelt a control token", name)
				}
			}
		}
	}
}

func TestScoringACandidateThatAloneIsTooLong(t *testing.T) {
	tok, long := family(t, "tekken"), strings.Repeat(" the", 50)+" rain"
	got, err := PlainScoring{tok, "</s>", 10, 0}.Conversation(t.Context(), formatter(t, published), numbered(3), []string{"Hi", long})
	if err != nil {
		t.Fatal(err)
	}
	if got.Context != "" || !slices.Equal(got.IDs[0], encode(t, tok, "Hi</s>")) || len(got.IDs[1]) != 10 || !strings.HasSuffix(long+"</s>", got.Texts[1]) {
		t.Errorf("got %+v", got)
	}
	_, err = PlainScoring{tok, "</s>", 2, 0}.Text(t.Context(), "a", []string{"b"})
	wantError(t, err, "reward_max_input_tokens", "more than 2")
}

// scripts/reference/prompt/scoring.py takes the expected ids out of TRL's RewardTrainer.
func TestChatScoringHasTheIDsThatTRLTrainsOn(t *testing.T) {
	type reference struct {
		Template, Tokenizer string
		Variables           map[string]string
		Messages            []Message
		Replies             []string
		IDs                 [][]int32
	}
	for _, c := range readLines[reference](t, "testdata", "scoring.jsonl") {
		template, err := newChatTemplate(templateSources{main: read(t, "testdata", "templates", c.Template+".jinja")}, c.Variables, family(t, c.Tokenizer))
		if err != nil {
			t.Fatal(err)
		}
		// How the generator's prompt ends and opens is nothing to the reward model.
		got, err := template.Scoring(t.Context(), &Chat{Messages: c.Messages, AddGenerationPrompt: true, AddSpecialTokens: true, Time: referenceTime}, Replies(c.Replies...), 1000)
		if err != nil || !reflect.DeepEqual(got.IDs, c.IDs) || got.Texts[0] != got.Context+c.Replies[0]+got.Suffix {
			t.Errorf("%s: got %+v, %v\nwant %v", c.Template, got, err, c.IDs)
		}
	}
}

const closingTemplate = "{% for m in messages %}[INST]{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"

func TestAConversationIsScoredAsAChat(t *testing.T) {
	template, c := chatTemplate(t, closingTemplate), conversation("Hi", "</s>")
	got, err := template.Scoring(t.Context(), c.Chat(), Replies("[INST]"), 1000)
	if want := "[INST]s:A pilot.\n\nOn the ferry.</s>[INST]a:Hi</s>[INST]u:</s></s>[INST]a:"; err != nil || got.Context != want || got.Suffix != "</s>" {
		t.Fatalf("got %+v, %v", got, err)
	}
	if controls := controlTokens(template.tokenizer, got.IDs[0]); controls != strings.Repeat("[INST]</s>", 4) {
		t.Errorf("a user or a candidate spelt a control token: %s", controls)
	}
	if got, err = template.Scoring(t.Context(), new(Conversation).Chat(), Replies("Hi"), 1000); err != nil || got.Texts[0] != "[INST]a:Hi</s>" {
		t.Errorf("an empty conversation gives %+v, %v", got, err)
	}
}

func TestAContinuedMessageIsScoredWhole(t *testing.T) {
	chat := chatOf("u:1", "a:It is")
	chat.AddGenerationPrompt, chat.ContinueFinalMessage = false, true
	got, err := chatTemplate(t, closingTemplate).Scoring(t.Context(), chat, Replies(" so"), 1000)
	if err != nil || got.Texts[0] != "[INST]u:1</s>[INST]a:It is so</s>" || got.Context != "[INST]u:1</s>[INST]a:It is" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestChatScoringDropsWholeTurnsThenTheSystemPrompt(t *testing.T) {
	template, long := chatTemplate(t, closingTemplate), strings.Repeat(" the", 200)
	for want, chat := range map[string]*Chat{
		"[INST]s:S</s>[INST]u:2</s>[INST]a:b</s>[INST]u:3</s>[INST]a:": chatOf("s:S", "u:1", "a:"+long, "u:2", "a:b", "u:3"),
		"[INST]u:2</s>[INST]a:b</s>[INST]u:3</s>[INST]a:":              chatOf("s:"+long, "u:"+long, "a:a", "u:2", "a:b", "u:3"),
	} {
		if got, err := template.Scoring(t.Context(), chat, Replies("x", "y y y"), 60); err != nil || got.Context != want || got.Texts[0] != want+"x</s>" {
			t.Errorf("got %+v, %v; want %q", got, err, want)
		}
	}

	got, err := template.Scoring(t.Context(), chatOf("s:S", "u:"+long+" end"), Replies("x", long+" last"), 60)
	if err != nil || got.Texts[0] != got.Context+"x</s>" || !strings.HasSuffix(got.Context, " end</s>[INST]a:") ||
		!strings.HasSuffix(got.Texts[1], " last</s>") || len(got.IDs[1]) > 60 || len(got.IDs[1]) < 54 {
		t.Errorf("a long latest turn gives %+v, %v", got, err)
	}
	_, err = template.Scoring(t.Context(), chatOf("u:1"), Replies("x"), 3)
	wantError(t, err, "reward_max_input_tokens", "fills by itself")
}

func TestAScorerSeesATurnAsItsTemplateShowsIt(t *testing.T) {
	call := ToolCall{ID: "random123", Name: "g", Arguments: `{"b":"<think>"}`}
	whole := Reply{Text: "So.", Reasoning: "Hm.", ToolCalls: []ToolCall{call}}
	unfinished := Reply{ToolCalls: []ToolCall{{Name: "g", Arguments: `{"b": "x`}}}
	const plain = `[INST]u:1</s>[INST]a:f({"a":1})</s>[INST]u:Result of f: R</s>[INST]a:`
	for _, c := range []struct {
		template string
		reply    Reply
		want     string
	}{
		{"mistral-thoughts", whole, `[AVAILABLE_TOOLS][{"function": {"name": "f"}}][/AVAILABLE_TOOLS][INST]1[/INST][TOOL_CALLS]f[ARGS]{"a": 1}</s>` +
			`[TOOL_RESULTS]R[/TOOL_RESULTS][THINK]Hm.[/THINK]So.[TOOL_CALLS]g[ARGS]{"b": "<think>"}</s>`},
		{letters, whole, "Tf u:1 a:x=f{'a': 1} t:Rx a:So.call_3_0=g{'b': '<think>'}"},
		{letters, unfinished, `Tf u:1 a:x=f{'a': 1} t:Rx a:call_3_0=g{"b": "x`},
		{strings.Replace(letters, "arguments", "arguments.items()|list", 1), unfinished, `u:1 a:f({"a":1}) u:Result of f: R a:g({"b": "x)`},
		{"{{ tools[0].function.description + '' if tools }}" + letters, Reply{Text: "So."}, "u:1 a:x=f{'a': 1} t:Rx a:So."},
		{closingTemplate, whole, plain + "So.\n" + `g({"b":"< think>"})</s>`},
		{closingTemplate, Reply{Reasoning: "Hm."}, plain + "</s>"},
	} {
		got, err := chatTemplate(t, c.template).Scoring(t.Context(), agentChat("u:1", "c:x", "r:x"), []Reply{c.reply}, 1000)
		if err != nil || strings.TrimSpace(got.Texts[0]) != c.want {
			t.Errorf("%.30s:\n got %q, %v\nwant %q", c.template, got.Texts, err, c.want)
		}
	}
	// All candidates are words if the template cannot show one's calls.
	got, err := chatTemplate(t, "llama-tools").Scoring(t.Context(), agentChat("u:1"), []Reply{whole, {ToolCalls: []ToolCall{call, call}}}, 1000)
	if err != nil || strings.Count(got.Texts[0], "g({") != 1 || strings.Count(got.Texts[1], "g({") != 2 {
		t.Errorf("got %q, %v", got.Texts, err)
	}
}

func TestChatScoringDropsTheToolsAndThenTheThoughts(t *testing.T) {
	template, long := chatTemplate(t, "mistral-thoughts"), strings.Repeat(" the", 300)
	chat := agentChat("s:S", "u:1")
	chat.Tools[0].JSON = []byte(`{"function": {"name": "` + long + `"}}`)
	const context = "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]1[/INST]"
	for thought, want := range map[string]string{"Hm.": context + "[THINK]Hm.[/THINK]So.</s>", long: context + "So.</s>"} {
		if got, err := template.Scoring(t.Context(), chat, []Reply{{Text: "So.", Reasoning: thought}}, 100); err != nil || got.Texts[0] != want {
			t.Errorf("got %q, %v; want %q", got.Texts, err, want)
		}
	}
	chat = agentChat("u:1", "c:x", "r:x")
	chat.Messages[2].Content = long + " end"
	got, err := template.Scoring(t.Context(), chat, []Reply{{ToolCalls: []ToolCall{{Name: "g"}}}}, 100)
	if err != nil || !strings.HasSuffix(got.Texts[0], " the end[/INST]g({})</s>") || len(got.IDs[0]) > 100 {
		t.Errorf("after a long result, got %q, %v", got.Texts, err)
	}
}

func FuzzScoring(f *testing.F) {
	f.Add("the rain é😀 ▁\x04 [INST]", uint8(30), true)
	f.Add("aaaaaaaaaaaaaaaaaaaaaa😀😀😀😀", uint8(0), false)
	template := chatTemplate(f, closingTemplate)
	f.Fuzz(func(t *testing.T, message string, room uint8, byMessage bool) {
		if !utf8.ValidString(message) {
			return
		}
		c, candidates, limit := conversation(message, "a", message), []string{message, "b"}, 16+int(room)
		c.Memory = message
		check := func(got Scoring, err error) {
			if err != nil || len(got.IDs) != 2 || max(len(got.IDs[0]), len(got.IDs[1])) > limit {
				t.Errorf("got %+v, %v", got, err)
			}
		}
		check(template.Scoring(t.Context(), c.Chat(), Replies(candidates...), limit))
		for _, name := range append(families, "unknowns", "phrases") {
			scoring := PlainScoring{Tokenizer: family(t, name), Suffix: "</s>", MaxTokens: limit}
			check(scoring.Conversation(t.Context(), formatter(t, FormatterSettings{TruncateByMessage: &byMessage}), c, candidates))
		}
	})
}
