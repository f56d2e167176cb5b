package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bora/tokenizer/internal/split"
)

func mustMarshal(t *testing.T, value any) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func folderOf(t *testing.T, files map[string][]byte) string {
	t.Helper()
	folder := t.TempDir()
	for name, contents := range files {
		if err := os.WriteFile(filepath.Join(folder, name), contents, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

// asSlowFiles replaces tokenizer.json by vocab.json and merges.txt, the latter as Windows saves it.
func asSlowFiles(t *testing.T, files map[string][]byte, data []byte) {
	t.Helper()
	var file huggingFaceFile
	if err := json.Unmarshal(data, &file); err != nil {
		t.Fatal(err)
	}
	merges := []byte("\uFEFF#version: 0.2\r\n")
	for _, merge := range file.Model.Merges {
		merges = fmt.Appendf(merges, "%s %s\r\n", merge[0], merge[1])
	}
	files["vocab.json"], files["merges.txt"] = mustMarshal(t, file.Model.Vocab), merges
	delete(files, "tokenizer.json")
}

func wantWarning(t *testing.T, tokenizer *Tokenizer, want string) {
	t.Helper()
	if got := strings.Join(tokenizer.Warnings(), "\n"); !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("the warnings are %q, want %q", got, want)
	}
}

func TestSettingsAgainstTransformers(t *testing.T) {
	for line := range bytes.Lines(mustRead(t, "testdata/settings.jsonl")) {
		var want struct {
			Base, Text, Hidden string
			Files              map[string]json.RawMessage
			IDs                []int32
			Size               int
			Named              map[string]string
		}
		if err := json.Unmarshal(line, &want); err != nil {
			t.Fatal(err)
		}
		t.Run(want.Base, func(t *testing.T) {
			t.Logf("%s", want.Files)
			base := mustRead(t, "testdata/"+want.Base+"/tokenizer.json")
			files := map[string][]byte{"tokenizer.json": base}
			for name, contents := range want.Files {
				files[name] = contents
			}
			if want.Files["tokenizer.json"] != nil {
				asSlowFiles(t, files, base)
			}
			tokenizer := mustLoad(t, folderOf(t, files))
			if got := mustEncode(t, tokenizer, want.Text, true); !slices.Equal(got, want.IDs) {
				t.Errorf("got %v\nwant %v", got, want.IDs)
			}
			if got := tokenizer.Decode(want.IDs, false); got != want.Hidden {
				t.Errorf("decoded %q, want %q", got, want.Hidden)
			}
			if tokenizer.Size() != want.Size || !maps.Equal(tokenizer.NamedTokens(), want.Named) {
				t.Errorf("%d tokens and %q, want %d and %q", tokenizer.Size(), tokenizer.NamedTokens(), want.Size, want.Named)
			}
			wantWarning(t, tokenizer, "")
		})
	}
}

func TestASavedFileWinsOverItsClass(t *testing.T) {
	// As in SmolLM2's, digits are split off first, so that the line breaks stay together.
	file := bytes.Replace(mustRead(t, "testdata/smollm2/tokenizer.json"), []byte(`"merges":[`), []byte(`"merges":[["Ċ","Ċ"],`), 1)
	if !bytes.Contains(file, []byte(`"ĊĊ":`)) {
		file = bytes.Replace(file, []byte(`"vocab":{`), []byte(`"vocab":{"ĊĊ":480,`), 1)
	}
	tokenizer := mustLoad(t, folderOf(t, map[string][]byte{"tokenizer.json": file, "tokenizer_config.json": []byte(`{"tokenizer_class": "GPT2Tokenizer"}`)}))
	if got := mustEncode(t, tokenizer, "Steps:\n\n1. Go", false); !slices.Contains(got, idsOf(t, tokenizer, "ĊĊ")[0]) {
		t.Errorf("the line breaks are parted: %v", got)
	}
	wantWarning(t, tokenizer, "")
}

func TestTheFilesIDsWinOverStaleSettings(t *testing.T) {
	tokenizer := mustLoad(t, folderOf(t, map[string][]byte{
		"tokenizer.json":        mustRead(t, "testdata/qwen/tokenizer.json"),
		"tokenizer_config.json": []byte(`{"added_tokens_decoder": {"900": {"content": "<think>"}}}`),
	}))
	if got, want := mustEncode(t, tokenizer, "<think>", false), idsOf(t, mustLoad(t, "testdata/qwen"), "<think>"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	wantWarning(t, tokenizer, "not 900")
}

func TestTekkensVocabularyGetsItsPattern(t *testing.T) {
	var file map[string]any
	wrong := bytes.Replace(mustRead(t, "testdata/tekken/tokenizer.json"), mustMarshal(t, split.TekkenPattern), mustMarshal(t, split.Llama3Pattern), 1)
	if err := json.Unmarshal(wrong, &file); err != nil {
		t.Fatal(err)
	}
	file["model"].(map[string]any)["vocab"].(map[string]any)["\u0100"] = 1000
	const text = "'there"
	want := mustEncode(t, mustLoad(t, "testdata/tekken"), text, false)
	for _, c := range []struct {
		file   []byte
		config string
		mended bool
	}{{mustMarshal(t, file), `{}`, true}, {mustMarshal(t, file), `{"fix_mistral_regex": false}`, false}, {wrong, `{}`, false}} {
		tokenizer := mustLoad(t, folderOf(t, map[string][]byte{"tokenizer.json": c.file, "tokenizer_config.json": []byte(c.config)}))
		if got := mustEncode(t, tokenizer, text, false); slices.Equal(got, want) != c.mended || (tokenizer.Warnings() != nil) != c.mended {
			t.Errorf("%s: got %v and %q; Tekken's ids are %v", c.config, got, tokenizer.Warnings(), want)
		}
	}
}

func TestTekkensPatternWinsOverAWrongOne(t *testing.T) {
	right := mustRead(t, "testdata/tekken/tokenizer.json")
	wrong := bytes.Replace(right, mustMarshal(t, split.TekkenPattern), mustMarshal(t, split.Llama3Pattern), 1)
	size := mustLoad(t, "testdata/tekken").Size()
	beside := func(size int) *Tokenizer {
		tekken := map[string]tekkenConfig{"config": {Pattern: split.TekkenPattern, VocabSize: size}}
		return mustLoad(t, folderOf(t, map[string][]byte{"tokenizer.json": wrong, "tekken.json": mustMarshal(t, tekken)}))
	}
	const text = "'there" // Llama 3 parts 't from the rest
	want := mustEncode(t, mustLoad(t, "testdata/tekken"), text, false)
	mended, unrelated := beside(size), beside(size+1)
	if got := mustEncode(t, mended, text, false); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	wantWarning(t, mended, "Tekken's is used")
	if slices.Equal(mustEncode(t, unrelated, text, false), want) {
		t.Error("the tekken.json of another vocabulary changed the pattern")
	}
}

func TestAPaddingCharacterIsStillText(t *testing.T) {
	tokenizer := mustLoad(t, folderOf(t, map[string][]byte{
		"tokenizer.json": mustRead(t, "testdata/llama3/tokenizer.json"), "tokenizer_config.json": []byte(`{"pad_token": "!"}`),
	}))
	if ids, err := tokenizer.EncodeSegments(t.Context(), []Segment{{Text: "Hi!"}}, false); err != nil || tokenizer.Decode(ids, true) != "Hi!" {
		t.Errorf("got %v, %v", ids, err)
	}
}

func TestSettingsErrors(t *testing.T) {
	file := string(mustRead(t, "testdata/tekken/tokenizer.json"))
	for _, c := range []struct{ vocabulary, contents, other, otherContents, want string }{
		{"tokenizer.json", file, "tokenizer_config.json", `{"eos_token": `, "tokenizer_config.json"},
		{"tokenizer.json", file, "tokenizer_config.json", `{"added_tokens_decoder": {"x": {}}}`, "added_tokens_decoder"},
		{"tokenizer.json", file, "added_tokens.json", "version https://git-lfs", "added_tokens.json is a Git LFS pointer"},
		{"tokenizer.json", file, "tokenizer_config.json", `{"added_tokens_decoder": {"900": {"content": "<a>"}}}`, "the id 900, but the next free id is 480"},
		{"vocab.json", `{"a": 0}`, "config.json", `{"model_type": "gpt2"}`, "merges.txt"},
		{"vocab.json", `{"a": 0}`, "merges.txt", "", "save_pretrained"},
	} {
		_, err := Load(folderOf(t, map[string][]byte{c.vocabulary: []byte(c.contents), c.other: []byte(c.otherContents)}))
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s %q: got %v, want %q", c.other, c.otherContents, err, c.want)
		}
	}
}

func TestADamagedTekkenJSONBesideATokenizerJSONDoesNoHarm(t *testing.T) {
	tokenizer := mustLoad(t, folderOf(t, map[string][]byte{"tokenizer.json": mustRead(t, "testdata/llama3/tokenizer.json"), "tekken.json": []byte("{")}))
	if got, want := mustEncode(t, tokenizer, "'there", false), mustEncode(t, mustLoad(t, "testdata/llama3"), "'there", false); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	wantWarning(t, tokenizer, "")
}

func TestRemovingTheGapsOfAGaplessPatternRemovesNothing(t *testing.T) {
	isolated := mustRead(t, "testdata/llama3/tokenizer.json")
	removed := bytes.Replace(isolated, []byte(`"Isolated"`), []byte(`"Removed"`), 1)
	if _, err := Load(folderOf(t, map[string][]byte{"tokenizer.json": removed})); err == nil {
		t.Error("a Split that removes its matches is taken")
	}
	inverted := mustLoad(t, folderOf(t, map[string][]byte{"tokenizer.json": bytes.Replace(removed, []byte(`"invert":false`), []byte(`"invert":true`), 1)}))
	const text = "It's 12345,\n\n \x00 e\u0301tat 🙂 "
	if got, want := mustEncode(t, inverted, text, false), mustEncode(t, mustLoad(t, "testdata/llama3"), text, false); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
