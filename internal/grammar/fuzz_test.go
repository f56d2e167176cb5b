package grammar

import (
	"errors"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"bora/internal/invalid"
)

// compileOrRefuse returns nil for a refusal, and fails on any other error.
func compileOrRefuse(t *testing.T, e Expr) *Grammar {
	g, err := Compile(t.Context(), testVocabulary(), e)
	if refusal := (*invalid.Error)(nil); err != nil && !errors.As(err, &refusal) {
		t.Fatal(err)
	}
	return g
}

// Drafts and dialects differ on these, so the validator does not judge a schema that has them.
var disputed = regexp.MustCompile(`\$schema|"dependencies"|"additionalItems"|\\\\[^dw.]|\[\[|\(\?`)

func FuzzSchema(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(author{Rand: rand.New(rand.NewPCG(seed, 1))}.document(), seed)
	}
	f.Add(`{"$id": "a/b", "items": {"$ref": "b#c"}, "$defs": {"d": {"$anchor": "c", "format": "email"}}}`, uint64(0))
	f.Fuzz(func(t *testing.T, schema string, seed uint64) {
		g := compileOrRefuse(t, schemaOf(schema))
		if g == nil {
			return
		}
		text, finished := wander(t, g, rand.New(rand.NewPCG(seed, 0)), 20)
		if judge, err := newJudge(schema); err == nil && finished && !disputed.MatchString(schema) {
			if err := validate(judge, text); err != nil {
				t.Fatalf("wrote %s: %v", text, err)
			}
		}
	})
}

func FuzzRegex(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(randomPattern(rand.New(rand.NewPCG(seed, 5)), 3), "ab")
	}
	f.Add(`(?!a)[\s\u00e9]\cA`, "é\x01")
	f.Fuzz(func(t *testing.T, pattern, text string) {
		g := compileOrRefuse(t, Regex("regex", pattern))
		if g == nil {
			return
		}
		written, _ := wander(t, g, rand.New(rand.NewPCG(1, 0)), 20)
		re, err := regexp.Compile(pattern)
		if err != nil || strings.Contains(pattern, `\x{`) && strings.Contains(strings.ToLower(pattern), "d8") {
			return // Go reads a surrogate as U+FFFD
		}
		re.Longest()
		for _, text := range []string{text, string(written)} {
			found := re.FindStringIndex(text)
			if whole := found != nil && found[0] == 0 && found[1] == len(text); utf8.ValidString(text) && readsAlike(text) && accepts(g, text) != whole {
				t.Fatalf("Go says %v of %q", whole, text)
			}
		}
	})
}
