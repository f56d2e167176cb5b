package grammar

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/bits"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The ids of two tokens of testVocabulary. The first 256 are the bytes.
const (
	controlToken = 256 // has no text
	markupToken  = 257 // has the text </call>
)

// testVocabulary has tokens that cross every kind of boundary, and some of each family.
var testVocabulary = sync.OnceValue(func() *Vocabulary {
	var tokens [][]byte
	for b := range 256 {
		tokens = append(tokens, []byte{byte(b)})
	}
	tokens = append(tokens, nil, []byte("</call>"))
	for _, text := range []string{
		`{"`, `":`, `": "`, `":"`, `",`, `", "`, `","`, `"}`, `"]`, `"},{"`, `"]}`, `":{"`, `":[`, `" :`, "\",\n", "\"\n", `""`, `"":`, ` "`,
		`a"`, `b":`, `a":1`, `"a`, `"a"`, `\"`, `\",`, `\\"`, `\n`, `\u`, `\u00`, `\u0061`, `\ud83d`, `\ude00`, `\ude00"`, `d8`, `DC`,
		`[[`, `]]`, `}}`, `}]`, `],`, `},`, `[]`, `{}`, `[{`, `, `, ": ", "\n  ", "    ", "\n\t", ",\n", "{\n",
		`null`, `true`, `false`, `ue,`, `10`, `00`, `25`, `123`, `.5`, `0,`, `1]`, `-1`, `e+`, `1e`,
		"é", "aé", " é", "é!", "日本", "😀", "\xe6\x97", "\xa5本", "\xa9\"", "\xf0\x9f", "\x98\x80", "\xed\xa0", "\u2028", "a\u00a0", "\xc0\x80",
		"a", `"`, strings.Repeat("ab", 12), strings.Repeat("a", familyLength), "a<", "</",
	} {
		tokens = append(tokens, []byte(text))
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 150 {
		var text string
		for range 2 + random.IntN(4) {
			text += pick(random, "a", "a", "a", "b", "b", "c", "A", "1", "_", " ", "-", "é")
		}
		tokens = append(tokens, []byte(text))
	}
	return NewVocabulary(tokens)
})

func pick[T any](random *rand.Rand, options ...T) T { return options[random.IntN(len(options))] }

func compile(t testing.TB, e Expr) *Grammar {
	t.Helper()
	g, err := Compile(t.Context(), testVocabulary(), e)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func schemaOf(text string) Expr { return Schema("schema", []byte(text)) }

func accepts(g *Grammar, text string) bool {
	s, ok := g.NextText(g.Start(), []byte(text))
	return ok && g.Complete(s)
}

// allowed lists the tokens of a mask.
func allowed(t testing.TB, g *Grammar, s State) (ids []int32) {
	t.Helper()
	mask := make([]uint32, g.vocabulary.words()+1)
	for i := range mask {
		mask[i] = 1<<32 - 1
	}
	some, err := g.Mask(s, mask)
	if err != nil {
		t.Fatal(err)
	}
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			ids = append(ids, int32(32*i+bits.TrailingZeros32(word)))
		}
	}
	if some != (len(ids) > 0) {
		t.Fatalf("some is %v, with %d tokens", some, len(ids))
	}
	return ids
}

// checkMask compares a mask's tokens with its plain twin, which tries each token.
func checkMask(t testing.TB, g *Grammar, s State, ids []int32, text []byte) {
	t.Helper()
	for id := range int32(len(g.vocabulary.tokens)) {
		inMask := len(ids) > 0 && ids[0] == id
		if inMask {
			ids = ids[1:]
		}
		if _, ok := g.Next(s, id); ok != inMask {
			t.Fatalf("after %q, Next says %v of %q, and the mask %v", text, ok, g.vocabulary.tokens[id], inMask)
		}
	}
	if len(ids) > 0 {
		t.Fatalf("after %q, the mask has the unknown token %d", text, ids[0])
	}
}

// wander writes a random text through the masks, and fails at a dead end. It checks one in
// checkEvery masks against the plain twin. finished is false if the text grew too long.
func wander(t testing.TB, g *Grammar, random *rand.Rand, checkEvery int) (text []byte, finished bool) {
	t.Helper()
	const maxTokens = 400
	s, patience := g.Start(), 5+random.IntN(40)
	for step := range maxTokens {
		ids := allowed(t, g, s)
		if random.IntN(checkEvery) == 0 {
			checkMask(t, g, s, ids, text)
		}
		if g.Complete(s) && (len(ids) == 0 || random.IntN(4) == 0) {
			return text, true
		} else if len(ids) == 0 {
			t.Fatalf("%q is a dead end", text)
		}
		id := pick(random, ids...)
		wishes := []byte{pick(random, []byte(`"",,::{{[[}]abc01.\@`)...)}
		if random.IntN(patience) < step/2 {
			wishes = []byte(`}]":,`)
		}
		for _, wish := range wishes {
			if _, ok := g.Next(s, int32(wish)); ok {
				id = int32(wish)
				break
			}
		}
		var ok bool
		if s, ok = g.Next(s, id); !ok {
			t.Fatalf("after %q, Next refuses %q of the mask", text, g.vocabulary.tokens[id])
		}
		text = append(text, g.vocabulary.tokens[id]...)
	}
	return text, false
}

type ecmaScript struct{ *regexp2.Regexp }

func (e ecmaScript) MatchString(text string) bool {
	matches, _ := e.Regexp.MatchString(text) // only a time limit makes it fail
	return matches
}

// compileECMAScript leaves to Go's regexp what that reads as ECMAScript does.
func compileECMAScript(pattern string) (jsonschema.Regexp, error) {
	if re, err := regexp.Compile(pattern); err == nil && !strings.Contains(strings.ToLower(pattern), `\s`) {
		return re, nil
	}
	re, err := regexp2.Compile(pattern, regexp2.ECMAScript|regexp2.Unicode)
	return ecmaScript{re}, err
}

// newJudge compiles a schema with a validator that reads no other document, and asserts formats.
func newJudge(schema string) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	c.UseLoader(jsonschema.SchemeURLLoader{})
	c.AssertFormat()
	c.UseRegexpEngine(compileECMAScript)
	if err := c.AddResource("memory:///schema", document); err != nil {
		return nil, err
	}
	return c.Compile("memory:///schema")
}

func mustJudge(t testing.TB, schema string) *jsonschema.Schema {
	t.Helper()
	judge, err := newJudge(schema)
	if err != nil {
		t.Fatalf("%s: %v", schema, err)
	}
	return judge
}

// validate also holds text to what any client's parser can read.
func validate(judge *jsonschema.Schema, text []byte) error {
	if !utf8.Valid(text) || len(bytes.TrimSpace(text)) != len(text) {
		return errors.New("it is not UTF-8, or has white space around it")
	}
	if err := json.Unmarshal(text, new(any)); err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return err
	}
	return judge.Validate(value)
}
