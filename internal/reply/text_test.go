package reply

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/sampler"
	"bora/tokenizer"
)

func TestReplyText(t *testing.T) {
	vocabulary, err := tokenizer.Load(testmodel.Dir())
	if err != nil {
		t.Fatal(err)
	}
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
		reply := &replyText{
			tokenizer: vocabulary, decoder: vocabulary.NewDecoder(prompt), matcher: sampler.NewStopMatcher(test.stops),
			showSpecial: test.showSpecial, keepStop: test.keepStop,
		}
		var got []string
		var stopped bool
		for _, token := range test.tokens {
			id, ok := vocabulary.TokenID(token)
			if !ok {
				t.Fatalf("no token %q", token)
			}
			var text string
			text, stopped = reply.Add(id, true)
			got = append(got, text)
		}
		if !stopped {
			got = append(got, reply.Flush())
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%q with stops %q: got %q, want %q", test.tokens, test.stops, got, test.want)
		}
	}
}

func TestASpecialThoughtTagStaysInTheText(t *testing.T) {
	folder := t.TempDir()
	file, err := os.ReadFile(filepath.Join(testmodel.Dir(), "tokenizer.json"))
	if err == nil {
		err = os.WriteFile(filepath.Join(folder, "tokenizer.json"), bytes.ReplaceAll(file, []byte(`"[INST]"`), []byte(`"[THINK]"`)), 0o600)
	}
	thinking, loadErr := tokenizer.Load(folder)
	if err = errors.Join(err, loadErr); err != nil {
		t.Fatal(err)
	}
	var piece engine.Piece
	for _, token := range []string{"[THINK]", "a", "[/INST]"} {
		id, _ := thinking.TokenID(token)
		piece.Tokens = append(piece.Tokens, device.Sample{TokenLogprob: sampler.TokenLogprob{Token: id}})
	}
	if got := Apply(&engine.Request{}, thinking, settings.Params{}, Options{}).TextOf(piece); got != "[THINK]a" || !thinking.IsSpecial(piece.Tokens[0].Token) {
		t.Errorf("got %q", got)
	}
}
