package grammar

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// randomPattern is one that Go's regexp reads as we do, in texts without \r and Unicode's spaces.
func randomPattern(random *rand.Rand, depth int) string {
	part := func() string { return randomPattern(random, depth-1) }
	switch choice := random.IntN(8); {
	case depth == 0 || choice == 0:
		return pick(random, "a", "b", "ab", "é", " ", "-", ".", `\w`, `\d`, `\S`, `[a-c]`, `[^a]`, `[a-zA-Z]`, `\pL`, `\x{1F600}`, `\n`, "^", "$", `\b`, `\B`, "(?m:^)", "(?m:$)", "(?i:a)", "(?s:.)")
	case choice < 4:
		return part() + part()
	case choice == 4:
		return "(" + part() + "|" + part() + ")"
	}
	return "(?:" + part() + ")" + pick(random, "*", "+", "?", "*?", "{2}", "{1,3}", "{2,}", "{0,20}")
}

// readsAlike is false for a text in which ECMAScript's \s or . differs from Go's.
func readsAlike(text string) bool {
	return !strings.ContainsAny(text, "\r\v\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000\ufeff")
}

func TestRandomRegexesAgreeWithGo(t *testing.T) {
	t.Parallel()
	var matches int
	for seed := range *randomSchemas {
		random := rand.New(rand.NewPCG(uint64(seed), 5))
		pattern := randomPattern(random, 3)
		re, err := regexp.Compile(`^(?:` + pattern + `)$`)
		if err != nil {
			continue // its counts multiply to more than 1000
		}
		blame := blaming{t, pattern}
		g, err := Compile(t.Context(), testVocabulary(), Regex("regex", pattern))
		if err != nil && strings.Contains(err.Error(), "matches no text") {
			g = compile(t, Token(controlToken))
		} else if err != nil {
			continue
		} else if text, finished := wander(blame, g, random, 3); finished && readsAlike(string(text)) && !re.Match(text) {
			blame.Fatalf("wrote %q", text)
		}
		for range 50 {
			var text string
			for range random.IntN(5) {
				text += pick(random, "a", "a", "b", "A", "1", " ", "-", "é", "\n", "😀")
			}
			if accepts(g, text) != re.MatchString(text) {
				blame.Fatalf("Go says %v of %q", re.MatchString(text), text)
			} else if re.MatchString(text) {
				matches++
			}
		}
	}
	if matches < 3**randomSchemas {
		t.Errorf("only %d texts matched", matches)
	}
}

func TestRandomLookaheadsAgreeWithABacktrackingMatcher(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 6))
	var write func(depth int) string
	write = func(depth int) string {
		if depth == 0 {
			return pick(random, "a", "b", "c", "[ab]", ".", ".*", "$", "^")
		}
		return strings.Replace(strings.Replace(pick(random, "XX", "XX", "(?=X)X", "(?!X)X", "(?:X|X)", "(?:.X)*X"), "X", write(depth-1), 1), "X", write(depth-1), 1)
	}
	for range *randomSchemas / 2 {
		pattern := write(3)
		re, err := compileECMAScript(pattern)
		if err != nil {
			t.Fatal(err)
		}
		g := compile(t, schemaOf(`{"pattern": "`+pattern+`"}`))
		for range 40 {
			var text string
			for range random.IntN(6) {
				text += pick(random, "a", "b", "c")
			}
			if accepts(g, `"`+text+`"`) != re.MatchString(text) {
				t.Fatalf("%s: regexp2 says %v of %q", pattern, re.MatchString(text), text)
			}
		}
	}
}

func TestECMAScriptsSpellings(t *testing.T) {
	for _, c := range [][3]string{
		{`\u00e9\u{1F600}\ud83d\ude00`, "é😀😀", "é"},
		{`\cJ[\b]\/\é`, "\n\b/é", "J"},
		{`\s[\s-a]`, "\u00a0-", " A"},
		{`\S[^\S]`, "a\ufeff", "\u3000 "},
		{`.`, "é", "\r"},
		{`(?<year>\d)\p{Script=Greek}`, "1α", "1a"},
		{`[[a][[:digit:]]\Q.[\E`, "[1.[", "a1a["},
		{`(?P<ahead>a)`, "a", ""},
	} {
		if g := compile(t, Regex("regex", c[0])); !accepts(g, c[1]) || accepts(g, c[2]) {
			t.Errorf("%s must take %q and refuse %q", c[0], c[1], c[2])
		}
	}
}

// randomExpr also returns the same language as a pattern, in which the control token is a NUL.
func randomExpr(random *rand.Rand, depth int) (Expr, string) {
	switch choice := random.IntN(6); {
	case depth == 0 || choice == 0:
		text, pattern := pick(random, "", "a", "ab", "abc", " ", "é", `"`), pick(random, `a*`, `[a-z]+`, `[ab ]{0,2}`, `[^\x00]*`, `é?`)
		i := random.IntN(6)
		return []Expr{Literal(text), Literal(text), Regex("regex", pattern), Regex("regex", pattern), Token(controlToken), schemaOf(`{"enum": [1, 12, "a"]}`)}[i],
			[]string{text, text, pattern, pattern, `\x00`, `(1|12|"a")`}[i]
	case choice == 1:
		part, pattern := randomExpr(random, depth-1)
		least := random.IntN(2)
		if random.IntN(2) == 0 {
			return Repeat(part, least, -1), fmt.Sprintf("(%s){%d,}", pattern, least)
		}
		return Repeat(part, least, 2), fmt.Sprintf("(%s){%d,2}", pattern, least)
	default:
		a, first := randomExpr(random, depth-1)
		b, second := randomExpr(random, depth-1)
		if choice == 2 {
			return OneOf(a, b), "(" + first + "|" + second + ")"
		}
		return Sequence(a, b), first + second
	}
}

func TestRandomExprsAgreeWithGo(t *testing.T) {
	t.Parallel()
	for seed := range *randomSchemas / 4 {
		random := rand.New(rand.NewPCG(uint64(seed), 7))
		e, pattern := randomExpr(random, 3)
		g, re, blame := compile(t, e), regexp.MustCompile("^"+pattern+"$"), blaming{t, pattern}
		wander(blame, g, random, 10)
		for range 30 {
			s, text := g.Start(), ""
			for range 6 {
				if g.Complete(s) != re.MatchString(text) {
					blame.Fatalf("Go says %v of %q", re.MatchString(text), text)
				}
				if more := pick(random, "a", "a", "b", "c", " ", "é", "1", "2", `"`, `"a"`, "\x00"); more == "\x00" {
					s, _ = g.Next(s, controlToken)
					text += more
				} else {
					s, _ = g.NextText(s, []byte(more))
					text += more
				}
			}
		}
	}
}

func TestATokenIsNotItsText(t *testing.T) {
	g := compile(t, Sequence(Arguments("tools", []byte(`{"additionalProperties": {"type": "string"}}`)), Token(markupToken)))
	if accepts(g, "{}</call>") || accepts(g, "1") {
		t.Error("takes the token's text, or a value that is no object")
	}
	for _, text := range []string{"{}", `{"a": "`} {
		s, _ := g.NextText(g.Start(), []byte(text))
		after, ok := g.Next(s, markupToken)
		if !ok || !slices.Contains(allowed(t, g, s), markupToken) || g.Complete(after) != (text == "{}") {
			t.Errorf("after %s the token must close the call, and in a string be text", text)
		}
	}
}

func TestATokenMayRunFromAGapIntoARegex(t *testing.T) {
	tokens := slices.Clone(testVocabulary().tokens)
	for i := range 2 * worthCaching {
		tokens = append(tokens, fmt.Appendf(nil, " %x", i))
	}
	g, err := Compile(t.Context(), NewVocabulary(tokens), Sequence(Regex("", " {0,2}"), Regex("regex", `\d[a-f]*`)))
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{"", " ", "  ", ""} { // the last time from the cache
		s, _ := g.NextText(g.Start(), []byte(text))
		checkMask(t, g, s, allowed(t, g, s), []byte(text))
	}
}

func TestGoroutinesShareAGrammarAndASmallCache(t *testing.T) {
	v := NewVocabulary(testVocabulary().tokens)
	v.insides.capacity = 4
	g, err := Compile(t.Context(), v, schemaOf(`{"type": "array", "items": {"type": "string", "pattern": "^[a-c ]*$", "maxLength": 30}}`))
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	for seed := range uint64(4) {
		group.Go(func() {
			t.Run("", func(t *testing.T) {
				for random := rand.New(rand.NewPCG(seed, 8)); random.IntN(20) > 0; {
					wander(t, g, random, 5)
				}
			})
		})
	}
	if group.Wait(); len(v.insides.masks) != v.insides.capacity {
		t.Errorf("the cache has %d masks", len(v.insides.masks))
	}
}

func TestAfterIsASequence(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 7))
	prefix := Regex("regex", `[ a]{0,2}`)
	for _, rest := range []Expr{Regex("regex", `(ab)*`), OneOf(Literal(""), Literal(" b"), Literal("a")), schemaOf(`{"type": "integer"}`)} {
		alone, want := compile(t, rest), compile(t, Sequence(prefix, rest))
		got, err := alone.After(t.Context(), prefix)
		if err != nil {
			t.Fatal(err)
		}
		if got.StateBytes() != want.StateBytes() || got.Bytes() < want.Bytes() {
			t.Errorf("it counts %d and %d bytes, not %d and %d", got.StateBytes(), got.Bytes(), want.StateBytes(), want.Bytes())
		}
		for range 300 {
			var text string
			for range random.IntN(5) {
				text += pick(random, "a", "b", " ", "1")
			}
			if accepts(got, text) != accepts(want, text) || accepts(alone, text) != accepts(compile(t, rest), text) {
				t.Fatalf("the two differ on %q", text)
			}
		}
		wander(t, got, random, 1)
	}
}
