package reply

import (
	"slices"
	"testing"

	"bora/internal/engine"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/tokenizer"
)

func TestReplyText(t *testing.T) {
	vocabulary, err := tokenizer.Load(testmodel.Dir())
	if err != nil {
		t.Fatal(err)
	}
	language := NewLanguage(vocabulary, nil, vocabulary.Size())
	emoji := []string{"<0xF0>", "<0x9F>", "<0x98>", "<0x80>"}
	for _, test := range []struct {
		stops, tokens         []string
		showSpecial, keepStop bool
		// want has each token's text and then, unless the reply stopped, Flush's.
		want []string
	}{
		{tokens: []string{"▁the", "▁and"}, want: []string{" the", " and", ""}},
		{tokens: emoji, want: []string{"", "", "", "😀", ""}},
		{tokens: emoji[:2], want: []string{"", "", "\ufffd"}},
		{tokens: []string{"a", "[INST]", "b"}, want: []string{"a", "", "b", ""}},
		{tokens: []string{"a", "[INST]"}, showSpecial: true, want: []string{"a", "[INST]", ""}},
		{tokens: []string{"<0xF0>", "</s>", "b"}, want: []string{"", "\ufffd", "b", ""}},
		{stops: []string{"</s>"}, tokens: []string{"a", "</s>"}, want: []string{"a", ""}},
		{stops: []string{"[INST]u"}, tokens: []string{"a", "[INST]", "u"}, want: []string{"a", "", ""}},
		{stops: []string{"[INST]u"}, tokens: []string{"[INST]", "b", "[INST]"}, want: []string{"", "b", "", ""}},
		{stops: []string{"]u"}, tokens: []string{"[INST]", "[INST]", "b"}, want: []string{"", "", "b", ""}},
		{stops: []string{"th"}, tokens: []string{"▁the"}, keepStop: true, want: []string{" th"}},
		{stops: []string{"ab"}, tokens: []string{"▁the", "a"}, want: []string{" the", "", "a"}},
	} {
		prompt, _ := vocabulary.Encode("Hello", true)
		options := Options{ShowSpecialTokens: test.showSpecial, KeepStopText: test.keepStop}
		rules, err := Apply(t.Context(), &engine.Request{Prompt: prompt}, language, settings.Params{StoppingWords: test.stops}, options)
		if err != nil {
			t.Fatal(err)
		}
		reply := rules.newReader()
		var got []string
		var stopped bool
		for _, token := range test.tokens {
			id, ok := vocabulary.TokenID(token)
			if !ok {
				t.Fatalf("no token %q", token)
			}
			var settled texts
			settled, stopped = reply.next(id, true)
			got = append(got, settled.answer)
		}
		if !stopped {
			got = append(got, reply.flush(true).answer)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%q with stops %q: got %q, want %q", test.tokens, test.stops, got, test.want)
		}
	}
}
