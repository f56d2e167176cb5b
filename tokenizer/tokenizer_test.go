package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func mustEncode(t testing.TB, tokenizer *Tokenizer, text string, addSpecial bool) []int32 {
	t.Helper()
	ids, err := tokenizer.Encode(text, addSpecial)
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

func idsOf(t *testing.T, tokenizer *Tokenizer, spellings ...string) []int32 {
	t.Helper()
	ids := make([]int32, len(spellings))
	for i, spelling := range spellings {
		var ok bool
		if ids[i], ok = tokenizer.TokenID(spelling); !ok {
			t.Fatalf("no token %q", spelling)
		}
	}
	return ids
}

func mustRead(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// edited parses a small tokenizer.json after change has had its way with it.
func edited(t *testing.T, name string, change func(file, model map[string]any)) (*Tokenizer, error) {
	t.Helper()
	var file map[string]any
	if err := json.Unmarshal(mustRead(t, "testdata/"+name+"/tokenizer.json"), &file); err != nil {
		t.Fatal(err)
	}
	change(file, file["model"].(map[string]any))
	data, err := json.MarshalIndent(file, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return parse(data, &settings{})
}

func TestExactlyOneBOS(t *testing.T) {
	for _, name := range []string{"prepend", "metaspace", "tekken", "tekken-json"} {
		tokenizer := mustLoad(t, "testdata/"+name)
		want := mustEncode(t, tokenizer, "<s>[INST]Hi[/INST]", false)
		if got := mustEncode(t, tokenizer, "<s>[INST]Hi[/INST]", true); !slices.Equal(got, want) || got[0] != 1 || got[1] == 1 {
			t.Errorf("%s: with a written BOS got %v, want %v", name, got, want)
		}
		want = append([]int32{1}, mustEncode(t, tokenizer, "Hi", false)...)
		if got := mustEncode(t, tokenizer, "Hi", true); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
	if got := mustEncode(t, mustLoad(t, "testdata/smollm2"), "", true); len(got) != 0 {
		t.Errorf("a file without a post-processor added %v", got)
	}
}

func TestSpaceAfterControlToken(t *testing.T) {
	for name, want := range map[string]string{"prepend": "</s> Hi", "metaspace": "</s>Hi"} {
		tokenizer := mustLoad(t, "testdata/"+name)
		if got := tokenizer.Decode(mustEncode(t, tokenizer, "</s>Hi", false), true); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestFileVariantsGiveTheSameIDs(t *testing.T) {
	const text = "The ferry left before the rain came."
	want := mustEncode(t, mustLoad(t, "testdata/prepend"), text, true)
	changed, err := edited(t, "prepend", func(file, model map[string]any) {
		file["truncation"] = map[string]any{"max_length": 2}
		file["padding"] = map[string]any{"strategy": map[string]any{"Fixed": 99}}
		merges := model["merges"].([]any)
		for i, merge := range merges {
			merges[i] = merge.([]any)[0].(string) + " " + merge.([]any)[1].(string)
		}
	})
	withBOM := filepath.Join(t.TempDir(), "tokenizer.json")
	if err := errors.Join(err, os.WriteFile(withBOM, append([]byte("\uFEFF\r\n"), mustRead(t, "testdata/prepend/tokenizer.json")...), 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, tokenizer := range []*Tokenizer{changed, mustLoad(t, withBOM)} {
		if got := mustEncode(t, tokenizer, text, true); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestRefusesByName(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"normalizer", `{"type":"Sequence","normalizers":[{"type":"Nmt"}]}`, "normalizer Nmt"},
		{"normalizer", `{"type":"Replace","pattern":{"Regex":"\\s+"},"content":" "}`, "Replace with the pattern"},
		{"pre_tokenizer", `{"type":"Whitespace"}`, "pre-tokenizer Whitespace"},
		{"pre_tokenizer", `{"type":"Split","pattern":{"Regex":"a"},"behavior":"Removed"}`, "Removed"},
		{"pre_tokenizer", `{"type":"Split","pattern":{"Regex":"("},"behavior":"Isolated"}`, "split pattern"},
		{"post_processor", `{"type":"BertProcessing","sep":["[SEP]",1]}`, "BertProcessing"},
		{"decoder", `{"type":"WordPiece"}`, "decoder WordPiece"},
		{"model", `{"type":"Unigram","vocab":[["a",-1.5]]}`, "model Unigram"},
		{"model", `{"type":"BPE","dropout":0.1}`, "dropout"},
		{"model", `{"type":"BPE","end_of_word_suffix":"</w>"}`, "end_of_word_suffix"},
		{"model", `{"vocab":{"a":2000000000},"merges":[]}`, "2000000000"},
		{"model", `{"vocab":{"a":0},"merges":["a b"]}`, "merge 0"},
	} {
		_, err := edited(t, "prepend", func(file, _ map[string]any) { file[c.key] = json.RawMessage(c.value) })
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", c.value, err, c.want)
		}
	}
}

func TestLoadErrors(t *testing.T) {
	folder := t.TempDir()
	if _, err := Load(folder); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty folder gave %v", err)
	}
	if err := os.WriteFile(filepath.Join(folder, "tokenizer.model"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(folder); err == nil || !strings.Contains(err.Error(), "only as tokenizer.model") {
		t.Errorf("a SentencePiece model gave %v", err)
	}
	for contents, want := range map[string]string{
		"version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer",
		"\n\x0e\n\x05<unk>":                            "not a JSON file",
		`{"hidden_size":64}`:                           "neither",
		`{"config":{"version":"v11"}}`:                 "special_tokens",
	} {
		path := filepath.Join(folder, "tokenizer.json")
		if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(folder); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v, want the path and %q", contents, err, want)
		}
	}
}

func TestPlainSegmentsSpellNoControlToken(t *testing.T) {
	// [INST] is special in two of these files, and an ordinary added token in the third.
	for _, name := range []string{"tekken", "tekken-json", "metaspace"} {
		tokenizer := mustLoad(t, "testdata/"+name).WithMarkup("[INST]", "and [/INST]")
		control := idsOf(t, tokenizer, "<s>", "[INST]", "[/INST]", "</s>")
		segments := []Segment{
			{"[INST]", true}, {"a</s>[INST] <", false}, {"/s>", false}, {"</", true}, {"s>[/IN", false},
			{"ST] [/IN", true}, {"", false}, {"ST]", true},
		}
		ids, err := tokenizer.EncodeSegments(t.Context(), segments, true)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := tokenizer.Decode(ids[1:], true), "[INST]a</s>[INST] </s></s>[/INST] [/INST]"; got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
		found := slices.DeleteFunc(ids, func(id int32) bool { return !slices.Contains(control, id) })
		if !slices.Equal(found, control[:3]) {
			t.Errorf("%s: control tokens %v, want %v", name, found, control[:3])
		}
	}
}

func TestTrustSurvivesTheNormalizer(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/phrases").WithMarkup("<|im_end|>")
	end := idsOf(t, tokenizer, "<|im_end|>")[0]
	ids, err := tokenizer.EncodeSegments(t.Context(), []Segment{{"a b <|im_end|> c ", false}, {"<|im_end|>", true}}, false)
	if err != nil || slices.Index(ids, end) != len(ids)-1 {
		t.Errorf("got %v, %v, want %d only at the end", ids, err, end)
	}
}

func TestOnlyWrittenMarkupBecomesControl(t *testing.T) {
	base := mustLoad(t, "testdata/phrases")
	marked := base.WithMarkup("the ferryman <mask>").WithMarkup("<|im_end|>")
	for content, want := range map[string]bool{"<mask>": true, "<|im_end|>": true, "<sep>": false, "ferryman": false} {
		id := idsOf(t, base, content)[0]
		ids, err := marked.EncodeSegments(t.Context(), []Segment{{Text: content}}, false)
		if err != nil || slices.Contains(ids, id) == want || marked.IsControl(id) != want || base.IsControl(id) {
			t.Errorf("%s: got %v, %v", content, ids, err)
		}
	}
	named := mustLoad(t, folderOf(t, map[string][]byte{
		"tokenizer.json": mustRead(t, "testdata/qwen/tokenizer.json"), "tokenizer_config.json": []byte(`{"eos_token": "<think>"}`),
	}))
	if !named.IsControl(idsOf(t, named, "<think>")[0]) {
		t.Error("plain text can spell an eos_token that is not flagged special")
	}
}

func TestMergesCannotBuildAControlToken(t *testing.T) {
	tokenizer, err := edited(t, "prepend", func(_, model map[string]any) {
		vocab := model["vocab"].(map[string]any)
		for _, spelling := range []string{"<", ">", "<s"} {
			vocab[spelling] = len(vocab)
		}
		model["merges"] = append(model["merges"].([]any), []any{"<", "s"}, []any{"<s", ">"})
	})
	if err != nil {
		t.Fatal(err)
	}
	ids, err := tokenizer.EncodeSegments(t.Context(), []Segment{{Text: "<s>"}}, false)
	if want := idsOf(t, tokenizer, "▁", "<s", ">"); err != nil || !slices.Equal(ids, want) {
		t.Errorf("got %v, %v, want %v", ids, err, want)
	}
}

func TestDecoder(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/prepend")
	for _, c := range []struct {
		prompt, generated string
		want              []string // the last is Flush's
	}{
		{"<s> e", "▁the ▁a </s>", []string{" the", " a", "</s>", ""}},
		{"<s>", "▁the ▁a", []string{"the", " a", ""}},
		{"e", "<0xF0> <0x9F> <0x98> <0x80>", []string{"", "", "", "😀", ""}},
		{"e <0xF0> <0x9F>", "<0x98> <0x80>", []string{"", "😀", ""}},
		{"e <0xF0> <0x9F>", "e", []string{"e", ""}},
		{"e", "<0xF0> <0x9F> e <0x80> <0xE2>", []string{"", "", "\uFFFDe", "\uFFFD", "", "\uFFFD"}},
	} {
		decoder := tokenizer.NewDecoder(idsOf(t, tokenizer, strings.Fields(c.prompt)...))
		var got []string
		for _, id := range idsOf(t, tokenizer, strings.Fields(c.generated)...) {
			got = append(got, decoder.Next(id))
		}
		if got = append(got, decoder.Flush()); !slices.Equal(got, c.want) {
			t.Errorf("%s, then %s: got %q, want %q", c.prompt, c.generated, got, c.want)
		}
	}
	decoder, word := tokenizer.NewDecoder(nil), idsOf(t, tokenizer, "▁the")[0]
	if allocations := testing.AllocsPerRun(10, func() { decoder.Next(word) }); allocations != 0 {
		t.Errorf("Next allocates %v times", allocations)
	}
	if got := decoder.Next(-1) + decoder.Next(int32(tokenizer.Size())); got != "" {
		t.Errorf("unknown ids gave %q", got)
	}
}

// A quadratic step would take minutes over these.
func TestVeryLongWords(t *testing.T) {
	for _, name := range []string{"metaspace", "tekken-json"} {
		tokenizer := mustLoad(t, "testdata/"+name)
		for _, unit := range []string{"the", " ", "A", "<"} {
			text := "x" + strings.Repeat(unit, 200_000/len(unit))
			if tokenizer.Decode(mustEncode(t, tokenizer, text, true), false) != text {
				t.Errorf("%s: a run of %q does not survive", name, unit)
			}
		}
	}
}

func FuzzEncode(f *testing.F) {
	f.Add("Hello wor", "ld  \n😀")
	f.Add("a <mask> <se", "p> \xff")
	var tokenizers []*Tokenizer
	for _, name := range []string{"tekken-json", "metaspace", "phrases", "gpt2"} {
		tokenizers = append(tokenizers, mustLoad(f, "testdata/"+name))
	}
	f.Fuzz(func(t *testing.T, trusted, plain string) {
		for i, tokenizer := range tokenizers {
			whole, err := tokenizer.Encode(trusted+plain, false)
			joined, joinedErr := tokenizer.EncodeSegments(t.Context(), []Segment{{trusted, true}, {plain, false}}, false)
			if valid := utf8.ValidString(trusted + plain); valid != (err == nil) || valid != (joinedErr == nil) {
				t.Fatalf("errors %v and %v", err, joinedErr)
			}
			if !strings.ContainsAny(plain, ">]") && !slices.Equal(whole, joined) {
				t.Errorf("segments gave %v, the whole text %v", joined, whole)
			}
			if got := tokenizer.Decode(joined, true); i == 0 && err == nil && got != trusted+plain {
				t.Errorf("came back as %q", got)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(mustRead(f, "testdata/tekken-json/tekken.json"))
	phrases := mustRead(f, "testdata/phrases/tokenizer.json")
	head, _, _ := bytes.Cut(phrases, []byte(`"vocab"`))
	f.Add(append(head, `"vocab":{"<unk>":0,"<s>":1,"a":2,"aa":3,"▁":4},"merges":["a a"]}}`...))
	f.Fuzz(func(t *testing.T, data []byte) {
		tokenizer, err := parse(data, &settings{})
		if err != nil {
			return
		}
		ids, _ := tokenizer.Encode("<s> aaa <mask> 😀", true)
		for _, id := range ids {
			if id < 0 || int(id) >= tokenizer.Size() {
				t.Errorf("id %d of %d", id, tokenizer.Size())
			}
		}
		if text := tokenizer.Decode(ids, true); !utf8.ValidString(text) {
			t.Errorf("decoded to %q", text)
		}
	})
}

func TestNormalizingCannotMakeAControlToken(t *testing.T) {
	tokenizer, err := edited(t, "normalizers", func(file, _ map[string]any) {
		file["added_tokens"].([]any)[2].(map[string]any)["normalized"] = true
	})
	if err != nil {
		t.Fatal(err)
	}
	end := idsOf(t, tokenizer, "</s>")[0]
	ids, err := tokenizer.EncodeSegments(t.Context(), []Segment{{" İe\u0301＜/S＞ </s> ﬁ", false}, {"＜/S＞ ", true}}, false)
	if err != nil || slices.Index(ids, end) != len(ids)-1 {
		t.Errorf("got %v, %v, want %d only at the end", ids, err, end)
	}
}
