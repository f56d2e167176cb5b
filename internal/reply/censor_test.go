package reply

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"bora/internal/settings"
)

// spelled is a vocabulary in which the special tokens begin with <.
type spelled []string

func (s spelled) TokenText(id int32) string { return s[id] }
func (s spelled) IsSpecial(id int32) bool   { return strings.HasPrefix(s[id], "<") }

// spell takes a reply with | between its tokens.
func spell(text string) (tokens spelled, reply []int32) {
	tokens = strings.Split(text, "|")
	for id := range tokens {
		reply = append(reply, int32(id))
	}
	return tokens, reply
}

func TestCensor(t *testing.T) {
	params := settings.Params{BannedStrings: []string{"Her Eyes", "her eyes shone", "ΟΔΌΣ", "<think>", "eye"}, BadWords: []string{" shiver"}}
	for text, want := range map[string]string{
		"A| calm| day":            "0 false",
		"A| sh|iv":                "2 false",
		"A| sh|iv|ered":           "3 true",
		"shiver":                  "1 true",
		"A| Sh|iver.":             "0 false",
		"and| HER| ":              "2 false",
		"and| HER| EYES":          "2 true",
		"and| HER| EY|E":          "2 true",
		"eye|.":                   "0 false",
		"a|οδ|\xcf":               "2 false",
		"a|οδ|\xcf|\x8c|ς":        "4 true",
		"a|\xce":                  "1 false",
		"a|\xce|\x9f":             "2 false",
		"a|<think>":               "1 true",
		"a| shi|<pad>":            "2 false",
		"a| shi|<pad>|<pad>|ver!": "4 true",
	} {
		tokens, reply := spell(text)
		if count, banned := newCensor(tokens, params, false).look(reply); fmt.Sprint(count, banned) != want {
			t.Errorf("%q: got %d %v, want %s", text, count, banned, want)
		}
	}
	tokens, reply := spell("shi|<pad>|ver")
	if _, banned := newCensor(tokens, params, true).look(reply); banned {
		t.Error("a special token that is shown did not part the word")
	}
}

func TestCensorAgreesWithAPlainSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(most int) (text string) {
		for range 1 + random.IntN(most) {
			text += []string{"a", "A", "b", "é", "É"}[random.IntN(5)]
		}
		return text
	}
	for range 3000 {
		bans := []string{word(6), word(6), word(9)}
		var tokens spelled
		var reply []int32
		for whole, at, banned := word(20), 0, false; at < len(whole) && !banned; {
			end := min(at+1+random.IntN(4), len(whole))
			tokens, reply, at = append(tokens, whole[at:end]), append(reply, int32(len(reply))), end
			want := false
			for _, ban := range bans {
				want = want || strings.Contains(strings.ToLower(whole[:end]), strings.ToLower(ban))
			}
			if _, banned = newCensor(tokens, settings.Params{BannedStrings: bans}, false).look(reply); banned != want {
				t.Fatalf("%q in %q: got %v", bans, tokens, banned)
			}
		}
	}
}

func BenchmarkCensor(b *testing.B) {
	var params settings.Params
	for i := range 2000 {
		params.BannedStrings = append(params.BannedStrings, fmt.Sprintf("%c shiver ran down her spine, %d times over", 'a'+i%26, i))
	}
	tokens, reply := spell(strings.Repeat(" The| light|house| keeper| smiled|.|", 10) + " She")
	look := newCensor(tokens, params, false).look
	for b.Loop() {
		look(reply)
	}
}
