package prompt

import (
	"slices"
	"strings"
	"testing"

	"bora/tokenizer"
)

// withTags has <think>, </think>, <passage>, <|user|> and <tool>, none of them special.
// If special, <think> and </think> are.
func withTags(t *testing.T, special bool) *tokenizer.Tokenizer {
	t.Helper()
	flag := map[bool]string{true: "true", false: "false"}[special]
	return withAddedTokens(t, `"480": {"content": "<think>", "special": `+flag+`}, "481": {"content": "</think>", "special": `+flag+`},
		"482": {"content": "<passage>"}, "483": {"content": "<|user|>"}, "484": {"content": "<tool>"}`)
}

// wantTags checks which of ids are tokens in angle brackets.
func wantTags(t *testing.T, what string, tok *tokenizer.Tokenizer, ids []int32, err error, want string) {
	t.Helper()
	got := tok.Decode(slices.DeleteFunc(slices.Clone(ids), func(id int32) bool {
		spelling := tok.TokenText(id)
		return len(spelling) < len("<tool>") || spelling[0] != '<'
	}), true)
	if err != nil || got != want {
		t.Errorf("%s: the tags are %s, %v; want %s", what, got, err, want)
	}
}

// taggedTemplate builds <|user|> from pieces, and writes <tool> and <think> only when asked.
const taggedTemplate = `{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}{{ '<tool><think></think>' if asked }}`

const everyTag = "<passage><|user|><tool><|im_end|><think>if</think>the"

func taggedChatTemplate(t *testing.T, tok *tokenizer.Tokenizer) *ChatTemplate {
	t.Helper()
	template, err := newChatTemplate(templateSources{main: taggedTemplate}, nil, tok)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func TestWhichAddedTokensAChatCanSpell(t *testing.T) {
	const own = "<passage><think></think>"
	for _, special := range []bool{false, true} {
		tok := withTags(t, special)
		template := taggedChatTemplate(t, tok)
		prefilled, inParts := chatOf("u:a", "a:"+everyTag), chatOf("u:a", "a:"+everyTag, "u:b")
		prefilled.AddGenerationPrompt, prefilled.ContinueFinalMessage = false, true
		inParts.Messages[1].Parts = []string{everyTag}
		for what, c := range map[string]struct {
			chat *Chat
			want string
		}{
			"the user's":   {chatOf("u:" + everyTag), "<|user|><passage>"},
			"the system's": {chatOf("s:"+everyTag, "u:a"), "<passage><|user|>"},
			"the history":  {inParts, "<|user|>" + own + "<|user|>"},
			"a prefill":    {prefilled, "<|user|>" + own},
		} {
			got, err := template.Format(t.Context(), c.chat, 1000)
			wantTags(t, what, tok, got.IDs, err, c.want)
		}
		scoring, err := template.Scoring(t.Context(), chatOf("u:"+everyTag), Replies("No, not at all. "+everyTag, everyTag), 1000)
		for _, ids := range scoring.IDs {
			wantTags(t, "a candidate", tok, ids, err, "<|user|><passage>"+own)
		}
	}
}

func TestHarmlessTagsHaveTheIDsOfARawPrompt(t *testing.T) {
	tok := withTags(t, false)
	got, err := taggedChatTemplate(t, tok).Scoring(t.Context(), chatOf("u:See <passage>."), Replies("<think>if</think>the"), 1000)
	if err != nil || !slices.Equal(got.IDs[0], encode(t, tok, got.Texts[0])) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestWhichAddedTokensAConversationCanSpell(t *testing.T) {
	tok := withTags(t, true)
	settings := FormatterSettings{UserTemplate: new("<|user|>{message}")}
	got := format(t, settings, tok, conversation(everyTag, everyTag), 1000)
	wantTags(t, "alone", tok, got.IDs, nil, "<passage><tool><think></think>"+"<|user|><passage><tool>")
	got = format(t, settings, taggedChatTemplate(t, tok).Tokenizer(), conversation("a", everyTag), 1000)
	wantTags(t, "beside a chat template", tok, got.IDs, nil, "<|user|><passage>")
}

func TestWhichAddedTokensReachAScorerWithoutATemplate(t *testing.T) {
	const own = "<passage><think></think>"
	tok, candidates := withTags(t, true), []string{everyTag}
	scorer := PlainScoring{Tokenizer: tok, Suffix: "<tool>", MaxTokens: 1000}
	check := func(what string, context string) func(Scoring, error) {
		return func(got Scoring, err error) {
			if err != nil {
				t.Fatal(err)
			}
			wantTags(t, what, tok, got.IDs[0], nil, context+own+"<tool>")
		}
	}
	f := formatter(t, FormatterSettings{UserTemplate: new("<|user|>{message}")})
	check("a conversation", "<|user|><passage>")(scorer.Conversation(t.Context(), f, conversation("a", everyTag), candidates))
	check("a raw text", "<|user|>")(scorer.Text(t.Context(), "<|user|>a", candidates))
	// The generator's tokenizer has none of these tokens.
	input, err := taggedChatTemplate(t, family(t, "tekken")).Format(t.Context(), chatOf("u:"+everyTag), 1000)
	if err != nil {
		t.Fatal(err)
	}
	check("a chat", "<|user|><passage>")(scorer.Input(t.Context(), input, candidates))
}

func TestThoughtTagsCostFewSegments(t *testing.T) {
	many := strings.Repeat("<think>a", 10000)
	if got := (text{}).withAssistant(many); got.String() != many || len(got) > 2*mostThoughtTags+1 {
		t.Errorf("%d segments", len(got))
	}
}
