package split

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func words(t testing.TB, step Step, text string) []string {
	var result []string
	err := step(text, true, func(word string, _ bool) error {
		result = append(result, word)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestTekkenLeavesOneSpaceForTheNextWord(t *testing.T) {
	if got := words(t, byLength(tekkenWord), "a   b"); !slices.Equal(got, []string{"a", "  ", " b"}) {
		t.Errorf("got %q", got)
	}
}

// FuzzScanners holds each scanner to its pattern, as run by regexp2.
func FuzzScanners(f *testing.F) {
	alphabet := []rune("aslZSǅʰ中\u0301 \u00a0\t\r\n1½/.'😀")
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		var seed strings.Builder
		for range 12 {
			seed.WriteRune(alphabet[random.IntN(len(alphabet))])
		}
		f.Add(seed.String())
	}
	references := map[string]Step{}
	for pattern := range scanners {
		var err error
		if references[pattern], err = backtracking(pattern); err != nil {
			f.Fatal(err)
		}
	}
	// regexp2 has Go's Unicode tables, and its own idea of folding the long s.
	disputed := func(r rune) bool {
		return r == 'ſ' || classOf(r)&(letter|number|mark) != 0 && !unicode.In(r, unicode.L, unicode.N, unicode.M) ||
			(classOf(r) == lower) != unicode.IsLower(r)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if text == "" || !utf8.ValidString(text) || strings.ContainsFunc(text, disputed) {
			return
		}
		for pattern, scanner := range scanners {
			if got, want := words(t, byLength(scanner), text), words(t, references[pattern], text); !slices.Equal(got, want) {
				t.Errorf("%s:\n got %q\nwant %q", pattern, got, want)
			}
		}
	})
}
